"""What it costs the host to stream a batch of grids."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np

from benchmarks.figures import Figure, number
from benchmarks.workloads import Bench
from vqa.features.cache.feeding import GridFeeder
from vqa.features.cache.shards import open_shard, write_shard
from vqa.features.cache.store import Store

GRID = (196, 2048)  # ResNet's, at 448 px
BATCH_IMAGES = 34  # those of 100 questions of VQA
SHARDS = 64  # so many that a batch's images seldom share one, as at full size
SHARD_IMAGES = 4
WARM_UP = 5


def feeding(bench: Bench) -> Iterator[Figure]:
    """`GridFeeder.read` and `deliver` in one thread, against reading the same bytes from open files into
    one buffer. Both read from the system's file cache, in turns."""
    grid = np.ones((4, 8) if bench.quick else GRID, np.float16)
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory(dir=bench.folder) as cache, ExitStack() as stack:
        store = Store(Path(cache), {"architecture": "made_up"})
        keys = [str(row) for row in range(SHARDS * SHARD_IMAGES)]
        places = []  # each image's open file, and its position in it
        for start in range(0, len(keys), SHARD_IMAGES):
            part = keys[start : start + SHARD_IMAGES]
            path = write_shard(store.folder, store.made_by, part, [grid] * len(part))
            first = open_shard(path, store.made_by)[0].arrays["values"].position
            file = stack.enter_context(path.open("rb", buffering=0))
            places += [(file, first + index * grid.nbytes) for index in range(len(part))]
        feeder = GridFeeder(store.refresh().grids({key: key for key in keys}), bench.device, resident=False)
        buffer = np.empty((BATCH_IMAGES, *grid.shape), grid.dtype)

        bare = []
        ours = []
        for _ in range(WARM_UP + (5 if bench.quick else 100)):
            rows = random.choice(len(keys), BATCH_IMAGES, replace=False)
            began = bench.clock()
            for slot, row in enumerate(rows):
                file, position = places[row]
                file.seek(position)
                file.readinto(buffer[slot])
            bare.append(perf_counter() - began)

            # Other rows, since those are now in the CPU's cache.
            rows = random.choice(len(keys), BATCH_IMAGES, replace=False)
            began = perf_counter()
            feeder.deliver(feeder.read(rows))
            ours.append(perf_counter() - began)  # the host's time: a GPU may still be copying
    ours_ms = 1000 * median(ours[WARM_UP:])
    bare_ms = 1000 * median(bare[WARM_UP:])
    what = "Host time to deliver a streamed batch at VQA's shape, against the bare read"
    yield Figure(what, ours_ms / bare_ms, "x", f"{number(ours_ms)} and {number(bare_ms)} ms", at_most=1.5)
