"""The section on scale: a second start of `train.py` on a data set of VQA v2's size."""

import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks import synthetic
from benchmarks.figures import Figure, number
from benchmarks.processes import run_watched
from benchmarks.synthetic import Shape, Synthetic
from benchmarks.workloads import Bench
from vqa.cli.overrides import quote
from vqa.digests import CLOCK_TICK_NS
from vqa.training.fitting import set_up

LINEAR = 12  # ten times the data, and a fifth more for noise
LIBRARIES = "import os, time, torch, pytorch_lightning; print(time.time(), flush=True); os._exit(0)"


@dataclass
class Start:
    first_seconds: float  # of parsing and digesting, which only the first start does
    seconds: float
    own_seconds: float  # without starting Python and importing libraries
    library_seconds: float  # of a process that only imports torch and Lightning
    gigabytes: float


def startup(bench: Bench) -> Iterator[Figure]:
    shape = synthetic.VQA2.scaled(0.005 if bench.quick else 1)
    tenth = second_start(bench, shape.scaled(0.1), tries=1)
    whole = second_start(bench, shape, tries=1 if bench.quick else 2)
    size = f"{shape.train + shape.val:,} questions, {shape.images('train') + shape.images('val'):,} images"
    what = f"{size}: second start, against importing torch and Lightning"
    detail = f"{number(whole.seconds)} and {number(whole.library_seconds)} s"
    detail += f"; the first start took {number(whole.first_seconds)} s to prepare"
    yield Figure(what, whole.seconds / whole.library_seconds, "x", detail, at_most=1.5)
    yield Figure("The same: peak memory", whole.gigabytes, " GB", at_most=3)
    for what, ours, small, unit in (
        ("time after imports", whole.own_seconds, tenth.own_seconds, "s"),
        ("peak memory", whole.gigabytes, tenth.gigabytes, "GB"),
    ):
        detail = f"{number(ours)} and {number(small)} {unit}"
        yield Figure(
            f"The same: {what}, against a tenth of the size", ours / small, "x", detail, at_most=LINEAR
        )


def second_start(bench: Bench, shape: Shape, tries: int) -> Start:
    """The command and the bare imports take turns, and the fastest try of each counts."""
    workload = bench.made_up("VQA v2's size", "vqa2", shape, "resnet18", 32)
    settings = bench.settings(workload)
    folder = Path(tempfile.mkdtemp(dir=bench.folder))
    time.sleep(CLOCK_TICK_NS / 1e9)  # the cache does not vouch for files that were written a moment ago
    began = time.perf_counter()
    set_up(settings, folder)
    first_seconds = time.perf_counter() - began

    arguments = bench.arguments(workload, f"hydra.run.dir={quote(str(folder))}")
    starts = []
    library_seconds = []
    for _ in range(tries):
        (imported, stepped), peak = _run_python(["-m", "benchmarks.first_step", *arguments], folder)
        starts.append((stepped, stepped - imported, peak))
        library_seconds += _run_python(["-c", LIBRARIES], folder)[0]
    Synthetic(settings.data_dir).remove_images()
    seconds, own_seconds, peak = min(starts)
    return Start(first_seconds, seconds, own_seconds, min(library_seconds), peak / 1e9)


def _run_python(arguments: list[str], folder: Path) -> tuple[list[float], int]:
    """The times on its last line, in seconds after its launch, and its peak memory in bytes."""
    log = folder / "output.txt"
    launched = time.time()
    samples = run_watched(arguments, log)
    last_line = log.read_text(encoding="utf-8").splitlines()[-1]
    return [float(moment) - launched for moment in last_line.split()], max(memory for _, memory in samples)
