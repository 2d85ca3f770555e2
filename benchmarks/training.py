"""The sections on training and evaluation."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import mean, median

from benchmarks import floor, loop, synthetic
from benchmarks.figures import Figure, number
from benchmarks.loop import Lap, rate
from benchmarks.plain import time_plain
from benchmarks.workloads import BF16, FLOAT32, Bench, Workload
from vqa.features.precision import has_native_bf16
from vqa.training.fitting import TrainingSetup

MODELS = {"san": "SAN", "memvqa": "MemVQA"}


def daquar(bench: Bench) -> Iterator[Figure]:
    for model in MODELS:
        yield from _beside_references(bench, bench.daquar, model, steps=20, times_plain=2.5)


def vqa(bench: Bench) -> Iterator[Figure]:
    for model in MODELS:
        yield from _beside_references(
            bench, bench.vqa, model, steps=10, times_plain=2, of_floor=75, times_float32=1.6
        )


def memory(bench: Bench) -> Iterator[Figure]:
    """The runs see the same batches, so laps are compared in pairs. Their order cancels a steady drift."""
    laps: dict[str, list[Lap]] = {"lrua": [], "none": []}
    for name in ("lrua", "none", "none", "lrua"):
        laps[name] += loop.time_training(bench, bench.vqa, 6, "model=memvqa", f"memory={name}", FLOAT32)[1]
    ratio = median(a.seconds / b.seconds for a, b in zip(laps["lrua"], laps["none"], strict=True))
    what = "MemVQA, VQA's shape: time that memory=lrua adds"
    yield Figure(what, 100 * (ratio - 1), "%", _rates(rate(laps["lrua"]), rate(laps["none"])), at_most=10)


def epoch(bench: Bench) -> Iterator[Figure]:
    shape = replace(synthetic.VQA.scaled(0.002 if bench.quick else 1), val=3)
    workload = bench.made_up("VQA's size", "vqa", shape, "resnet18", 448)
    for model, title in MODELS.items():
        stopwatch = loop.Stopwatch(bench, steps=10**6, skip=0)
        loop.train(bench, workload, stopwatch, *bench.vqa.model(model), "trainer.max_epochs=1")
        (lap,) = stopwatch.laps
        what = f"{title}: an epoch of {lap.questions:,} questions, 196 x 512 grids"
        yield Figure(what, lap.seconds, " s", f"{number(rate([lap]))} questions/s", at_most=15)


def compiled(bench: Bench) -> Iterator[Figure]:
    off, on = (
        rate(loop.time_training(bench, bench.vqa, 8, *bench.vqa.model("san"), f"compile={choice}")[1])
        for choice in ("false", "true")
    )
    yield Figure("SAN, VQA's shape: compile=true against false", on / off, "x", _rates(on, off))


def _beside_references(
    bench: Bench,
    workload: Workload,
    model: str,
    steps: int,
    times_plain: float,
    of_floor: float | None = None,
    times_float32: float | None = None,
) -> Iterator[Figure]:
    """In float32 against the plain baseline and the floor, and then in bf16 against float32."""
    title = f"{MODELS[model]}, {workload.title}"
    machine_rate = floor.machine_rate(bench)

    def timed(precision: str) -> tuple[TrainingSetup, list[Lap]]:
        overrides = [*workload.model(model), precision]
        return loop.time_training(bench, workload, steps, *overrides, machine_rate=machine_rate)

    run, laps = timed(FLOAT32)
    ours = rate(laps)
    scored = loop.time_evaluation(bench, workload, run)
    plain_steps = 1 if bench.quick else 60 if bench.on_gpu else 4
    plain, plain_scored = time_plain(bench, run, bench.folder / f"{workload.title}.h5", plain_steps)
    what = f"{title}: training against plain"
    yield Figure(what, ours / plain, "x", _rates(ours, plain), at_least=times_plain)

    needed = floor.operations_of_run(run)
    best = mean(lap.machine_rate for lap in laps)
    detail = f"{_rates(ours, best / needed)}, at {number(best / 1e9)} GFLOP/s"
    what = f"{title}: training against the float32 floor"
    yield Figure(what, 100 * needed / _cost(laps), "%", detail, at_least=of_floor)

    waiting = 100 * sum(lap.waiting for lap in laps) / sum(lap.seconds for lap in laps)
    yield Figure(f"{title}: waiting for data", waiting, "%", at_most=5)
    what = f"{title}: evaluation against plain"
    yield Figure(what, scored / plain_scored, "x", _rates(scored, plain_scored))

    if has_native_bf16(bench.device):
        run.data.close()
        bf16_laps = timed(BF16)[1]
        what = f"{title}: training in bf16 against float32"
        detail = _rates(rate(bf16_laps), ours)
        yield Figure(what, _cost(laps) / _cost(bf16_laps), "x", detail, at_least=times_float32)


def _cost(laps: list[Lap]) -> float:
    """The operations that the machine could have done in the time of one question. Drift cancels in it."""
    return sum(lap.seconds * lap.machine_rate for lap in laps) / sum(lap.questions for lap in laps)


def _rates(ours: float, theirs: float) -> str:
    return f"{number(ours)} and {number(theirs)} questions/s"
