"""The section on scale: a second start of `train.py` on a data set of VQA v2's size."""

import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks import synthetic
from benchmarks.figures import Figure, number
from benchmarks.synthetic import Shape, Synthetic
from benchmarks.workloads import Bench
from vqa.cli.overrides import quote
from vqa.features.cache.digests import CLOCK_TICK_NS
from vqa.training.fitting import set_up

LINEAR = 12  # ten times the data, and a fifth more for noise


@dataclass
class Start:
    first_seconds: float  # of parsing and digesting, which only the first start does
    seconds: float
    own_seconds: float  # without starting Python and importing libraries
    gigabytes: float


def startup(bench: Bench) -> Iterator[Figure]:
    shape = synthetic.VQA2.scaled(0.005 if bench.quick else 1)
    tenth, whole = second_start(bench, shape.scaled(0.1)), second_start(bench, shape)
    size = f"{shape.train + shape.val:,} questions, {shape.images('train') + shape.images('val'):,} images"
    detail = f"the first start took {number(whole.first_seconds)} s to prepare"
    yield Figure(f"{size}: second start to first step", whole.seconds, " s", detail, at_most=15)
    yield Figure("The same: peak memory", whole.gigabytes, " GB", at_most=3)
    for what, ours, small, unit in (
        ("time after imports", whole.own_seconds, tenth.own_seconds, "s"),
        ("peak memory", whole.gigabytes, tenth.gigabytes, "GB"),
    ):
        detail = f"{number(ours)} and {number(small)} {unit}"
        yield Figure(
            f"The same: {what}, against a tenth of the size", ours / small, "x", detail, at_most=LINEAR
        )


def second_start(bench: Bench, shape: Shape) -> Start:
    workload = bench.made_up("VQA v2's size", "vqa2", shape, "resnet18", 32)
    settings, folder = bench.settings(workload), Path(tempfile.mkdtemp(dir=bench.folder))
    time.sleep(CLOCK_TICK_NS / 1e9)  # the cache does not vouch for files that were written a moment ago
    began = time.perf_counter()
    set_up(settings, folder)
    first_seconds = time.perf_counter() - began

    arguments = bench.arguments(workload, f"hydra.run.dir={quote(str(folder))}")
    command, peak = [sys.executable, "-m", "benchmarks.first_step", *arguments], 0
    with (folder / "output.txt").open("w+", encoding="utf-8") as output:
        launched = time.time()
        child = psutil.Popen(command, cwd=Path(__file__).parents[1], stdout=output, stderr=subprocess.STDOUT)
        while child.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                peak = max(peak, child.memory_info().rss)
            time.sleep(0.02)
        output.seek(0)
        text = output.read()
    Synthetic(settings.data_dir).remove_images()
    if child.returncode:
        raise RuntimeError(f"The second start failed:\n{text}")
    imported, stepped = map(float, text.split()[-2:])
    return Start(first_seconds, stepped - launched, stepped - imported, peak / 1e9)
