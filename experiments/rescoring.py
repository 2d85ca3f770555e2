"""What the studies share: finding a sweep's checkpoints, and running one over a split in several ways."""

import csv
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tabulate import tabulate
from torch import Tensor

from experiments.reproduce import TABLES
from vqa.batching.batch import Batch
from vqa.data.dataset import Dataset, scoring_of
from vqa.data.example import Example
from vqa.datamodules import BaseDataModule
from vqa.evaluation.scores import accuracies
from vqa.models import Classifier, Model
from vqa.reporting.sweep.intervals import Estimate

RARE = range(1, 21)  # times that training saw the answer


@dataclass
class Rescored:
    scores: dict[Any, np.ndarray]  # for each way of answering, every question's score in percent
    answers: dict[Any, np.ndarray]  # and the answer that it got
    truths: np.ndarray
    images: np.ndarray
    is_rare: np.ndarray


def write_table(path: Path, dataset: Dataset, splits: Mapping[str, Iterable[Example]]) -> list[str]:
    """Writes these questions as a user's own table, and returns the overrides that name it."""
    rows = [
        (dataset.image_path(example.image), example.question, example.answer, split)
        for split, examples in splits.items()
        for example in examples
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("image", "question", "answer", "split"), *rows])
    return ["data=custom", f"data.questions={path}", "data.answer_kind=text"]


def finished_runs(sweep: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Each one's folder and record."""
    for path in sorted(sweep.glob("*/run.json")):
        record = json.loads(path.read_bytes())
        if record["status"] == "finished":
            yield path.parent, record


def checkpoints(sweep: Path, **choices: str) -> Iterator[Path]:
    """The best checkpoints of a sweep's finished runs with these group choices."""
    for folder, record in finished_runs(sweep):
        if choices.items() <= record["choices"].items():
            yield folder / "checkpoints" / "best.ckpt"


def data_for(model: Model, *splits: str, data: BaseDataModule | None = None) -> BaseDataModule:
    """The model's own data set, unless another is given, ready to serve it these splits."""
    data = data or BaseDataModule(model.config.data_dir, dataset=model.config.data)
    data.open_trained(model)
    data.prepare_splits(list(dict.fromkeys(splits)))
    data.serve(model)
    return data


@torch.no_grad()
def rescore(
    model: Model, data: BaseDataModule, split: str, ways: Callable[[Batch], Mapping[Any, Tensor]]
) -> Rescored:
    """`ways` gives a batch's scores over the answer table, [Q, answers], for each way of answering."""
    examples = data.examples(split)
    chosen: dict[Any, np.ndarray] = {}
    for batch in data.in_order(split):
        for way, scores in ways(model.with_grids(batch)).items():
            chosen.setdefault(way, np.zeros(len(examples), int))[batch.slice.rows] = scores.argmax(-1)
    vocabulary = model.vocabulary
    scoring = scoring_of(data.dataset)
    answers = {way: np.array(vocabulary.answers)[ids] for way, ids in chosen.items()}
    right = {
        way: 100 * np.array(accuracies(scoring, "open_ended", texts.tolist(), examples))
        for way, texts in answers.items()
    }
    truths = [str(example.answer) for example in examples]
    counts = np.append(vocabulary.counts, 0)[vocabulary.answer_ids(truths)]
    return Rescored(right, answers, np.array(truths), data.splits[split].image, np.isin(counts, RARE))


def score_as_it_is(checkpoint: Path, split: str, data: BaseDataModule | None = None) -> Rescored:
    """Its one way of answering is called None."""
    model = Classifier.load_from_checkpoint(checkpoint)
    data = data_for(model, split, data=data)
    return rescore(model, data, split, lambda batch: {None: model.predict(batch).answers})


def stacked(seeds: list[Rescored], way: Any = None) -> np.ndarray:
    """[seeds, questions]"""
    return np.stack([seed.scores[way] for seed in seeds])


def show(estimate: Estimate) -> str:
    return f"{estimate.value:+.1f} ± {estimate.margin or 0:.1f}"


def publish(name: str, split: str, title: str, intro: str, headers: list[str], rows: list[list[str]]) -> None:
    """Prints the table. That of the test split is also a page of the manual."""
    table = tabulate(rows, headers, "github", disable_numparse=True)
    print(table)
    if split == "test":
        legend = "; ± is half of a 95% interval" if "±" in table else ""
        method = f"`python -m experiments.{name} --split test`{legend}."
        text = f"# {title}\n\n{intro}\n{method}\n\n{table}\n"
        (TABLES / f"{name}.md").write_text(text, encoding="utf-8")
