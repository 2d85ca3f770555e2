"""The benchmarks through the real commands."""

import json
import re
import shlex
from pathlib import Path

import pytest

from tests import support
from tests.data.loopback import serving, zipped
from tests.data.official_files import build, write, write_daquar
from tests.support import evaluate, metrics, predictions, train

pytestmark = pytest.mark.slow

DOCS = Path(__file__).parents[2] / "docs"
PAGE = "".join((DOCS / name).read_text(encoding="utf-8") for name in ("datasets.md", "scores.md"))


@pytest.fixture
def small(shared, monkeypatch):
    monkeypatch.setenv("VQA_DATA_DIR", str(shared / "data/small"))
    return shared / "data/small"


@pytest.mark.parametrize(
    ("name", "model"), [("cocoqa", "san"), ("vqa", "memvqa"), ("vqa2", "san"), ("visual7w", "memvqa")]
)
def test_each_data_set_trains_and_scores_in_each_form(small, tmp_path, name, model):
    run = train(tmp_path / "run", f"model={model}", f"data={name}", "answers=3000")
    dataset = build(name, small)
    examples, trained = dataset.read("val"), metrics(run)["val"]
    assert [row["question_id"] for row in predictions(run)] == [example.question_id for example in examples]
    assert trained["accuracy"] == pytest.approx(
        100 * sum(row["score"] for row in predictions(run)) / len(examples)
    )
    for breakdown in ("by_question_type", "by_frequency"):
        assert sum(group["count"] for group in trained[breakdown].values()) == len(examples)

    checkpoint = f"checkpoint={run}/checkpoints/best.ckpt"
    if not examples[0].choices:
        assert metrics(evaluate(tmp_path / "again", checkpoint))["val"] == trained
        return
    other = "open_ended" if dataset.task == "multiple_choice" else "multiple_choice"
    again = evaluate(tmp_path / "again", checkpoint, f"data.task={other}")
    assert trained["accuracy"] == trained[f"{dataset.task}_accuracy"]
    assert metrics(again)["val"]["accuracy"] == trained[f"{other}_accuracy"]
    chosen = predictions(again if other == "multiple_choice" else run)
    assert all(row["answer"] in example.choices for row, example in zip(chosen, examples, strict=True))


@pytest.mark.parametrize("model", ["guess", "blind"])
def test_a_model_that_knows_no_candidate_scores_a_quarter_wherever_the_truth_stands(tmp_path, model):
    def image(number, split, candidates, place):
        wrong = candidates[:place] + candidates[place + 1 :]
        pair = {"qa_id": number, "type": f"place {place}", "question": f"Who is number {number}?"}
        pair |= {"answer": candidates[place], "multiple_choices": wrong}
        return {"image_id": number, "split": split, "qa_pairs": [pair]}

    images = [image(n, "train", ["Ann.", "Bo.", "Cy.", "Di."], n % 4) for n in range(8)]
    images += [image(n, "val", [f"{c}{n}." for c in "PQRS"], n % 4) for n in range(8, 1608)]
    write(tmp_path / "visual7w/dataset_v7w_telling.json", {"images": images})
    scores = metrics(train(tmp_path / "run", f"model={model}", "data=visual7w", f"data_dir={tmp_path}"))[
        "val"
    ]
    assert scores["coverage"] == 0
    by_place = [group["accuracy"] for group in scores["by_question_type"].values()]
    assert by_place == pytest.approx([25] * 4, abs=7)  # three standard errors of 400 questions


def test_guess_answers_by_daquars_question_types(shared, tmp_path):
    write_daquar(tmp_path)
    run = train(
        tmp_path / "run", "model=guess", "data=daquar", "data.single_answer=false", f"data_dir={tmp_path}"
    )
    answers = {row["question_type"]: row["answer"] for row in predictions(run)}
    assert (answers["how many"], answers["other"]) == ("2", "lamp, book")
    assert answers["color"] in ("red", "green", "blue")


def test_missing_data_stops_training_with_its_addresses(tmp_path, capsys):
    with pytest.raises(SystemExit) as raised:
        train(tmp_path / "run", "data=vqa2", f"data_dir={tmp_path / 'none'}")
    message = f"{raised.value.code}{capsys.readouterr().err}"
    for expected in ("v2_Annotations_Train_mscoco.zip", "train2014.zip", "download=true"):
        assert expected in message


def test_the_commands_of_the_pages_on_data_sets_and_scores(shared, tmp_path, monkeypatch):
    """With tiny models. COCO-QA is the whole of it, downloaded; the others are the excerpts."""
    from vqa.cli import evaluate, train

    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("VQA_DATA_DIR", raising=False)
    Path("data").mkdir()
    for name in ("coco", "vqa", "visual7w"):
        Path("data", name).symlink_to(shared / "data/small" / name)
    cocoqa = shared / "data/full/cocoqa"
    commands = {"train.py": (train.main, support.TINY), "evaluate.py": (evaluate.main, ["gallery=0"])}
    with serving(monkeypatch) as host:
        entries = {path.relative_to(cocoqa).as_posix(): path.read_bytes() for path in cocoqa.glob("*/*")}
        host.files["cocoqa-2015-05-17.zip"] = zipped(entries)
        for line in "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)).splitlines():
            _, script, *arguments = shlex.split(line)
            main, smaller = commands[script]
            support.run(main, *arguments, *smaller)
    for code in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL):
        exec(code, {})

    model, file = (metrics(Path("outputs", name))["test"] for name in ("guess-test", "guess-file"))
    for scores in (model, file):
        figures = [scores[name] for name in ("accuracy", "wups_0.9", "wups_0.0")]
        figures += [
            scores["by_question_type"][kind]["accuracy"] for kind in ("object", "number", "color", "location")
        ]
        assert [round(figure, 2) for figure in figures] == [7.30, 18.36, 74.10, 2.46, 37.10, 14.17, 9.28]
    assert model["by_frequency"] == file["by_frequency"]

    assert {"open_ended_accuracy", "multiple_choice_accuracy"} < metrics("outputs/vqa-val")["val"].keys()
    results = Path("outputs/vqa-test-dev/vqa_OpenEnded_mscoco_test-dev2015_lightningvqa_results.json")
    submitted = [record["question_id"] for record in json.loads(results.read_text(encoding="utf-8"))]
    assert submitted == [example.question_id for example in build("vqa", Path("data")).read("test-dev")]
    assert results.with_name("results.zip").is_file()
