"""How often an answer changes when one of SLAKE's questions is asked in other words."""

import argparse
import re
from dataclasses import replace

import numpy as np

from experiments.new_wordings import wording
from experiments.reproduce import SWEEPS
from experiments.rescoring import checkpoints, publish, score_as_it_is, show, stacked, write_table
from vqa.datamodules import CustomDataModule, SLAKEDataModule
from vqa.reporting.sweep.intervals import mean_interval

FOLDER = SWEEPS / "rewording"
# The first that fits is applied, to the question's words. None changes what is asked.
REWORDINGS = {
    r"does (?:the|this) (?:picture|image) contain (.+)": r"can you see \1 here",
    r"what is the (shape|color) of (.+)": r"what \1 is \2",
    r"where (?:is are|is|are) (.+?)(?: located)?(?: in th\w+ \w+)?": r"what is the location of \1",
    r"how many (.+?) are there(.*)": r"what is the number of \1\2",
    r"which is (?:the )?bigg(er|est)(.+)": r"which one is larg\1\2",
    r"is the (\w+) (healthy|normal)": r"does the \1 look \2",
    r"which part of the body does this image belong to": "what body part is shown",
    r"what modality is used to take this image": "which imaging method produced this",
    r"(.+) in th\w+ (?:picture|image)": r"\1 on the scan",
}
HEADERS = ["Model", "Questions", "Accuracy as asked", "Reworded", "Difference", "Answers that change"]
INTRO = """Rules in the script reword SLAKE's test questions, as in "what shape is X" for "what is the shape
of X". Only wordings that training lacks count. The models are those of `best_slake`, over seeds 0 to 2."""


def reworded(question: str) -> str | None:
    words = wording(question)
    fitting = (match.expand(new) for old, new in REWORDINGS.items() if (match := re.fullmatch(old, words)))
    return next(fitting, None)


def write_questions(split: str) -> list[CustomDataModule]:
    """Two tables with the same rows: as they were asked, and reworded."""
    slake = SLAKEDataModule().dataset
    train = slake.read("train")
    seen = {wording(example.question) for example in train}
    asked = [example for example in slake.read(split) if reworded(example.question) not in {None, *seen}]
    others = [replace(example, question=f"{reworded(example.question)}?") for example in asked]
    modules = []
    for name, examples in (("asked", asked), ("reworded", others)):
        table = FOLDER / f"{name}-{split}.csv"
        write_table(table, slake, {"train": train, split: examples})
        modules.append(CustomDataModule(questions=table, answer_kind="text"))
    return modules


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", default="val")
    split = parser.parse_args().split
    tables = write_questions(split)
    rows = []
    for name, model in (("recall", "recall"), ("best", "ensemble")):
        paths = list(checkpoints(SWEEPS / "best_slake", model=model))
        before, after = ([score_as_it_is(path, split, table) for path in paths] for table in tables)
        changed = np.mean([a.answers[None] != b.answers[None] for a, b in zip(before, after, strict=True)])
        old, new = stacked(before), stacked(after)
        difference = show(mean_interval(new - old, before[0].images))
        accuracies = [f"{scores.mean():.1f}" for scores in (old, new)]
        rows.append([f"`{name}`", f"{old.shape[1]:,}", *accuracies, difference, f"{changed:.1%}"])
    publish("rewording", split, "Rewording", INTRO, HEADERS, rows)


if __name__ == "__main__":
    main()
