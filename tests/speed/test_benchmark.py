"""The benchmark's references are what they claim to be. No test here judges a time."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils.data import default_collate
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import floor, plain, run, startup, synthetic
from benchmarks.figures import Figure, table
from benchmarks.workloads import Bench
from vqa.features.precision import has_native_bf16
from vqa.training.fitting import set_up

SMALL = replace(synthetic.VQA, train=60, val=12, words=30, answers=5)


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path, tmp_path / "no-data", quick=True, device=torch.device("cpu"))


def built(bench, shape, *overrides):
    workload = bench.made_up("small", "vqa", shape, "resnet18", 64)
    return set_up(bench.settings(workload, *overrides), bench.folder / "run")


@pytest.mark.slow
@pytest.mark.parametrize("model", [["model=san"], ["model=san", "encoder=lstm"], ["model=memvqa"]])
def test_the_plain_baseline_is_the_same_model(bench, model):
    ours = built(bench, SMALL, *model)
    questions = plain.PlainQuestions(ours, bench.folder / "plain.h5")
    rows = np.arange(5, 20)
    grids, tokens, images, _ = default_collate([questions[row] for row in rows])
    batch = ours.data.batch("train", rows, bench.device)
    assert tokens.shape[1] == SMALL.most_words > batch.questions.tokens.shape[1]
    assert len(grids) == len(rows) > len(batch.inputs["grids"].values)
    logits, _ = plain.forward(ours.model.eval().network, grids, tokens, images)
    torch.testing.assert_close(logits, ours.model(batch).logits)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["san", "memvqa"])
def test_the_floor_is_torchs_own_count_of_a_batch_without_padding(bench, model):
    ours = built(bench, replace(SMALL, mean_words=100, most_words=3), f"model={model}", "encoder=cnn")
    batch = ours.data.batch("train", np.arange(30), bench.device)
    with FlopCounterMode(display=False) as counter:
        ours.model(batch).logits.sum().backward()
    counted = (
        floor.operations_per_question(ours.model.network, regions=4, words=3, questions_per_image=3) * 30
    )
    assert 0.9 * counter.get_total_flops() < counted <= counter.get_total_flops()


def test_the_table_counts_targets_that_are_met():
    figures = [
        Figure("a", 2.5, "x", at_least=2.5),
        Figure("b", 2.4, "x", at_least=2.5),
        Figure("c", 4, "%", at_most=5),
        Figure("d", 6, "%", at_most=5),
        Figure("no target", 1, " ms"),
    ]
    assert [figure.met for figure in figures] == [True, False, True, False, None]
    assert table(figures).endswith("\n2 of 4 targets met")


@pytest.mark.slow
def test_a_quick_run_reports_and_says_that_its_data_is_made_up(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("VQA_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(synthetic, "DAQUAR", replace(synthetic.DAQUAR, train=400, val=20))
    run.main(
        [
            "--quick",
            "--only=daquar",
            "--only=extraction",
            "--only=latency",
            "--only=feeding",
            "--only=operations",
            f"--out={tmp_path / 'out.json'}",
        ]
    )
    figures = json.loads((tmp_path / "out.json").read_text(encoding="utf-8"))["figures"]
    assert len(figures) == 15 + 2 * has_native_bf16(Bench(tmp_path, tmp_path).device)
    assert all(figure["value"] > 0 for figure in figures)
    printed = capsys.readouterr().out
    assert "synthetic data of its shape" in printed
    assert printed.endswith(f"{sum(figure['met'] is True for figure in figures)} of 7 targets met\n")


@pytest.mark.slow
def test_a_second_start_is_followed_to_its_first_step(bench, monkeypatch):
    monkeypatch.setattr(startup, "CLOCK_TICK_NS", 0)
    start = startup.second_start(bench, SMALL, tries=1)
    assert 0 < start.own_seconds < start.seconds
    assert start.library_seconds > 0
    assert start.gigabytes > 0.1
