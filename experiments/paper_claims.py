"""The differences that the two papers claim, each pooled over the runs of its table that bear on it."""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from experiments.reproduce import PLAN, SWEEPS
from experiments.rescoring import RARE, finished_runs, publish, show
from vqa.evaluation.outputs import read_rows
from vqa.reporting.sweep.intervals import difference_interval


@dataclass(frozen=True)
class Claim:
    """The mean of the runs that fit an entry of `more`, less that of those that fit one of `less`."""

    title: str
    table: str
    more: list[str]
    less: list[str]
    questions: str = "all"  # or "rare", or a type of question or answer
    factor: int = 1


SECOND_LAYER = "cocoqa_san", ["attention.layers=2"], ["attention.layers=1"]
MEMORY = "vqa_memory", ["memory=lrua"], ["memory=none"]
CLAIMS = [
    *(
        Claim("SAN: two layers less one", *SECOND_LAYER, questions)
        for questions in ("all", "color", "location", "object", "number")
    ),
    Claim("SAN: three layers less two", "cocoqa_san", ["attention.layers=3"], ["attention.layers=2"]),
    Claim(
        "SAN: the CNN less the LSTM, with one or two layers",
        "cocoqa_san",
        ["encoder=cnn attention.layers=1", "encoder=cnn attention.layers=2"],
        ["encoder=lstm attention.layers=1", "encoder=lstm attention.layers=2"],
    ),
    *(Claim("MemVQA: the memory less none", *MEMORY, questions) for questions in ("all", "rare", "other")),
    Claim(
        "MemVQA: the memory's gain with 1,000 answers less that with 100",
        "vqa_memory",
        ["memory=lrua answers=1000", "memory=none answers=100"],
        ["memory=none answers=1000", "memory=lrua answers=100"],
        factor=2,  # each side is the mean of two terms
    ),
    Claim(
        "MemVQA: without the memory, 1,000 answers less 100",
        "vqa_memory",
        ["memory=none answers=1000"],
        ["memory=none answers=100"],
    ),
]
INTRO = """From the runs of [`cocoqa_san`](cocoqa_san.md) and [`vqa_memory`](vqa_memory.md), on their splits.
A seed's score is its mean over the settings that a row does not name."""


def predictions(table: str, split: str, entries: Sequence[str]) -> list[list[list[dict[str, Any]]]]:
    """[seeds, runs, questions]"""
    is_test = split == PLAN[table].split == "test"
    by_seed = defaultdict(list)
    for folder, record in finished_runs(SWEEPS / table):
        if any(set(entry.split()) <= set(record["overrides"]) for entry in entries):
            by_seed[record["config"]["seed"]].append(read_rows(folder / "test" if is_test else folder))
    return list(by_seed.values())


def measure(claim: Claim, split: str) -> list[str]:
    sides = [predictions(claim.table, split, entries) for entries in (claim.more, claim.less)]
    rows = sides[0][0][0]
    labels = [
        ("all", "rare" if row["seen"] in RARE else None, row["question_type"], row["answer_type"])
        for row in rows
    ]
    kept = np.array([claim.questions in each for each in labels])
    more, less = (
        100 * claim.factor * np.mean([[[row["score"] for row in run] for run in seed] for seed in side], 1)
        for side in sides
    )
    images = np.array([row["image"] for row in rows])
    difference = difference_interval(more[:, kept], less[:, kept], images[kept])
    return [claim.title, claim.questions, f"{kept.sum():,}", show(difference)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", default="val")
    split = parser.parse_args().split
    headers = ["Difference", "Questions", "Count", "Points"]
    publish("paper_claims", split, "The papers' claims", INTRO, headers, [measure(c, split) for c in CLAIMS])


if __name__ == "__main__":
    main()
