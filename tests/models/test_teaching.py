from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tests.support import best, evaluate, predictions, table, train
from vqa import Answerer, VQAError
from vqa.cli import teach
from vqa.confidence.calibration import Calibration
from vqa.models import Model, exemplar
from vqa.models.exemplar import Examples, ExemplarMemory

QUESTION = "What colour is the box?"
NOISE = np.random.default_rng(0).integers(0, 256, (30, 40, 3), dtype=np.uint8)


@pytest.fixture(scope="module", params=["model=memvqa", pytest.param("model=recall", marks=pytest.mark.slow)])
def checkpoint(request, trained):
    return best(trained(request.param, "memory=exemplar"))


@pytest.fixture
def pictures(shapes):
    return Path(shapes[-1].partition("=")[2])


@pytest.mark.slow
def test_a_taught_answer_is_given_saved_and_forgotten(checkpoint, pictures, tmp_path):
    answerer, original = Answerer.load(checkpoint), checkpoint.read_bytes()
    picture = pictures / "test0.png"
    before = answerer.ask(picture, QUESTION)
    answerer.teach(picture, QUESTION, "wrong at first")
    answerer.teach(picture, QUESTION.upper(), "Vermilion")  # a correction replaces it
    answerer.save(tmp_path / "taught.ckpt")
    assert checkpoint.read_bytes() == original

    taught = Answerer.load(tmp_path / "taught.ckpt")
    result = taught.ask(picture, QUESTION)
    assert result.answer == "Vermilion" and "wrong at first" not in dict(result.top)
    assert [(item.image, item.answer, item.taught) for item in result.evidence] == [
        ("test0.png", "Vermilion", True)
    ]
    assert taught.ask(picture, QUESTION, choices=["red", "vermilion"]).answer == "vermilion"
    assert taught.ask(NOISE, "Is it green?").answer != "Vermilion"

    assert taught.forget("red") == taught.forget("vermilion", image=NOISE) == 0
    assert taught.forget("vermilion", QUESTION, picture) == 1
    assert dict(taught.ask(picture, QUESTION).top) == pytest.approx(dict(before.top))


def test_a_bad_lesson_teaches_nothing(checkpoint, pictures):
    answerer = Answerer.load(checkpoint)
    with pytest.raises(VQAError, match=r"lost\.png"):
        answerer.teach_many([(NOISE, QUESTION, "grey"), (pictures / "lost.png", QUESTION, "grey")])
    assert answerer.forget("grey") == 0


@pytest.mark.slow
def test_votes_answer_outside_the_classifier_and_are_shown_as_evidence(shapes, pictures, tmp_path):
    run = train(
        tmp_path / "run",
        *shapes,
        "memory=exemplar",
        "answers=1",
        "memory.weight=1",
        "memory.cue_weights=[0,1,1]",
    )
    colours = [row for row in predictions(run) if row["question"] == QUESTION]
    assert sum(row["score"] for row in colours) >= 5
    result = Answerer.load(run / "checkpoints" / "best.ckpt").ask(pictures / "val0.png", QUESTION)
    assert result.evidence and all(
        item.answer == result.answer and not item.taught for item in result.evidence
    )


@pytest.mark.slow
def test_a_training_picture_never_finds_its_own_examples_under_any_name(shapes, pictures, tmp_path):
    """Each picture has an answer of its own, which only its own example could vote for."""
    rows = [(f"train{i}.png", QUESTION, f"number {i}", "train") for i in range(12)]
    options = ["memory=exemplar", "memory.weight=1", "data.val_fraction=0"]
    run = train(tmp_path / "run", *shapes, *table(tmp_path / "q.csv", rows), *options)
    checkpoint = run / "checkpoints" / "best.ckpt"
    scored = predictions(evaluate(tmp_path / "own", f"checkpoint={checkpoint}", "split=train"))
    assert [row["score"] for row in scored] == [0] * 12

    answerer = Answerer.load(checkpoint)
    for row in scored:
        result = answerer.ask(np.asarray(Image.open(pictures / row["image"])), QUESTION)
        assert result.answer == row["answer"]
        assert result.evidence and row["image"] not in {item.image for item in result.evidence}


def test_a_forgotten_answer_leaves_no_trace(checkpoint, tmp_path):
    answerer = Answerer.load(checkpoint)
    answerer.teach_many([(NOISE, QUESTION, "confidential"), (NOISE, "Is it red?", "kept")])
    answerer.forget("confidential")
    answerer.save(tmp_path / "saved.ckpt")
    assert b"confidential" not in (tmp_path / "saved.ckpt").read_bytes()
    for model in (answerer, Answerer.load(tmp_path / "saved.ckpt")):
        result = model.ask(NOISE, "Is it red?", top=99)
        assert result.answer == "kept" and "confidential" not in dict(result.top)


def test_the_command_counts_a_repeated_row_once(checkpoint, pictures, tmp_path, capsys):
    table(tmp_path / "lessons.csv", [(f"test{i}.png", QUESTION, "teal", "") for i in (0, 1, 2, 1)])
    files = [checkpoint, tmp_path / "lessons.csv", "--images", pictures, "--out", tmp_path / "taught.ckpt"]
    teach.main(list(map(str, files)))
    assert "Examples taught: 3" in capsys.readouterr().out
    assert Answerer.load(tmp_path / "taught.ckpt").forget("teal") == 3


def test_the_chunked_search_is_exact_and_never_finds_the_own_picture(monkeypatch):
    monkeypatch.setattr(exemplar, "SEARCH_CHUNK", 7)
    torch.manual_seed(0)
    memory = ExemplarMemory(4, 5, 0.1, 1.0, [1, 1, 0], 0.1, 4)
    features = memory.encode([torch.randn(50, 300), torch.randn(50, 4)])
    images = torch.arange(50) // 3
    answers = torch.arange(50) % 6
    memory.refresh(Examples(features, answers, images, [("", "")] * 50))
    votes = memory.vote(features, images, torch.full((50, 6), 1 / 6))

    similarities = memory.keys.float() @ memory.keys.float().T
    for n in range(50):
        others = [m for m in similarities[n].argsort(descending=True).tolist() if images[m] != images[n]][:5]
        assert sorted(votes.neighbours[n].tolist()) == sorted(others)
        shares = torch.zeros(6).index_add(0, answers[others], (similarities[n, others] / 0.1).softmax(0))
        torch.testing.assert_close(votes.probabilities[n], shares, atol=2e-3, rtol=0)


def test_only_an_exemplar_memory_can_be_taught(trained):
    answerer = Answerer.load(best(trained()))
    assert not answerer.can_learn and answerer.lessons == []
    with pytest.raises(VQAError, match="memory=exemplar"):
        answerer.teach(NOISE, QUESTION, "grey")


def test_teaching_does_not_take_over_what_training_knows(checkpoint, pictures):
    answerer = Answerer.load(checkpoint)
    known = [pictures / f"val{number}.png" for number in range(7)]
    before = [answerer.ask(picture, QUESTION).answer for picture in known]
    for left in (2, 10, 18, 24, 28):
        purple = np.full((32, 48, 3), 230, np.uint8)
        purple[6:24, left : left + 16] = (150, 0, 200)
        answerer.teach(purple, QUESTION, "purple")
    assert [answerer.ask(picture, QUESTION).answer for picture in known] == before


@pytest.mark.parametrize("is_new", [False, True])
def test_an_answer_that_a_lesson_leaves_unchanged_is_given_as_before(checkpoint, pictures, is_new, tmp_path):
    model = Model.load_from_checkpoint(checkpoint)
    model.assessor.calibrations = {"open_ended": Calibration(1, 0, thresholds=[(0.0, 0.01)])}
    model.assessor.novelty = None
    votes_everywhere = {"taught_sharpness": 1e-6, "taught_weight": 0.08}
    model.config.parts["memory"] |= votes_everywhere
    model.save(tmp_path / "model.ckpt")
    answerer = Answerer.load(tmp_path / "model.ckpt")
    others = [pictures / f"val{number}.png" for number in range(7)]
    before = [answerer.ask(picture, QUESTION, risk=0.5) for picture in others]
    answerer.teach(pictures / "test0.png", QUESTION, "crimson" if is_new else before[0].answer)
    after = [answerer.ask(picture, QUESTION, risk=0.5) for picture in others]

    unchanged = [(old, new) for old, new in zip(before, after, strict=True) if old.answer == new.answer]
    assert unchanged
    for old, new in unchanged:
        assert (new.calibrated, new.abstained, new.warnings) == (True, False, [])
        assert new.confidence == pytest.approx(old.confidence, abs=1e-5)


def test_lessons_are_listed_and_each_can_be_forgotten_alone(checkpoint, pictures, tmp_path):
    answerer = Answerer.load(checkpoint)
    namesake = tmp_path / "test0.png"
    Image.fromarray(NOISE).save(namesake)
    answerer.teach_many([(pictures / "test0.png", QUESTION, "teal"), (namesake, QUESTION, "grey")])
    first, second = answerer.lessons
    assert (first.image, first.question, first.answer) == (second.image, QUESTION, "teal")
    assert answerer.forget(question=first.question, image=first.image_id) == 1
    assert answerer.lessons == [second]


def test_a_files_bytes_are_asked_about_and_taught_as_the_file(checkpoint, pictures):
    answerer, path = Answerer.load(checkpoint), pictures / "test0.png"
    assert answerer.read_image(path.read_bytes()).size == (48, 32)
    answerer.teach(path.read_bytes(), QUESTION, "teal")
    assert answerer.ask(path, QUESTION).answer == answerer.ask(path.read_bytes(), QUESTION).answer == "teal"


def test_punctuation_is_no_answer_but_a_symbol_is(checkpoint):
    answerer = Answerer.load(checkpoint)
    for answer in ("?", " ... ", "\N{IDEOGRAPHIC FULL STOP}"):
        with pytest.raises(VQAError, match="only punctuation"):
            answerer.teach(NOISE, QUESTION, answer)
    answerer.teach(NOISE, QUESTION, "+")
    assert [lesson.answer for lesson in answerer.lessons] == ["+"]
