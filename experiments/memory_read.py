"""Why MemVQA's memory does so little: what its slots hold, and how much the answers depend on the read."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from experiments.reproduce import SWEEPS
from experiments.rescoring import Rescored, checkpoints, data_for, publish, rescore, show, stacked
from vqa.batching.batch import Batch
from vqa.models import MemVQA
from vqa.reporting.sweep.intervals import mean_interval

HEADERS = ["Data", "Accuracy", "Read zeroed", "Read swapped", "Read replaced by the query"]
HEADERS += ["Cosine of read and query", "Slots in a read"]
INTRO = """`model=memvqa` on the test split, over six seeds. Each change is made after training,
and given as the change in accuracy.
A swapped read is that of the question half a batch away. Slots in a read are exp(entropy)."""


def probe(checkpoint: Path, split: str) -> tuple[Rescored, float, float]:
    model: Any = MemVQA.load_from_checkpoint(checkpoint)
    cosines = []

    def ways(batch: Batch) -> dict[str, Tensor]:
        query, read = model(batch).features.chunk(2, -1)
        cosines.append(F.cosine_similarity(query, read))
        reads = {"own": read, "zeroed": 0 * read, "swapped": read.roll(len(read) // 2, 0), "query": query}
        return {way: model.network.head(torch.cat([query, changed], -1)) for way, changed in reads.items()}

    scores = rescore(model, data_for(model, split), split, ways)
    return scores, float(torch.cat(cosines).mean()), float(model.network.memory.read_entropy.exp())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", default="val")
    split = parser.parse_args().split
    rows = []
    for table in ("daquar", "vqa_med"):
        probes = [probe(path, split) for path in checkpoints(SWEEPS / table, model="memvqa", memory="lrua")]
        runs, cosines, slots = map(list, zip(*probes, strict=True))
        own = stacked(runs, "own")
        changes = [
            mean_interval(stacked(runs, way) - own, runs[0].images) for way in ("zeroed", "swapped", "query")
        ]
        held = [f"{np.mean(cosines):.2f}", f"{np.mean(slots):.0f}"]
        rows.append([table, f"{own.mean():.1f}", *map(show, changes), *held])
    publish("memory_read", split, "What MemVQA reads", INTRO, HEADERS, rows)


if __name__ == "__main__":
    main()
