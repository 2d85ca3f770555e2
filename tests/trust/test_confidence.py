"""Confidence, abstention and warnings, through real runs."""

import csv
import math
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image

from tests.support import evaluate, metrics, predictions, train
from vqa import Answerer, VQAError
from vqa.cli import ask
from vqa.confidence.calibration import Calibration
from vqa.confidence.novelty import NEW_PICTURE, NEW_QUESTION
from vqa.confidence.verdict import TAUGHT_SINCE
from vqa.models.base import Model
from vqa.result import Answer

COLOUR = "What colour is the box?"
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def uncalibrated(best, tmp_path_factory):
    contents = torch.load(best)
    del contents["assessor"]
    path = tmp_path_factory.mktemp("uncalibrated") / "model.ckpt"
    torch.save(contents, path)
    return path


def log_loss(rows):
    return -sum(math.log(row["confidence"] if row["score"] else 1 - row["confidence"]) for row in rows)


def test_calibration_changes_no_answer_and_can_be_done_later(run, uncalibrated, tmp_path):
    raw = evaluate(tmp_path / "raw", f"checkpoint={uncalibrated}")
    assert [row["answer"] for row in predictions(raw)] == [row["answer"] for row in predictions(run)]
    assert [metrics(folder)["val"]["reliability"]["calibrated"] for folder in (raw, run)] == [False, True]
    assert log_loss(predictions(run)) < log_loss(predictions(raw))

    later = evaluate(tmp_path / "later", f"checkpoint={uncalibrated}", "calibrate=true", "batch_size=12")
    again = evaluate(tmp_path / "again", f"checkpoint={later / 'calibrated.ckpt'}", "batch_size=12")
    assert predictions(again) == predictions(run)


def test_an_uncalibrated_checkpoint_gives_its_softmax_and_refuses_a_risk(uncalibrated, pictures, capsys):
    result = Answerer.load(uncalibrated).ask(pictures / "test0.png", COLOUR)
    assert (result.confidence, result.calibrated, result.abstained) == (result.top[0][1], False, False)
    command = [str(uncalibrated), str(pictures / "test0.png"), COLOUR]
    ask.main(command)
    assert "(uncalibrated)" in capsys.readouterr().out
    with pytest.raises(SystemExit):
        ask.main([*command, "--risk", "0.1"])
    assert "calibrate=true" in capsys.readouterr().err


def test_a_run_without_validation_is_uncalibrated_and_still_warns(shapes, pictures, tmp_path, capsys):
    (tmp_path / "table.csv").write_text(
        "image,question,answer\ntrain0.png,Is it red?,yes\ntrain1.png,Is it red?,no"
    )
    train(
        tmp_path,
        *shapes,
        f"data.questions={tmp_path / 'table.csv'}",
        "data.val_fraction=0",
        "data.test_fraction=0",
    )
    assert "uncalibrated" in capsys.readouterr().out
    result = Answerer.load(tmp_path / "checkpoints" / "best.ckpt").ask(pictures / "train0.png", "Who won?")
    assert (result.calibrated, result.warnings) == (False, [NEW_QUESTION])


def test_asking_abstains_where_evaluation_does(best, pictures, tmp_path):
    model = Model.load_from_checkpoint(best)  # 21 questions are too few to place a threshold between answers
    model.assessor.calibrations["open_ended"] = Calibration(1, 0, thresholds=[(0.1, 0.5), (0.55, 0.15)])
    model.save(tmp_path / "strict.ckpt")
    rows = predictions(evaluate(tmp_path, f"checkpoint={tmp_path / 'strict.ckpt'}", "split=test", "risk=0.2"))
    answerer = Answerer.load(tmp_path / "strict.ckpt")
    for row in rows:
        result = answerer.ask(pictures / row["image"], row["question"], risk=0.2)
        assert (result.answer, result.abstained) == (row["answer"], row["abstained"])
        assert result.abstained == (result.confidence < 0.55 or bool(result.warnings))
    answered = [row["score"] for row in rows if not row["abstained"]]
    assert 0 < len(answered) < len(rows)
    entry = metrics(tmp_path)["test"]["abstention"]
    assert (entry["answered"], entry["error"]) == (
        len(answered),
        pytest.approx(100 - 100 * np.mean(answered)),
    )


@pytest.mark.parametrize("risk", [0, 1, 10, -0.1, math.nan, "0.1"])
def test_a_risk_is_a_share(best, pictures, risk):
    with pytest.raises(VQAError, match="between 0 and 1"):
        Answerer.load(best).ask(pictures / "test0.png", COLOUR, risk=risk)


def test_what_is_unlike_training_gets_a_warning_and_no_answer_under_a_risk(best, pictures, capsys):
    answerer = Answerer.load(best)
    familiar = pictures / "train0.png"
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (32, 48, 3), np.uint8))
    cases = [(familiar, COLOUR, []), (noise, COLOUR, [NEW_PICTURE]), (familiar, "Who won?", [NEW_QUESTION])]
    for picture, question, warnings in cases:
        result = answerer.ask(picture, question, risk=0.9)
        assert (result.warnings, result.abstained) == (warnings, bool(warnings))
        assert not answerer.ask(picture, question).abstained
    ask.main([str(best), str(familiar), "Who won?", "--risk", "0.9"])
    assert f"Warning: {NEW_QUESTION}\nAbstained" in capsys.readouterr().out


def test_teaching_uncalibrates_just_the_answers_that_it_bears_on(best, pictures, tmp_path):
    answerer = Answerer.load(best)
    untouched = (pictures / "train1.png", "On which side of the picture is the box?")
    before = answerer.ask(*untouched).confidence
    answerer.teach(pictures / "test0.png", COLOUR, "crimson")
    answerer.save(tmp_path / "taught.ckpt")
    taught = Answerer.load(tmp_path / "taught.ckpt")

    lesson = taught.ask(pictures / "test0.png", COLOUR, risk=0.5)
    assert (lesson.answer, lesson.calibrated, lesson.abstained) == ("crimson", False, False)
    excluded = taught.ask(pictures / "test0.png", COLOUR, choices=["blue", "green"], risk=0.5)
    assert excluded.abstained and excluded.warnings
    similar = Image.open(pictures / "test0.png")
    similar.putpixel((0, 0), (190, 190, 190))
    swayed = taught.ask(similar, COLOUR, risk=0.5)
    assert swayed.answer == "crimson"
    assert (swayed.calibrated, swayed.abstained, swayed.warnings) == (False, True, [TAUGHT_SINCE])
    result = taught.ask(*untouched)
    assert (result.calibrated, result.confidence) == (True, pytest.approx(before, abs=0.01))
    taught.forget(answer="crimson")
    assert taught.ask(similar, COLOUR).calibrated


@pytest.mark.parametrize("taught_answer", ["crimson", "left"])
@pytest.mark.parametrize("choices", [None, ["left", "right", "red"]])
def test_a_distant_lesson_leaves_a_confidence_as_it_was(best, pictures, tmp_path, taught_answer, choices):
    model = Model.load_from_checkpoint(best)
    steep = Calibration(3, 0, thresholds=[(0.1, 0.5)])
    model.assessor.calibrations = {"open_ended": steep, "multiple_choice": steep}
    # A lesson then has the same small vote everywhere.
    model.config.parts["memory"] |= {"taught_sharpness": 1e-6, "taught_weight": 0.03}
    model.save(tmp_path / "steep.ckpt")
    answerer = Answerer.load(tmp_path / "steep.ckpt")
    asked = (pictures / "train1.png", "On which side of the picture is the box?", choices)
    before = answerer.ask(*asked)
    answerer.teach(pictures / "train0.png", COLOUR, taught_answer)
    after = answerer.ask(*asked)
    assert after.calibrated
    assert after.confidence == pytest.approx(before.confidence, abs=1e-4)


def test_it_refuses_to_calibrate_on_questions_that_it_was_trained_on(shapes, tmp_path, capsys):
    rows = "".join(f"train{i}.png,Is it red?,{'yes' if i % 2 else 'no'}\n" for i in range(12))
    (tmp_path / "table.csv").write_text("image,question,answer\n" + rows)
    (tmp_path / "new.csv").write_text("image,question,answer\ntest0.png,Is it red?,yes\n")
    data = [f"data.questions={tmp_path / 'table.csv'}", "data.val_fraction=0", "data.test_fraction=0"]
    checkpoint = train(tmp_path / "run", *shapes, *data) / "checkpoints" / "best.ckpt"
    calibrating = [f"checkpoint={checkpoint}", "calibrate=true"]
    with pytest.raises(SystemExit):
        evaluate(tmp_path / "leaking", *calibrating, "data.val_fraction=0.3")
    assert "data.val=FILE" in capsys.readouterr().err
    new = evaluate(tmp_path / "new", *calibrating, f"data.val={tmp_path / 'new.csv'}")
    assert metrics(new)["val"]["reliability"]["calibrated"]


def test_a_risk_may_be_a_numpy_number(best, pictures):
    assert Answerer.load(best).ask(pictures / "train0.png", COLOUR, risk=np.float32(0.9)).abstained is False


def test_choices_that_validation_never_had(best, pictures):
    answerer = Answerer.load(best)
    ask_with = partial(answerer.ask, pictures / "train0.png", COLOUR, risk=0.9)
    free = ask_with(top=100)
    (own, first), (other, second) = free.top[:2]
    same = ask_with([f"A {own.upper()}", other])
    expected = answerer.model.assessor.calibrations["open_ended"].confidence(first / (first + second))
    assert (same.answer, same.confidence) == (f"A {own.upper()}", pytest.approx(expected, abs=1e-4))
    assert (same.calibrated, same.abstained, same.warnings) == (True, False, [])

    forced = ask_with([answer for answer, _ in free.top[1:]])
    assert (forced.answer, forced.calibrated, forced.abstained) == (other, True, True)
    assert forced.warnings == [f"The choices leave out the model's own answer, “{own}”."]

    unknown = ask_with([own, "plaid"])
    assert (unknown.answer, unknown.calibrated, unknown.abstained) == (own, False, True)
    assert unknown.warnings == unknown.notes == ["The model never learned “plaid” as an answer."]


class Parrot(Model):
    """It has no answer table and no weights, and is sure of itself."""

    def answer(self, batch, explain=False, top=1):
        choices = batch.choices.texts if batch.choices else [[]] * len(batch.texts)
        return [Answer([("no idea", 0.9)], [(text, 0.5) for text in offered[:1]]) for offered in choices]


def test_any_model_is_calibrated_in_each_form_of_answer(pictures, tmp_path, monkeypatch):
    """Its open-ended answers are all wrong, and its choices all right."""
    rows = [
        (f"train{i % 24}.png", f"Box {i}?", "red", "red", "blue", "val" if i % 24 > 11 else "train")
        for i in range(240)
    ]
    with (tmp_path / "choices.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("image", "question", "answer", "A", "B", "split"), *rows])
    monkeypatch.setattr("vqa.models.Parrot", Parrot, raising=False)
    data = ["data=custom", f"data.questions={tmp_path / 'choices.csv'}", f"data.images={pictures}"]
    run = train(tmp_path / "run", *data, "model=guess", "model._target_=vqa.models.Parrot")
    answerer = Answerer.load(run / "checkpoints" / "best.ckpt")
    free = answerer.ask(pictures / "train0.png", "Box 0?", risk=0.1)
    chosen = answerer.ask(pictures / "train0.png", "Box 0?", ["red", "blue"], risk=0.1)
    assert free.confidence < 0.1 and free.abstained
    assert chosen.confidence > 0.9 and not chosen.abstained
    assert (
        chosen.notes == ["The choices leave out the model's own answer, “no idea”."] and not chosen.warnings
    )
