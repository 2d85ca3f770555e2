"""Remove 30 answers from DAQUAR's training questions, train, and teach each of them with five examples."""

import argparse
import random
from collections import Counter
from pathlib import Path

import numpy as np

from experiments.reproduce import SEEDS, SWEEPS, train
from experiments.rescoring import checkpoints, publish, score_as_it_is, show, stacked, write_table
from vqa import Answerer
from vqa.datamodules import DAQUARDataModule
from vqa.reporting.sweep.intervals import mean_interval

ANSWERS = 30
SHOTS = 5
SEEN = range(10, 41)  # the answers are drawn from those that training has this often
FOLDER = SWEEPS / "teaching"
MODELS = {"recall": "model=recall", "ensemble": "experiment=best"}
HEADERS = ["Model", "Questions about", "Count", "Before", "After", "Change"]
INTRO = "On DAQUAR-ALL's test split, over seeds 0 to 2."

Lesson = tuple[Path, str, str]


def write_questions() -> tuple[list[Lesson], list[str]]:
    """The removed questions that are not lessons join the validation split, which has too few of them."""
    daquar = DAQUARDataModule().dataset
    examples = {split: daquar.read(split) for split in daquar.splits}
    chance = random.Random(0)
    counts = Counter(str(example.answer) for example in examples["train"])
    removed = chance.sample(sorted(answer for answer, count in counts.items() if count in SEEN), ANSWERS)
    lessons = [
        e for a in removed for e in chance.sample([e for e in examples["train"] if e.answer == a], SHOTS)
    ]
    examples["val"] += [e for e in examples["train"] if e.answer in removed and e not in lessons]
    examples["train"] = [e for e in examples["train"] if e.answer not in removed]
    taught = [(daquar.image_path(e.image), e.question, str(e.answer)) for e in lessons]
    return taught, write_table(FOLDER / "questions.csv", daquar, examples)


def taught_copy(checkpoint: Path, lessons: list[Lesson]) -> Path:
    path = checkpoint.with_name("taught.ckpt")
    if not path.exists():
        answerer = Answerer.load(checkpoint)
        answerer.teach_many(lessons)
        answerer.save(path)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", default="val")
    split = parser.parse_args().split
    lessons, data = write_questions()
    rows = []
    for model, choice in MODELS.items():
        # Teaching is judged on the last epoch, so the earlier ones need no validation.
        train(FOLDER, choice, *data, SEEDS, "trainer.limit_val_batches=0")
        paths = list(checkpoints(FOLDER, model=model))
        before = [score_as_it_is(path, split) for path in paths]
        after = [score_as_it_is(taught_copy(path, lessons), split) for path in paths]
        taught = np.isin(after[0].truths, [answer for _, _, answer in lessons])
        for name, chosen in (("The 30 taught answers", taught), ("All other answers", ~taught)):
            old = stacked(before)[:, chosen]
            new = stacked(after)[:, chosen]
            change = show(mean_interval(new - old, after[0].images[chosen]))
            rows.append(
                [f"`{choice}`", name, f"{chosen.sum():,}", f"{old.mean():.1f}", f"{new.mean():.1f}", change]
            )
    publish("teaching", split, "Teaching", INTRO, HEADERS, rows)


if __name__ == "__main__":
    main()
