import json
import shutil

import numpy as np
import pytest
from PIL import Image

from tests.asking.commands import output, refusal
from tests.support import evaluate, predictions, train
from vqa import Answerer
from vqa.cli import ask

QUESTION = "What colour is the box?"


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        ["model=san"],
        ["model=memvqa", "optim.question_lr=0.05", "optim.decay=1", "model.dropout=0"],
        ["memory=exemplar"],
        ["model=blind"],
    ],
    ids=lambda model: model[0],
)
def test_answers_equal_the_evaluations(shapes, pictures, tmp_path, model):
    run = train(tmp_path / "run", *shapes, *model, "trainer.max_epochs=6", "optim.lr=0.02", "batch_size=12")
    checkpoint = run / "checkpoints" / "best.ckpt"
    rows = predictions(evaluate(tmp_path / "test", f"checkpoint={checkpoint}", "split=test"))
    assert len({row["answer"] for row in rows}) > 1  # a model with one answer would agree with anything
    answerer = Answerer.load(checkpoint)
    for row in rows:
        result = answerer.ask(pictures / row["image"], row["question"])
        assert (result.answer, result.confidence) == (
            row["answer"],
            pytest.approx(row["confidence"], abs=2e-3),
        )


@pytest.mark.slow
def test_a_path_bytes_a_pil_image_and_an_array_are_one_picture(plain, pictures):
    path = pictures / "test0.png"
    with Image.open(path) as image:
        forms = [path, str(path), path.read_bytes(), image, np.asarray(image)]
        tops = [Answerer.load(plain).ask(form, QUESTION).top for form in forms]
    assert tops == [tops[0]] * 5
    assert Answerer.load(plain).ask(pictures / "test1.png", QUESTION).top != tops[0]


@pytest.mark.slow
def test_json_has_the_whole_result_of_each_question(learner, pictures, capsys):
    questions = [QUESTION, 'Is it "größer"\nor 猫?']
    printed = output(capsys, ask, learner, pictures / "test0.png", *questions, "--json", "--top", "2")
    records = [json.loads(line) for line in printed.splitlines()]
    expected = Answerer.load(learner).ask(pictures / "test0.png", questions, top=2)
    for record, question, result in zip(records, questions, expected, strict=True):
        assert (record["question"], record["answer"]) == (question, result.answer)
        assert record["top"] == [list(pair) for pair in result.top] and len(record["top"]) == 2
        assert np.array_equal(record["attention"], result.attention)
        assert len(record["word_attention"]) == len(record["words"])
        assert [stored["image"] for stored in record["evidence"]] == [e.image for e in result.evidence]
    assert "猫" in records[1]["unknown_words"]


def test_text_gives_the_answer_unknown_words_and_evidence(learner, pictures, capsys):
    question = "What colour is the zebra?"
    printed = output(capsys, ask, learner, pictures / "test0.png", question)
    result = Answerer.load(learner).ask(pictures / "test0.png", question)
    assert f"Answer: {result.answer}\n" in printed
    assert "Unknown words: zebra\n" in printed
    assert f"{result.evidence[0].question} -> {result.answer} ({result.evidence[0].image})" in printed


def test_a_choice_comes_back_as_it_was_typed(plain, pictures, capsys):
    printed = output(capsys, ask, plain, pictures / "test0.png", QUESTION, "--choices", "mauve", "RED")
    assert "Answer: RED\n" in printed


@pytest.mark.slow
def test_each_question_gets_its_own_figure(plain, pictures, tmp_path, capsys):
    figure = tmp_path / "new folder" / "look.png"
    output(capsys, ask, plain, pictures / "test0.png", QUESTION, "--figure", figure)
    output(capsys, ask, plain, pictures / "test0.png", QUESTION, "Is it red?", "--figure", figure)
    drawn = {path.name: path.read_bytes() for path in figure.parent.iterdir()}
    assert drawn.keys() == {"look.png", "look-1.png", "look-2.png"}
    assert drawn["look-1.png"] != drawn["look-2.png"]


def test_a_figure_never_replaces_a_photograph(plain, pictures, tmp_path, capsys):
    photograph = shutil.copy(pictures / "test0.png", tmp_path)
    output(capsys, ask, plain, photograph, QUESTION, "--figure", photograph)
    assert (tmp_path / "earlier-1" / "test0.png").read_bytes() == (pictures / "test0.png").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.png", QUESTION], "absent.png does not exist"),
        (["../questions.csv", QUESTION], "not in a supported image format"),
        (["test0.png", " "], "question is empty"),
        (["test0.png", "What", "is", "it?"], 'in quotes: "What is it?"'),
        (["test0.png", "test1.png", QUESTION], "test1.png is a file's name"),
        (["test0.png", QUESTION, "second scan"], "second scan is a file's name"),
        (["test0.png", "word " * 600], "512"),
        (["test0.png", QUESTION, "--top", "0"], "1 or more"),
        (["test0.png", QUESTION, "--figure", "look.gif"], ".png"),
        (["test0.png", QUESTION, "--device", "abacus"], "abacus"),
    ],
)
def test_a_mistake_gets_a_message(plain, pictures, capsys, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "second scan").touch()
    assert message in refusal(capsys, ask, plain, pictures / arguments[0], *arguments[1:])
