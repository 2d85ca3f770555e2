"""An export answers as its checkpoint does. Tracing takes seconds, so each model is exported once."""

import json
import os
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests import support
from tests.trust.test_privacy import marked_table, markers_in
from vqa import Answerer, VQAError
from vqa.cli import export
from vqa.exporting import answer, folder, sources
from vqa.models.guess import Guess
from vqa.result import as_json

pytestmark = pytest.mark.slow

RELEASE1, RELEASE2 = (Path(__file__).parents[1] / name / "stored" for name in ("release1", "release2"))
GUESS = RELEASE2 / "checkpoints" / "guess.ckpt"  # the quickest to trace
TAUGHT = (RELEASE2 / "pictures" / "test0.png", "What colour is the box?")
QUESTIONS = [TAUGHT[1], "Red?", "Is it green?", "Où est le 猫, at -5 <b>?", "which side of the box " * 12]
CHOICES = [None, ["red"], ["Red.", "a blue", "green", "mauve"], ["yes", "perhaps", "never"]]
ROUNDING = 2e-3  # of what passes through float16


def exported(model, out):
    export.main([str(model), "--out", str(out)])
    return out


def refusal(capsys, *arguments):
    with pytest.raises(SystemExit):
        export.main(list(map(str, arguments)))
    return capsys.readouterr().err


def assert_same_results(out, answerer, images):
    """Returns the export's results."""
    model, results = answer.Model(out, threads=1), []
    for image in images:
        for choices, risk in zip(CHOICES, [0.5, None, 0.9, 0.5], strict=True):
            for question, result in zip(
                QUESTIONS, answerer.ask(image, QUESTIONS, choices, 99, risk), strict=True
            ):
                found = model.ask(image, question, choices, 99, risk)
                results.append(dict(found))
                expected = json.loads(as_json(question, result))
                assert expected.keys() - found.keys() == {"evidence", "boxes"}
                assert dict(found.pop("top")) == pytest.approx(dict(expected["top"]), abs=ROUNDING)
                for key in ("confidence", "attention", "word_attention"):
                    np.testing.assert_allclose(found.pop(key) or 0, expected[key] or 0, atol=ROUNDING)
                assert found == {key: expected[key] for key in found}
    return results


@pytest.fixture(scope="module")
def best(tmp_path_factory):
    """An ensemble with word grounding and one lesson, from a released saved folder."""
    return exported(RELEASE2 / "saved", tmp_path_factory.mktemp("best") / "my export")


def test_the_best_recipe_keeps_its_confidence_warnings_and_lesson(best):
    noise = np.random.default_rng(0).integers(256, size=(40, 30, 3), dtype=np.uint8)
    images = [TAUGHT[0], (RELEASE2 / "pictures" / "test1.png").read_bytes(), noise]
    results = assert_same_results(best, Answerer.load(RELEASE2 / "saved"), images)
    assert (results[0]["answer"], results[0]["confidence"]) == ("mauve", pytest.approx(1))
    for key in ("calibrated", "abstained", "warnings", "notes"):
        assert {bool(result[key]) for result in results} == {True, False}, key


def test_a_fusion_network_goes_with_it(trained, tmp_path):
    answerer = Answerer.load(support.best(trained("experiment=best")))
    answerer.teach(*TAUGHT, "mauve")
    answerer.save(tmp_path / "taught.ckpt")
    out = exported(tmp_path / "taught.ckpt", tmp_path / "out")
    results = assert_same_results(out, answerer, [TAUGHT[0], RELEASE2 / "pictures" / "test1.png"])
    assert results[0]["answer"] == "mauve"


def test_a_memvqa_of_the_first_release_takes_questions_of_any_length(tmp_path):
    checkpoint = RELEASE1 / "checkpoints" / "memvqa.ckpt"
    model, answerer = (
        answer.Model(exported(checkpoint, tmp_path / "out"), threads=1),
        Answerer.load(checkpoint),
    )
    for question in QUESTIONS:
        found, expected = model.ask(TAUGHT[0], question, top=99), answerer.ask(TAUGHT[0], question, top=99)
        assert dict(found["top"]) == pytest.approx(dict(expected.top), abs=ROUNDING)
        assert found["word_attention"] == pytest.approx(expected.word_attention, abs=ROUNDING)
        assert (found["unknown_words"], found["calibrated"]) == (expected.unknown_words, expected.calibrated)


def test_a_tuned_and_taught_san_holds_nothing_of_the_users_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tuned = ["backbone=test_resnet", "backbone.tune=1", "backbone.storage=int8"]
    run = support.train(
        "zebrafolder/run", *marked_table(), "model=san", "memory=exemplar", "data.columns.type=site", *tuned
    )
    answerer = Answerer.load(support.best(run))
    lesson = Path("zebrafolder/pictures/zebrapicture-val0.png")
    answerer.teach(lesson, "Whose zebralesson is it?", "mine")
    answerer.save("zebrafolder/taught.ckpt")
    out = exported("zebrafolder/taught.ckpt", Path("out"))

    assert not markers_in(out) and markers_in(run)
    for name, data in support.contents(out).items():
        assert not any(str(path).encode() in data for path in (tmp_path, sys.prefix, sources.PACKAGE)), name
    assert answer.Model(out).ask(lesson, "Whose zebralesson is it?")["answer"] == "mine"
    scan = np.asarray(Image.open(lesson).convert("L")).astype(np.uint16) * 9
    assert_same_results(out, answerer, [lesson, scan])


def test_a_fresh_environment_of_its_requirements_is_small_and_answers(best, tmp_path):
    environment = tmp_path / "environment"
    venv.create(environment, symlinks=os.name != "nt")
    python = environment / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "-r", best / "requirements.txt"]
    subprocess.run(pip, env=variables, check=True)
    size = sum(path.stat().st_size for path in environment.glob("[Ll]ib/**/*") if path.is_file())
    print(f"The environment takes {size / 1e6:.0f} MB")
    assert size < 300e6
    assert not list(environment.rglob("site-packages/torch"))

    moved = support.copied(best, tmp_path / "moved")
    command = [python, moved / "answer.py", *TAUGHT]
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["answer"] == "mauve"
    assert not done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.png", "What is it?"], "absent.png does not exist"),
        ([TAUGHT[0], " "], "question is empty"),
        ([TAUGHT[0], "second.jpg", "What is it?"], "second.jpg is a file's name"),
        ([*TAUGHT, "--risk=10"], "between 0 and 1"),
    ],
)
def test_the_script_names_a_mistake(best, arguments, message, monkeypatch, capsys):
    monkeypatch.setattr(answer.Model.__init__, "__defaults__", (best, 1))
    with pytest.raises(SystemExit) as stopped:
        support.run(answer.main, *arguments)
    assert message in f"{stopped.value}{capsys.readouterr().err}"


def test_a_folder_that_was_copied_in_part_is_refused(best, tmp_path):
    moved = support.copied(best, tmp_path / "moved")
    os.truncate(moved / "captions.onnx.data", 100)  # which most questions never load
    with pytest.raises(VQAError, match=r"captions\.onnx\.data is missing or cut short"):
        answer.Model(moved)


def test_an_earlier_export_is_kept_and_other_folders_are_refused(best, tmp_path, capsys):
    out = support.copied(best, tmp_path / "out")
    (out / "Dockerfile").write_text("mine", encoding="utf-8")
    exported(GUESS, out)
    earlier = {name: data for name, data in support.contents(best).items() if "__pycache__" not in name}
    assert support.contents(tmp_path / "earlier-1" / "out") == earlier
    assert (out / "Dockerfile").exists() and not (out / "image.onnx").exists()
    exported(GUESS, out)  # the same again
    assert sorted(path.name for path in tmp_path.iterdir()) == ["earlier-1", "out"]
    assert "something other than an export" in refusal(capsys, GUESS, "--out", tmp_path)


def test_an_export_that_differs_from_its_checkpoint_is_not_written(tmp_path, monkeypatch, capsys):
    settings = folder._settings
    wrong = {"calibrations": {"open_ended": {"scale": 1.0, "shift": 5.0, "thresholds": [[0.5, 0.5]]}}}
    monkeypatch.setattr(folder, "_settings", lambda *arguments: settings(*arguments) | wrong)
    assert "differs from the checkpoint (confidence by" in refusal(capsys, GUESS, "--out", tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_what_cannot_be_exported_is_refused_by_name(tmp_path, monkeypatch, capsys):
    vlm = [RELEASE2 / "checkpoints" / "vlm.ckpt", "--backbone-weights", RELEASE2 / "idefics3"]
    assert "Cannot export model=vlm" in refusal(capsys, *vlm, "--out", tmp_path / "out")
    monkeypatch.setattr(Guess, "forward", lambda self, batch: "how many" in batch.texts[0])
    assert "Cannot export Guess: it reads a batch's texts" in refusal(
        capsys, GUESS, "--out", tmp_path / "out"
    )
    assert not list(tmp_path.iterdir())
