"""The ensemble on SigLIP against the question alone, with each data set cut to 1,500 training questions."""

import argparse
import random

import numpy as np

from experiments.reproduce import SEEDS, SIGLIP_ENSEMBLE, SWEEPS, train
from experiments.rescoring import checkpoints, publish, score_as_it_is, show, stacked, write_table
from vqa.data.dataset import Dataset
from vqa.data.example import Example
from vqa.datamodules import DAQUARDataModule, SLAKEDataModule, VQAMedDataModule
from vqa.reporting.sweep.intervals import difference_interval

QUESTIONS = {"train": 1_500, "val": 300}
HEADERS = ["Data", "Questions", "Count", "`blind`", "Ensemble", "Difference"]
INTRO = """Both are trained on whole pictures' questions, 1,500 of them, with 300 for validation,
and scored on the whole test split, over seeds 0 to 2. The ensemble has no fusion network."""


def cut(dataset: Dataset, split: str) -> list[Example]:
    examples = dataset.read(split)
    images = sorted({example.image for example in examples})
    random.Random(0).shuffle(images)
    order = {image: place for place, image in enumerate(images)}
    return sorted(examples, key=lambda example: order[example.image])[: QUESTIONS[split]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", default="val")
    split = parser.parse_args().split
    rows = []
    for module in (DAQUARDataModule, SLAKEDataModule, VQAMedDataModule):
        folder = SWEEPS / f"few_{module.name}"
        dataset = module().dataset
        data = write_table(
            folder / "questions.csv", dataset, {name: cut(dataset, name) for name in QUESTIONS}
        )
        for choice in ("model=blind", SIGLIP_ENSEMBLE):
            train(folder, *choice.split(), *data, SEEDS)
        blind, best = (
            [score_as_it_is(path, split, module()) for path in checkpoints(folder, model=model)]
            for model in ("blind", "ensemble")
        )
        is_yes_no = np.isin(np.char.lower(best[0].truths), ["yes", "no"])
        for name, chosen in (("All", np.ones_like(is_yes_no)), ("Yes or no", is_yes_no)):
            if chosen.any():
                theirs = stacked(blind)[:, chosen]
                ours = stacked(best)[:, chosen]
                gain = show(difference_interval(ours, theirs, best[0].images[chosen]))
                rows.append(
                    [
                        module.name,
                        name,
                        f"{chosen.sum():,}",
                        f"{theirs.mean():.1f}",
                        f"{ours.mean():.1f}",
                        gain,
                    ]
                )
    publish("few_questions", split, "1,500 training questions", INTRO, HEADERS, rows)


if __name__ == "__main__":
    main()
