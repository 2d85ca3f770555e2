"""How much SAN's score on DAQUAR-ALL would rise if the test split chose the epoch. No result does that."""

import argparse
from pathlib import Path

import numpy as np

from experiments.reproduce import SEEDS, SWEEPS, train
from experiments.rescoring import publish
from vqa.data.daquar import Daquar
from vqa.data.example import Example
from vqa.reporting.sweep.run_scores import read_curves

FOLDER = SWEEPS / "epoch_on_test"
HEADERS = ["Seed", "Last epoch", "Best epoch", "Gain"]
INTRO = """SAN(2, CNN) of `experiment=san_table1`, with the test split scored after every epoch.
The best epoch's score is not a result."""


class ValidatedOnTest(Daquar):
    """With `train_on=train+val`, which leaves no validation split of its own."""

    @property
    def splits(self) -> tuple[str, ...]:
        return ("train", "val", "test")

    @staticmethod
    def part(split: str) -> str:
        return "train" if split == "train" else "test"

    def read(self, split: str) -> list[Example]:
        return super().read("test" if split == "val" else split)


def accuracies_by_epoch(run: Path) -> list[float]:
    (by_epoch,) = read_curves(run, ("val/accuracy",)).values()
    return list(by_epoch.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", default="val")
    if parser.parse_args().split != "test":
        print("This study needs --split test.")
        return
    data = "data._target_=experiments.epoch_on_test.ValidatedOnTest"
    train(FOLDER, "experiment=san_table1", "encoder=cnn", "attention.layers=2", data, SEEDS)
    curves = np.array([accuracies_by_epoch(path.parent) for path in sorted(FOLDER.glob("*/run.json"))])
    last = curves[:, -1]
    best = curves.max(1)
    scores = np.stack([last, best, best - last], 1)
    named = [*enumerate(scores), ("Mean", scores.mean(0))]
    rows = [[str(name), *(f"{score:.1f}" for score in row)] for name, row in named]
    publish("epoch_on_test", "test", "The epoch chosen on test", INTRO, HEADERS, rows)


if __name__ == "__main__":
    main()
