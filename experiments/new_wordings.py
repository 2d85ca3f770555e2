"""SLAKE with a fifth of its training wordings held out, as its own test split has only 62 new questions."""

import argparse
import random

from experiments.best_parts import with_and_without
from experiments.reproduce import SEEDS, SWEEPS, train
from experiments.rescoring import checkpoints, publish, score_as_it_is, show, stacked, write_table
from vqa.datamodules import SLAKEDataModule
from vqa.reporting.sweep.intervals import difference_interval
from vqa.text import tokenize

FOLDER = SWEEPS / "new_wordings"
HEADERS = ["Model", "Questions", "Accuracy", "Less `recall`'s"]
INTRO = """A fifth of SLAKE's training wordings are left out, with all their questions. The scores are those
of the test questions whose wording is then new, over seeds 0 to 2."""


def wording(question: str) -> str:
    return " ".join(tokenize(question))


def write_questions() -> list[str]:
    slake = SLAKEDataModule().dataset
    wordings = sorted({wording(example.question) for example in slake.read("train")})
    kept = set(random.Random(0).sample(wordings, len(wordings) * 4 // 5))
    splits = {"train": [example for example in slake.read("train") if wording(example.question) in kept]}
    for split in ("val", "test"):
        splits[split] = [example for example in slake.read(split) if wording(example.question) not in kept]
    return write_table(FOLDER / "questions.csv", slake, splits)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", default="val")
    split = parser.parse_args().split
    data = write_questions()
    for choice in ("model=recall", "experiment=best"):
        train(FOLDER, choice, *data, SEEDS)

    recall = stacked([score_as_it_is(path, split) for path in checkpoints(FOLDER, model="recall")])
    best = [with_and_without(path, split) for path in checkpoints(FOLDER, model="ensemble")]
    count = f"{recall.shape[1]:,}"
    rows = [["`recall`", count, f"{recall.mean():.1f}", ""]]
    for way in best[0].scores:
        scores = stacked(best, way)
        gain = show(difference_interval(scores, recall, best[0].images))
        rows.append([f"`best`: {way.lower()}" if way else "`best`", count, f"{scores.mean():.1f}", gain])
    publish("new_wordings", split, "New wordings", INTRO, HEADERS, rows)


if __name__ == "__main__":
    main()
