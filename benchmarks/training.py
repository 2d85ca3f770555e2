"""The sections on training and evaluation."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import median

import torch

from benchmarks import floor, loop, synthetic
from benchmarks.figures import Figure, number
from benchmarks.loop import Lap, rate
from benchmarks.plain import time_plain
from benchmarks.workloads import Bench, Workload
from vqa.training.fitting import Run

MODELS = {"san": "SAN", "memvqa": "MemVQA"}


def daquar(bench: Bench) -> Iterator[Figure]:
    for model in MODELS:
        run, laps = loop.time_training(bench, bench.daquar, 20, *bench.daquar.model(model))
        yield from _beside_references(bench, bench.daquar, run, laps, times_plain=2.5, of_floor=None)


def vqa(bench: Bench) -> Iterator[Figure]:
    for model in MODELS:
        run, laps = loop.time_training(bench, bench.vqa, 8, *bench.vqa.model(model))
        yield from _beside_references(bench, bench.vqa, run, laps, times_plain=2, of_floor=70)


def memory(bench: Bench) -> Iterator[Figure]:
    """The runs see the same batches, so laps are compared in pairs. Their order cancels a steady drift."""
    laps: dict[str, list[Lap]] = {"lrua": [], "none": []}
    for name in ("lrua", "none", "none", "lrua"):
        laps[name] += loop.time_training(bench, bench.vqa, 6, "model=memvqa", f"memory={name}")[1]
    ratio = median(a.seconds / b.seconds for a, b in zip(laps["lrua"], laps["none"], strict=True))
    what = "MemVQA, VQA's shape: time that memory=lrua adds"
    yield Figure(what, 100 * (ratio - 1), "%", _rates(rate(laps["lrua"]), rate(laps["none"])), at_most=10)


def epoch(bench: Bench) -> Iterator[Figure]:
    shape = replace(synthetic.VQA.scaled(0.002 if bench.quick else 1), val=3)
    workload = bench.made_up("VQA's size", "vqa", shape, "resnet18", 448)
    stopwatch = loop.Stopwatch(bench, steps=10**6, skip=0)
    loop.train(bench, workload, stopwatch, *bench.vqa.model("san"), "trainer.max_epochs=1")
    (lap,) = stopwatch.laps
    what = f"SAN: an epoch of {lap.questions:,} questions, 196 x 512 grids"
    yield Figure(what, lap.seconds, " s", f"{number(rate([lap]))} questions/s", at_most=20)


def compiled(bench: Bench) -> Iterator[Figure]:
    off, on = (
        rate(loop.time_training(bench, bench.vqa, 8, *bench.vqa.model("san"), f"compile={choice}")[1])
        for choice in ("false", "true")
    )
    yield Figure("SAN, VQA's shape: compile=true against false", on / off, "x", _rates(on, off))


def _beside_references(
    bench: Bench, workload: Workload, run: Run, laps: list[Lap], times_plain: float, of_floor: float | None
) -> Iterator[Figure]:
    title = f"{MODELS[run.model.blueprint.parts['model']['name']]}, {workload.title}"
    ours, scored = rate(laps), loop.time_evaluation(bench, workload, run)
    steps = 1 if bench.quick else 60 if bench.on_gpu else 4
    plain, plain_scored = time_plain(bench, run, bench.folder / f"{workload.title}.h5", steps)
    yield Figure(
        f"{title}: training against plain", ours / plain, "x", _rates(ours, plain), at_least=times_plain
    )

    assert run.data.grids is not None
    split = run.data.collators["train"].split
    words, per_image = len(split.tokens.values) / len(split), len(split) / len(split.images)
    operations = floor.operations_per_question(run.model, run.data.grids.regions, words, per_image)
    best = floor.best_rate(bench, torch.bfloat16 if "bf16" in run.trainer.precision else torch.float32)
    detail = f"{_rates(ours, best / operations)}, at {number(best / 1e9)} GFLOP/s"
    yield Figure(
        f"{title}: training against the floor", 100 * ours * operations / best, "%", detail, of_floor
    )

    waiting = 100 * sum(lap.waiting for lap in laps) / sum(lap.seconds for lap in laps)
    yield Figure(f"{title}: waiting for data", waiting, "%", at_most=5)
    yield Figure(
        f"{title}: evaluation against plain", scored / plain_scored, "x", _rates(scored, plain_scored)
    )


def _rates(ours: float, theirs: float) -> str:
    return f"{number(ours)} and {number(theirs)} questions/s"
