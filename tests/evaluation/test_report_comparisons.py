"""What vqa-report may set side by side, and when it scores a run again."""

import json
import os

import numpy as np
import pytest

from tests import support
from tests.browser import DESKTOP, PHONE, fits_the_screen, open_tab
from tests.custom.tables import write_table
from tests.sweeps.runs import QUESTIONS, coin_flips, report, write_run
from vqa.data.opening import open_dataset
from vqa.evaluation.outputs import score_file
from vqa.reporting.sweep import formats


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    monkeypatch.setattr(formats, "build_plots", lambda report: [])


def evaluation(folder, numbers, right, truth="yes", metric=None):
    """Of the questions about these images, with ids by row. Those about the images in `right` are right."""
    folder.mkdir(parents=True)
    rows = [{"image": f"{n}.png", "question": "Is it?", "answer": truth} for n in numbers]
    table = write_table(folder / "questions.csv", rows)
    dataset = open_dataset(
        {"_target_": "vqa.data.custom.CustomDataset", "test": table, "metric": metric}, folder
    )
    answers = [{"id": i, "reply": truth if n in right else "-"} for i, n in enumerate(numbers)]
    (folder / "theirs.json").write_text(json.dumps(answers), encoding="utf-8")
    score_file(folder, dataset, "test", folder / "theirs.json")
    return folder


def test_evaluations_are_compared_on_the_questions_that_they_share(tmp_path, capsys):
    old = evaluation(tmp_path / "old", range(10), right={0, 1, 2, 3, 4})
    new = evaluation(tmp_path / "new", range(15, 3, -1), right={4, 5, 6, 7, 14, 15})
    capsys.readouterr()
    rows = report(tmp_path / "out", old, new, "--baseline", "old")
    assert [(row["System"], row["split"], row["questions"], row["accuracy"]) for row in rows] == [
        ("old", "test", "10", "50.0"),
        ("new", "test", "12", "50.0"),
    ]
    assert [float(row["shared_accuracy"]) for row in rows] == pytest.approx([100 / 6, 400 / 6], abs=1e-3)
    assert (rows[1]["difference"], rows[1]["difference_questions"]) == ("50.0", "6")
    assert rows[1]["prediction_column"] == "reply"
    assert "old, new: The answers were read from the field 'reply'." in capsys.readouterr().out


@pytest.mark.parametrize("other", [{"truth": "no"}, {"metric": "anls"}])
def test_scores_under_other_answers_or_another_metric_are_not_subtracted(tmp_path, other):
    evaluation(tmp_path / "all" / "a", range(4), right={0})
    evaluation(tmp_path / "all" / "b", range(4), right={0, 1}, **other)
    rows = report(tmp_path / "out", tmp_path / "all", "--baseline", "a")
    assert [row.get("difference") for row in rows] == [None, None]


def test_an_evaluation_of_another_split_is_refused_beside_runs(tmp_path, capsys):
    folders = write_run(tmp_path / "run", coin_flips(0.3, 0)), evaluation(tmp_path / "e", range(4), {0})
    with pytest.raises(SystemExit):
        report(tmp_path / "out", *folders)
    assert "Add --split test" in capsys.readouterr().err


def test_a_report_keeps_other_files_of_its_names(tmp_path):
    scored = evaluation(tmp_path / "old", range(10), right={0})
    (tmp_path / "paper").mkdir()
    (tmp_path / "paper" / "report.tex").write_text("My thesis", encoding="utf-8")
    for _ in range(2):
        report(tmp_path / "paper", scored)
    kept = tmp_path.glob("paper/earlier-*/*")
    assert [path.read_text(encoding="utf-8") for path in kept] == ["My thesis"]


def test_runs_of_different_code_are_never_seeds_of_one_row(tmp_path):
    def add(seed, code):
        path = write_run(tmp_path / str(seed), np.full(QUESTIONS, seed / 4), seed=seed) / "run.json"
        path.write_text(json.dumps(json.loads(path.read_bytes()) | {"code_digest": code}), encoding="utf-8")
        return [(row.get("code digest"), row["accuracy"]) for row in report(tmp_path / "out", tmp_path)]

    add(0, None)  # as the earlier releases wrote it
    assert add(1, "aaa") == [(None, "12.5")]
    assert add(2, "bbb") == [("aaa", "25.0"), ("bbb", "50.0"), ("unknown", "0.0")]


@pytest.mark.slow
def test_a_run_is_scored_again_once_its_answers_are_corrected(tmp_path, capsys):
    def label(held_out):
        rows = [
            {"image": f"{split}{n}.png", "question": "Is it?", "answer": answer, "split": split}
            for split, answer in (("train", "yes"), ("val", held_out), ("test", held_out))
            for n in range(3)
        ]
        os.utime(write_table(tmp_path / "q.csv", rows), (0, 0))  # a copy may keep an old date

    def scores():
        return [report(tmp_path / "out", run, "--split", split)[0]["accuracy"] for split in ("val", "test")]

    label("yes")
    keys = "data=custom", f"data.questions={tmp_path / 'q.csv'}", "model=guess"
    run = support.train(tmp_path / "run", *keys)
    assert scores() == ["100.0", "100.0"]
    label("no")
    assert scores() == ["0.0", "0.0"]
    assert support.metrics(run / "test" / "earlier-1")["test"]["accuracy"] == 100
    assert support.metrics(run)["val"]["accuracy"] == 100
    capsys.readouterr()
    assert scores() == ["0.0", "0.0"]
    assert "Evaluating" not in capsys.readouterr().err


KINDS = ["Abnormality", "Color", "KG", "Modality", "Organ", "Plane", "Position", "Quantity", "Shape", "Size"]


@pytest.mark.slow
@pytest.mark.parametrize("window", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_the_page_has_every_breakdown_and_calls_a_difference_inconclusive(browser, tmp_path, window):
    breakdowns = {
        "by_answer_type": ["CLOSED", "OPEN"],
        "by_question_type": KINDS,
        "by_site": [*"abcdefghijklm"],
    }
    for index, chance in enumerate([0.2, 0.4, 0.24, 0.4]):
        memory = "none" if index < 2 else "lrua"
        run = write_run(tmp_path / str(index), coin_flips(chance, index % 2), seed=index % 2, memory=memory)
        summary = {"accuracy": support.metrics(run)["val"]["accuracy"]}
        for name, labels in breakdowns.items():
            summary[name] = {label: {"accuracy": 10.0 + n, "count": 9} for n, label in enumerate(labels)}
        (run / "metrics.json").write_text(json.dumps({"val": summary}), encoding="utf-8")
    row = report(tmp_path / "out", tmp_path, "--baseline", "memory=none")[0]
    assert (row["type/OPEN"], row["question_type/Size"], row["site/m"]) == ("11.0", "19.0", "22.0")

    with open_tab(browser) as page:
        page.set_viewport_size(window)
        page.goto((tmp_path / "out" / "report.html").as_uri())
        for n, label in [*enumerate(KINDS), (1, "OPEN"), (12, "m")]:
            cell = page.locator(f'td[data-label="{label}"]').first
            assert (cell.is_visible(), cell.inner_text()) == (True, f"{10 + n}.0")
        sentence = page.get_by_text("is inconclusive")
        assert sentence.is_visible()
        assert sentence.inner_text().startswith("memory=lrua: the difference of +")
        assert "seeds of each would tell" in sentence.inner_text()
        assert fits_the_screen(page)
