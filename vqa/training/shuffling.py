"""Does the model look? Each question is scored against its own picture and against another."""

import json
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vqa.errors import VQAError
from vqa.evaluation.outputs import read_rows, write_metrics
from vqa.evaluation.reliability import Rows, by_type
from vqa.evaluation.table import format_picture_effect
from vqa.reporting.sweep.intervals import difference_interval


def other_pictures(images: Sequence[str], skipped: Collection[str]) -> dict[str, str]:
    """For each readable picture, the one that takes its place. They form a ring, so none keeps its own."""
    readable = sorted(set(images) - set(skipped))
    if len(readable) < 2:
        raise VQAError("pictures=shuffled needs a split with two pictures or more.")
    ring = [readable[place] for place in np.random.default_rng(0).permutation(len(readable))]
    return dict(zip(ring, ring[1:] + ring[:1], strict=True))


def report_picture_effect(own: Path, shuffled: Path) -> None:
    """From the folders of two evaluations. It prints the entry `pictures`, and adds it to the second."""
    pairs = zip(read_rows(own), read_rows(shuffled), strict=True)
    rows = [row | {"shuffled_score": other["score"]} for row, other in pairs if "score" in row]
    entry = _difference(rows)
    for name, groups in by_type(rows).items():
        entry[name] = {label: _difference(group) for label, group in groups.items()}
    ((split, summary),) = json.loads((shuffled / "metrics.json").read_bytes()).items()
    write_metrics(shuffled, split, summary | {"pictures": entry})
    print(f"\n{format_picture_effect(entry)}")


def _difference(rows: Rows) -> dict[str, Any]:
    own = 100 * np.array([[row["score"] for row in rows]])
    shuffled = 100 * np.array([[row["shuffled_score"] for row in rows]])
    difference = difference_interval(own, shuffled, np.array([row["image"] for row in rows]))
    return {
        "count": len(rows),
        "own": float(own.mean()),
        "shuffled": float(shuffled.mean()),
        "difference": difference.value,
        "margin": difference.margin,
        "helps": difference.excludes_zero and difference.value > 0,
    }
