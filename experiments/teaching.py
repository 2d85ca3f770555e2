"""Remove 30 answers from DAQUAR's training questions, train, and teach each of them with five examples."""

import argparse
import csv
import os
import random
from collections import Counter
from pathlib import Path

import numpy as np
import yaml
from tabulate import tabulate

from experiments.reproduce import SEEDS, SWEEPS, TABLES, train
from experiments.rescoring import checkpoints, rescore, show
from vqa import Answerer
from vqa.cli.entry import CONFIG_DIR
from vqa.data.opening import open_dataset
from vqa.models import Recall
from vqa.reporting.sweep.intervals import mean_interval

ANSWERS, SHOTS, SEEN = 30, 5, range(10, 41)  # drawn from the answers that training has this often
FOLDER = SWEEPS / "teaching"

Lesson = tuple[Path, str, str]


def write_questions(table: Path) -> tuple[list[Lesson], Path]:
    """The removed questions that are not lessons join the validation split, which has too few of them."""
    settings = yaml.safe_load((CONFIG_DIR / "data" / "daquar.yaml").read_bytes())
    daquar = open_dataset(settings, Path(os.environ.get("VQA_DATA_DIR", "data")).absolute())
    examples, chance = {split: daquar.read(split) for split in daquar.splits}, random.Random(0)
    counts = Counter(str(example.answer) for example in examples["train"])
    removed = chance.sample(sorted(answer for answer, count in counts.items() if count in SEEN), ANSWERS)
    lessons = [
        e for a in removed for e in chance.sample([e for e in examples["train"] if e.answer == a], SHOTS)
    ]
    examples["val"] += [e for e in examples["train"] if e.answer in removed and e not in lessons]
    examples["train"] = [e for e in examples["train"] if e.answer not in removed]
    table.parent.mkdir(parents=True, exist_ok=True)
    with table.open("w", newline="", encoding="utf-8") as file:
        rows = [
            (daquar.image_path(e.image).name, e.question, e.answer, s) for s in examples for e in examples[s]
        ]
        csv.writer(file).writerows([("image", "question", "answer", "split"), *rows])
    taught = [(daquar.image_path(e.image), e.question, str(e.answer)) for e in lessons]
    return taught, taught[0][0].parent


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
    lessons, pictures = write_questions(FOLDER / "questions.csv")
    data = ["data=custom", f"data.questions={FOLDER / 'questions.csv'}", f"data.images={pictures}"]
    # Teaching is judged on the last epoch, so the earlier ones need no validation.
    train(FOLDER, "model=recall", *data, SEEDS, "trainer.limit_val_batches=0")

    before: list[np.ndarray] = []
    after: list[np.ndarray] = []
    for checkpoint in checkpoints(FOLDER):
        for scores, path in ((before, checkpoint), (after, taught_copy(checkpoint, lessons))):
            right, truths, images = rescore(Recall.load_from_checkpoint(path), split, [{}])
            scores.append(right[0])
    taught = np.isin(truths, [answer for _, _, answer in lessons])
    rows = []
    for name, chosen in (("The 30 taught answers", taught), ("All other answers", ~taught)):
        old, new = np.stack(before)[:, chosen], np.stack(after)[:, chosen]
        change = show(mean_interval(new - old, images[chosen]), signed=True)
        rows.append([name, f"{chosen.sum():,}", f"{old.mean():.1f}", f"{new.mean():.1f}", change])
    table = tabulate(
        rows, ["Questions about", "Count", "Before", "After", "Change"], "github", disable_numparse=True
    )
    print(table)
    if split == "test":
        intro = f"`model=recall` on DAQUAR-ALL's test split: {len(after)} seeds, 95% intervals."
        (TABLES / "teaching.md").write_text(f"# Teaching\n\n{intro}\n\n{table}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
