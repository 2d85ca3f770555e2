"""The papers' tables as sweeps."""

import functools
import json
import random

import pytest
from hydra import compose, initialize_config_dir
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf
from PIL import Image

from tests import support
from tests.data.official_files import build, write_all
from tests.sweeps.runs import report
from vqa.cli.entry import CONFIG_DIR
from vqa.cli.train import main, train_settings
from vqa.reporting.sweep import formats
from vqa.reporting.sweep.published import find_published, published_figures
from vqa.reporting.sweep.rows import Run, group_runs
from vqa.runs.record import RunRecord

pytestmark = pytest.mark.slow

JOBS = {f"san_table{n}": jobs for n, jobs in enumerate((18, 18, 18, 18, 3, 18), 1)}
JOBS |= {f"memvqa_table{n}": jobs for n, jobs in enumerate((12, 36, 6, 12), 1)}


@functools.cache
def expand(preset):
    """The number of a preset's jobs, and the settings of each of its rows."""
    with initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
        hydra = compose("config", [f"experiment={preset}"], return_hydra_config=True).hydra
        swept = OverridesParser.create().parse_overrides(
            [f"{k}={v}" for k, v in hydra.sweeper.params.items()]
        )
        (jobs,) = BasicSweeper.split_arguments(swept, None)
        runs = []
        for overrides in (job for job in jobs if "seed=0" in job):
            cfg = compose("config", [f"experiment={preset}", *overrides], return_hydra_config=True)
            own_keys = OmegaConf.masked_copy(cfg, list(cfg.keys() - {"hydra"}))
            train_settings(own_keys)
            config = OmegaConf.to_container(own_keys, resolve=True)
            runs.append(Run(None, RunRecord(config, overrides, dict(cfg.hydra.runtime.choices))))
    return len(jobs), [row.settings for row in group_runs(runs)]


def test_the_presets_compose_and_cover_every_published_figure():
    assert {
        path.stem for path in CONFIG_DIR.glob("experiment/*_table*.yaml") if "daquar" not in path.stem
    } == set(JOBS)
    assert {preset: expand(preset)[0] for preset in JOBS} == JOBS
    rows = [settings for preset in JOBS for settings in expand(preset)[1]]
    assert all((row["data.train_on"] == "train") == ("daquar" not in row["data"]) for row in rows)
    # One checkpoint gives both forms of the task.
    rows += [settings | {"data.task": "multiple_choice"} for settings in rows]
    for figure in published_figures():
        assert any(figure.describes(row) and figure.same_backbone(row) for row in rows), figure

    assert expand("san_table3")[1][0]["sizes.filters"] == [128, 256, 256]
    assert expand("san_table6")[1][0]["sizes.filters"] == [256, 512, 512]


@pytest.mark.parametrize(
    ("preset", "split", "figures"),
    [
        ("san_table5", "test-dev", [58.7]),
        ("san_table5", "test", [58.9]),
        ("san_table6", "test", [56.9, 57.6, None, 56.6, 57.3, None]),
        ("memvqa_table3", "test", [59.4, 62.8]),
        ("memvqa_table4", "test-dev", [68.5, 68.6, 69.5, 69.3]),
    ],
)
def test_one_switch_gives_the_papers_protocol(preset, split, figures):
    rows = [settings | {"data.train_on": "train+val"} for settings in expand(preset)[1]]
    found = [find_published(settings, split) for settings in rows]
    assert [figure and figure.scores["accuracy"] for figure in found] == figures
    assert all(figure.same_split(row, split) for figure, row in zip(found, rows, strict=True) if figure)


def one_step(data_dir, preset, *overrides):
    """Runs a preset's last row, with small random stand-ins for the paper's backbone and sizes."""
    rows = expand(preset)[1]
    keys = ["encoder", "attention.layers"] if "san" in preset else ["memory", "answers", "data.with_vqa"]
    row = [f"{key}={rows[-1][key]}" for key in keys if key in rows[-1]]
    short = ["seed=0", "trainer.max_steps=1", "hydra.sweep.dir=sweep", f"data_dir={data_dir}"]
    support.run(main, *support.merged(f"experiment={preset}", *support.TINY, *row, *short, *overrides))


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    write_all(root)
    for name in ("daquar", "cocoqa", "vqa", "visual7w"):
        dataset = build(name, root)
        images = {example.image for split in dataset.splits for example in dataset.read(split)}
        for path in map(dataset.image_path, images):
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.frombytes("L", (16, 16), random.Random(path.name).randbytes(256)).save(path)
    return root


@pytest.mark.parametrize("preset", JOBS)
def test_every_preset_takes_a_training_step(preset, data_dir, hydra_workspace):
    one_step(data_dir, preset)
    (record,) = hydra_workspace.glob("sweep/*/run.json")
    score = json.loads(record.read_bytes())["outcome"]["score"]
    has_validation = expand(preset)[1][-1]["data.train_on"] == "train"
    assert 0 <= score <= 100 if has_validation else score is None
    assert "train/loss" in (record.parent / "log" / "metrics.csv").read_text(encoding="utf-8")


def test_training_on_val_too_ends_in_the_servers_results_file(data_dir, hydra_workspace, capsys, monkeypatch):
    monkeypatch.setattr(formats, "build_plots", lambda report: [])
    one_step(data_dir, "san_table5", "data.train_on=train+val")
    assert "accuracy" not in report(hydra_workspace / "out", "sweep")[0]
    assert "no validation split" in capsys.readouterr().out

    (row,) = report(hydra_workspace / "out", "sweep", "--split", "test-dev")
    assert (row["published"], row["published_same_split"], "accuracy" in row) == ("58.7", "True", False)
    (results,) = hydra_workspace.glob("sweep/*/test-dev/vqa_OpenEnded_mscoco_test-dev2015_*_results.json")
    assert set(json.loads(results.read_bytes())[0]) == {"question_id", "answer"}
