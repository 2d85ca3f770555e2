"""The section on `vqa-export`.

`python -m benchmarks.exporting CHECKPOINT FOLDER` compares an export of yours with its checkpoint, on the
test split of the data set that it was trained on.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import torch

import vqa
from benchmarks.figures import Figure, number, table
from benchmarks.pictures import photographs
from benchmarks.predicting import QUESTIONS, SMALL, briefly_trained
from benchmarks.processes import run_watched
from benchmarks.workloads import Bench
from vqa.answerer import Answerer
from vqa.data.opening import open_dataset
from vqa.exporting.answer import Model
from vqa.exporting.folder import export


def exporting(bench: Bench) -> Iterator[Figure]:
    checkpoint = briefly_trained(bench, *(SMALL if bench.quick else ["model=ensemble"]))
    folder = bench.folder / "exported"
    answerer = Answerer.load(checkpoint)
    export(answerer, folder)  # which leaves `answerer` in float32
    files = photographs(bench, 3 if bench.quick else 16)

    asked = [str(files[0]), QUESTIONS[0]]
    commands = [
        [str(folder / "answer.py"), *asked],
        ["-c", "from vqa.cli.ask import main; main()", str(checkpoint), *asked],
    ]
    ours, reference = (min(_seconds(bench, command) for _ in range(2)) for command in commands)
    what, detail = (
        "The export: start to first answer, against vqa-ask",
        f"{number(ours)} and {number(reference)} s",
    )
    yield Figure(what, ours / reference, "x", detail, at_most=0.25)

    models = [Model(folder, torch.get_num_threads()), answerer]
    times: list[list[float]] = [[], []]
    for file in files:  # in turns, so that both meet the same machine
        for model, taken in zip(models, times, strict=True):
            began = bench.clock()
            model.ask(file, QUESTIONS[0])  # type: ignore[attr-defined]
            taken.append(1000 * (bench.clock() - began))
    ours, reference = (median(taken[1:]) for taken in times)
    what = "The export: a warm answer about a new picture, against Answerer.ask in float32"
    yield Figure(what, ours / reference, "x", f"{number(ours)} and {number(reference)} ms", at_most=1)


def _seconds(bench: Bench, command: list[str]) -> float:
    began = bench.clock()
    run_watched(command, bench.folder / "output.txt")
    return bench.clock() - began


def agreement(checkpoint: Path, folder: Path) -> Iterator[Figure]:
    """Of the export in `folder`, with what `evaluate.py` writes."""
    with tempfile.TemporaryDirectory() as scored:
        vqa.evaluate(checkpoint, split="test", gallery=0, output_dir=scored)
        rows = [json.loads(line) for line in Path(scored, "predictions.jsonl").read_bytes().splitlines()]
    config = Answerer.load(checkpoint).config
    assert config.data and config.data_dir
    dataset = open_dataset(config.data, Path(config.data_dir), trust=False)
    model = Model(folder, torch.get_num_threads())
    same, differences = 0, []
    for row in sorted(rows, key=lambda row: row["image"]):
        found = model.ask(dataset.image_path(row["image"]), row["question"])
        same += found["answer"] == row["answer"]
        differences.append(abs(found["confidence"] - row["confidence"]))
    detail = f"{len(rows):,} test questions"
    yield Figure("The export: answers that are the checkpoint's", 100 * same / len(rows), "%", detail, 99.5)
    yield Figure("The export: largest difference in confidence", 100 * max(differences), " points", at_most=2)


if __name__ == "__main__":
    print(table([*agreement(Path(sys.argv[1]), Path(sys.argv[2]))]))
