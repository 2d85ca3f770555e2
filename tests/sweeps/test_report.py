import base64
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from markdown_it import MarkdownIt

from tests.browser import PHONE, assert_fetched_only_itself, fits_the_screen, lowest_contrast, open_tab
from tests.sweeps.runs import QUESTIONS, RARE, coin_flips, report, write_run, write_scores
from tests.sweeps.toy import PROJECT_CONF
from vqa.data.easy_vqa import EasyVQA
from vqa.evaluation.outputs import write_outputs
from vqa.evaluation.predictions import Prediction
from vqa.reporting.sweep import formats
from vqa.reporting.sweep.run_scores import best_epoch, read_curves
from vqa.reporting.sweep.tables import Table

HOSTILE = [
    '=HYPERLINK("x")',
    "<script>document.title='run'</script>",
    r"a|b \input{x} 50% $\frac$ #1 & ~^",
    "[link](x) *bold* _it_ `code` &amp; 猫",
    "two\nlines\x1b[31m",
]


@pytest.fixture
def no_plots(monkeypatch):
    monkeypatch.setattr(formats, "build_plots", lambda report: [])  # they take most of a report's time


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """Memory on and off at two sizes. With all answers, the memory gets every rare question right."""
    folder = tmp_path_factory.mktemp("sweep")
    for answers, chance in ((100, 0.3), (None, 0.4)):
        for seed in range(3):
            scores = coin_flips(chance, seed)
            helped = scores if answers else np.maximum(scores, RARE)
            write_run(folder / f"none-{answers}-{seed}", scores, seed=seed, memory="none", answers=answers)
            write_run(folder / f"lrua-{answers}-{seed}", helped, seed=seed, memory="lrua", answers=answers)
    return folder


def refusal(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        report(*arguments)
    assert stop.value.code == 1
    return capsys.readouterr().err


def test_a_row_per_configuration_with_the_columns_that_vary(sweep, tmp_path, no_plots):
    rows = report(tmp_path, sweep)
    assert list(rows[0])[:3] == ["memory", "answers", "split"]
    order = [(row["memory"], row["answers"], row["seeds"]) for row in rows]
    assert order == [("none", "100", "3"), ("none", "null", "3"), ("lrua", "100", "3"), ("lrua", "null", "3")]

    scores = 100 * np.array([coin_flips(0.3, seed) for seed in range(3)])
    expected = {
        "accuracy": scores.mean(),
        "sd": scores.mean(axis=1).std(ddof=1),
        "rare_accuracy": scores[:, RARE].mean(),
        "rare_questions": RARE.sum(),
        "wups_0.9": scores.mean() + 5,
        "parameters": 1_234_567,
        "training_seconds": 90,
    }
    assert {name: float(rows[0][name]) for name in expected} == pytest.approx(expected, abs=1e-4)
    assert float(rows[0]["rare_accuracy_low"]) < float(rows[0]["accuracy_low"]) < scores.mean()
    assert "difference" not in rows[0]


def test_each_row_is_compared_with_its_own_twin(sweep, tmp_path, no_plots):
    _, _, same, better = report(tmp_path, sweep, "--baseline", "memory=none")
    assert float(same["difference_low"]) <= float(same["difference"]) == 0 <= float(same["difference_high"])
    assert (
        0
        < float(better["difference_low"])
        < float(better["difference"])
        < float(better["rare_difference_low"])
    )
    lines = (tmp_path / "report.md").read_text(encoding="utf-8").splitlines()[4:8]
    assert [("baseline" in line, r"\*" in line) for line in lines] == [(1, 0), (1, 0), (0, 0), (0, 1)]


def test_a_baseline_must_be_there_and_be_one(sweep, tmp_path, capsys, no_plots):
    assert "memory=lrua answers=100" in refusal(capsys, tmp_path, sweep, "--baseline", "memory=off")
    rows = report(tmp_path, sweep, "--baseline", "memory=none", "--baseline", "answers=null")
    assert [bool(row["difference"]) for row in rows] == [True, False, True, True]

    for model, encoder in (("blind", "cnn"), ("blind", "lstm"), ("san", "bilstm")):
        write_run(tmp_path / "tied" / encoder, coin_flips(0.3, 0), model=model, encoder=encoder)
    assert "could be any of" in refusal(capsys, tmp_path, tmp_path / "tied", "--baseline", "model=blind")


def test_other_questions_are_never_paired(tmp_path, no_plots):
    write_run(tmp_path / "a", coin_flips(0.2, 0), model="blind")
    write_run(tmp_path / "b", coin_flips(0.3, 1))
    write_run(tmp_path / "c", coin_flips(0.3, 2), data="daquar_reduced")
    rows = report(tmp_path / "out", tmp_path, "--baseline", "model=blind")
    assert [bool(row["difference"]) for row in rows] == [False, True, False]


def test_pairing_is_by_question_and_not_by_line(tmp_path, no_plots):
    write_run(tmp_path / "a", coin_flips(0.3, 0), model="blind")
    path = write_run(tmp_path / "b", coin_flips(0.3, 0)) / "predictions.jsonl"
    path.write_text("\r\n".join(path.read_text(encoding="utf-8").splitlines()[::-1]), encoding="utf-8-sig")
    row = report(tmp_path / "out", tmp_path, "--baseline", "model=blind")[1]
    assert float(row["difference_high"]) == 0


def test_failed_and_killed_jobs_are_shown(tmp_path, capsys, no_plots):
    write_run(tmp_path / "a", coin_flips(0.3, 0))
    write_run(tmp_path / "b", seed=1, status="failed", error="OutOfMemoryError: no room")
    write_run(tmp_path / "c", seed=2, status="running")
    write_run(tmp_path / "d", status="failed", error="refused", encoder="lstm")
    rows = report(tmp_path / "out", tmp_path)
    assert [(row["seeds"], row["failed"], row["unfinished"]) for row in rows] == [
        ("1", "1", "1"),
        ("0", "1", "0"),
    ]
    printed = capsys.readouterr().out
    assert "1, 1 failed, 1 unfinished" in printed
    assert "OutOfMemoryError: no room" in printed
    assert "training noise is not in it" in printed


def test_a_seed_counts_once_and_edited_data_is_another_row(tmp_path, no_plots):
    write_run(tmp_path / "old", np.zeros(QUESTIONS), started="1")
    write_run(tmp_path / "new", np.ones(QUESTIONS), started="2", logger={"name": "wandb"})
    (row,) = report(tmp_path / "out", tmp_path, tmp_path / "new")
    assert (row["seeds"], row["accuracy"]) == ("1", "100.0")

    write_run(tmp_path / "edited", np.zeros(QUESTIONS), seed=1, digest="other")
    assert [row["data digest"] for row in report(tmp_path / "out", tmp_path)] == ["abc", "other"]


def test_a_setting_changed_in_a_file_becomes_a_column(tmp_path, no_plots):
    for rate in (0.1, 0.001):
        path = write_run(tmp_path / str(rate), coin_flips(0.3, 0), optim={"lr": rate}) / "run.json"
        path.write_text(json.dumps(json.loads(path.read_bytes()) | {"overrides": []}), encoding="utf-8")
    rows = report(tmp_path / "out", tmp_path, "--baseline", "optim.lr=1e-3")
    assert [(row["optim.lr"], row["difference"]) for row in rows] == [("0.001", ""), ("0.1", "0.0")]


def test_a_model_without_pictures_names_no_backbone(tmp_path, no_plots):
    write_run(tmp_path / "a", coin_flips(0.2, 0), model="blind", attention="none", backbone="resnet50")
    write_run(tmp_path / "b", coin_flips(0.3, 0))
    assert [row["backbone"] for row in report(tmp_path / "out", tmp_path)] == ["none", "dinov2_small"]


def test_the_published_figure_is_marked_where_backbone_or_split_differ(tmp_path, no_plots):
    for backbone in ("dinov2_small", "vgg16"):
        run = write_run(tmp_path / backbone, coin_flips(0.3, 0), backbone=backbone)
        write_scores(run / "test", "test", coin_flips(0.3, 1))

    def cells(split):
        report(tmp_path / "out", tmp_path, "--split", split)
        text = (tmp_path / "out" / "report.md").read_text(encoding="utf-8")
        assert "(35.1)" in text  # WUPS 0.9
        return [line.split("|")[5].strip() for line in text.splitlines()[4:6]]

    assert cells("val") == ["29.3 †‡", "29.3 ‡"]
    assert cells("test") == ["29.3 †", "29.3"]


@pytest.mark.slow
def test_outside_systems_are_scored_on_the_same_questions(tmp_path, no_plots):
    data = yaml.safe_load((PROJECT_CONF / "data" / "easy_vqa.yaml").read_bytes()) | {"val_fraction": 0.01}
    dataset = EasyVQA(tmp_path, val_fraction=0.01)
    examples = dataset.read("val")
    run = write_run(tmp_path / "run", np.ones(QUESTIONS), data_dir=str(tmp_path))
    record = json.loads((run / "run.json").read_bytes())
    record["config"]["data"] = data
    (run / "run.json").write_text(json.dumps(record), encoding="utf-8")
    write_outputs(run, dataset, "val", examples, [Prediction(e.question_id, e.answer) for e in examples])
    answers = tmp_path / "always=yes.json"
    answers.write_text(
        json.dumps([{"question_id": e.question_id, "answer": "yes"} for e in examples]), encoding="utf-8"
    )

    ours, theirs = report(
        tmp_path / "out", run, "--predictions", f"Yes-man={answers}", "--baseline", "Yes-man"
    )
    share = 100 * np.mean([example.answer == "yes" for example in examples])
    assert (theirs["System"], float(theirs["accuracy"])) == ("Yes-man", pytest.approx(share, abs=1e-4))
    assert float(ours["difference"]) == pytest.approx(100 - share, abs=1e-4)
    assert report(tmp_path / "out", run, "--predictions", answers)[1]["System"] == "always=yes"


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("run.json", lambda text: text[:50], "run.json is damaged"),
        ("run.json", lambda text: text.replace('"format": 2', '"format": 3'), "newer version"),
        ("metrics.json", lambda text: "[]", "metrics.json is missing or damaged"),
        ("metrics.json", lambda text: "{}", "lost its metrics.json"),
        ("predictions.jsonl", lambda text: "\n".join(text.splitlines()[:7]), "do not add up"),
        ("predictions.jsonl", lambda text: "", "predictions.jsonl is missing or damaged"),
    ],
)
def test_a_damaged_run_is_named(tmp_path, capsys, name, damage, message):
    path = write_run(tmp_path / "run", coin_flips(0.3, 0)) / name
    path.write_text(damage(path.read_text(encoding="utf-8")), encoding="utf-8")
    assert message in refusal(capsys, tmp_path / "out", tmp_path / "run")


def test_a_folder_without_runs_is_refused(tmp_path, capsys):
    assert "holds no training run" in refusal(capsys, tmp_path / "out", tmp_path)
    assert "is not a folder" in refusal(capsys, tmp_path / "out", tmp_path / "absent")


def test_curves_join_the_parts_of_a_resumed_run(tmp_path):
    (tmp_path / "log").mkdir()
    parts = {
        "metrics-2.csv": "0,0,4\n0,1,2\n1,2,9\n",
        "metrics-10.csv": "1,2,1\n2",
        "metrics.csv": "2,4,0.5\n",
    }
    for name, rows in parts.items():
        (tmp_path / "log" / name).write_text("epoch,step,train/loss\n" + rows, encoding="utf-8")
    assert read_curves(tmp_path, ("train/loss",)) == {"train/loss": {0: 3, 1: 1, 2: 0.5}}


def test_the_best_epoch_is_the_first_with_the_best_score(tmp_path):
    (tmp_path / "log").mkdir()
    assert best_epoch(tmp_path) is None
    rows = "0,0,10\n1,1,5\n1,2,30\n2,3,30\n3,4,20\n"
    (tmp_path / "log" / "metrics.csv").write_text("epoch,step,val/accuracy\n" + rows, encoding="utf-8")
    assert best_epoch(tmp_path) == 2


def test_a_report_says_what_was_measured_and_on_how_much(tmp_path, capsys, no_plots):
    path = write_run(tmp_path / "a", coin_flips(0.3, 0)) / "metrics.json"
    path.write_text(json.dumps({"val": json.loads(path.read_bytes())["val"] | {"coverage": 90.0}}))
    write_run(tmp_path / "b", coin_flips(0.3, 0)[:100], data="slake", backbone="vgg16")
    assert [row["epoch"] for row in report(tmp_path / "out", tmp_path)] == ["4.0", "4.0"]
    printed = capsys.readouterr().out
    assert (
        "Data set: daquar, slake. Split: val. Size: 240 questions about 60 pictures, "
        "100 questions about 25 pictures. Model: san. Backbone: dinov2_small, vgg16."
    ) in printed
    assert re.search(r"slake +vgg16 +1 +100 ", printed)
    assert "Coverage is the share of questions whose true answer" in printed


def test_a_log_saved_over_by_a_spreadsheet_is_named(tmp_path, caplog):
    (tmp_path / "log").mkdir()
    (tmp_path / "log" / "metrics.csv").write_text("epoch;step;train/loss\n0;1;2,5\n", encoding="utf-8")
    assert read_curves(tmp_path, ("train/loss",)) == {"train/loss": {}}
    assert "metrics.csv has no epoch and step columns" in caplog.text


@pytest.mark.slow
def test_a_report_imports_no_torch(sweep, tmp_path):
    code = "import sys, vqa.cli.report as r; r.main(sys.argv[1:]); assert 'torch' not in sys.modules"
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    subprocess.run([sys.executable, "-c", code, sweep], cwd=tmp_path, env=environment, check=True)
    written = sorted(path.name for path in (tmp_path / "reports" / sweep.name / "val").iterdir())
    assert written == ["report.csv", "report.html", "report.md", "report.tex"]


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    for index, text in enumerate(HOSTILE):
        write_run(folder / str(index), coin_flips(0.3, index), note=text, answers=100 + index % 2)
    report(folder, folder)
    return folder


def test_text_stays_text_in_the_spreadsheet(hostile, tmp_path, no_plots):
    assert {row["note"] for row in report(tmp_path, hostile)} == {"'" + HOSTILE[0], *HOSTILE[1:]}


def test_text_stays_text_in_markdown(hostile):
    tokens = (
        MarkdownIt("commonmark").enable("table").parse((hostile / "report.md").read_text(encoding="utf-8"))
    )
    inline = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inline for child in children} <= {"text", "softbreak"}
    assert set(HOSTILE[:4]) <= {"".join(child.content for child in children) for children in inline}


@pytest.mark.parametrize("seed", range(20))
def test_any_cell_survives_markdown(seed):
    rng = np.random.default_rng(seed)
    text = "".join(rng.choice(list("ab_*`\\|<>[]()!&#~$:;-"), 12))
    tokens = (
        MarkdownIt("commonmark").enable("table").parse(formats.markdown([Table("t", ["h"], [[text]], 1, [])]))
    )
    cell = [token for token in tokens if token.type == "inline"][-1]
    assert [(child.type, child.content) for child in cell.children] == [("text", text)]


@pytest.mark.slow
def test_text_stays_text_in_latex(hostile):
    source = (hostile / "report.tex").read_text(encoding="utf-8")
    assert r"a\textbar{}b \textbackslash{}input\{x\} 50\% \$\textbackslash{}frac\$ \#1 \& " in source
    first_table = source.split(r"\toprule")[1].split(r"\bottomrule")[0].replace("\\midrule\n", "")
    assert len({len(re.findall(r"(?<!\\)&", line)) for line in first_table.strip().splitlines()}) == 1


@pytest.fixture
def page(browser, hostile, tmp_path):
    with open_tab(browser) as page:
        page.goto(Path(shutil.copy(hostile / "report.html", tmp_path)).as_uri())
        yield page


@pytest.mark.slow
def test_the_page_shows_its_plots_and_runs_nothing(page, hostile):
    assert page.title() == f"{hostile.name}: san on daquar, val split"
    assert {"240 questions about 60 pictures", "dinov2_small"} <= set(page.locator("dd").all_inner_texts())
    assert set(HOSTILE[:4]) <= set(page.locator("tbody .names span").all_text_contents())
    assert page.eval_on_selector_all("img", "all => all.filter(i => i.naturalWidth).map(i => i.alt)") == [
        "Learning curves: Training loss",
        "Learning curves: Validation accuracy (%)",
        "Accuracy against the number of answers: Accuracy (%)",
        "Accuracy against answer frequency: Accuracy (%)",
    ]
    assert all(text in page.inner_text(".legend") for text in HOSTILE[:4])
    assert_fetched_only_itself(page)


@pytest.mark.slow
def test_on_a_phone_nothing_is_cut_and_the_plots_are_legible(page):
    page.set_viewport_size(PHONE)
    page.emulate_media(color_scheme="dark")
    assert fits_the_screen(page)
    assert page.eval_on_selector_all("td", "all => all.every(cell => cell.scrollWidth <= cell.clientWidth)")
    assert lowest_contrast(page, ":is(header, table, .note)") >= 4.5
    for source, width in page.eval_on_selector_all("img", "all => all.map(i => [i.src, i.width])"):
        svg = base64.b64decode(source.partition(",")[2]).decode()
        scale = width / float(ElementTree.fromstring(svg).attrib["viewBox"].split()[2])
        assert scale * min(map(float, re.findall(r"font[^;]*?([\d.]+)px", svg))) >= 11


@pytest.mark.slow
def test_a_wide_table_scrolls_by_keyboard_and_keeps_its_names(page):
    page.add_style_tag(content="body { max-width: 36rem }")
    name = page.locator("tbody .names").first
    left = name.bounding_box()["x"]
    page.keyboard.press("Tab")
    assert page.get_attribute(":focus", "aria-label") == "Accuracy on val, in percent"
    page.keyboard.press("ArrowRight")
    page.wait_for_function("() => document.activeElement.scrollLeft > 20")
    assert name.bounding_box()["x"] == left
