"""Does `memory=balanced` get more rare answers than a penalty on frequency does at the same accuracy?

That memory plays no part in training. So it is given to classifiers that other tables have trained, and both
sides of a comparison have the same weights.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from experiments.reproduce import SWEEPS, train
from experiments.rescoring import Rescored, checkpoints, data_for, publish, rescore, show, stacked
from vqa.batching.batch import Batch
from vqa.building import settings_of
from vqa.datamodules.base import TEXT_MODEL, BaseDataModule
from vqa.features.text_model import TextModel
from vqa.models import Model
from vqa.models.balanced import BalancedMemory
from vqa.reporting.sweep.intervals import mean_interval

CLASSIFIERS = {"memvqa": "none", "recall": "exemplar"}  # each model, and the memory that its runs had
FOLDS = "vqa_med_folds"
PENALTIES = [step / 20 for step in range(21)]
HEADERS = ["Data", "Model", "Rare questions", "Weight", "Accuracy", "Rare", "Control's penalty"]
HEADERS += ["Accuracy less the control's", "Rare less the control's"]
INTRO = """`memory=balanced` on the test split, over six seeds of `memvqa` and three of `recall`.
`vqa_med_folds` is three folds of the training pictures, with one seed. The control has, of the penalties
that are at least as accurate on this very split, the best on rare answers; if none is, the most accurate."""


def with_balanced_memory(checkpoint: Path, split: str, weights: list[float]) -> Rescored:
    model: Any = Model.load_from_checkpoint(checkpoint)
    model.prior_penalty = 0.0
    model.network.memory = BalancedMemory(query_width=0)
    model.attach(model.network)
    model.config.parts["memory"] = settings_of(BalancedMemory)
    cache_dir = BaseDataModule(dataset=model.config.data).cache_dir
    model.config.text_model = model.config.text_model or TextModel(TEXT_MODEL).describe(cache_dir)
    data = data_for(model, "train", split)
    with torch.no_grad():
        model.before_scoring(data.in_order("train"))

    def ways(batch: Batch) -> dict[Any, Tensor]:
        output = model(batch)
        log_p = output.logits.log_softmax(-1)
        found: dict[Any, Tensor] = {("penalty", size): log_p - size * model.log_counts for size in PENALTIES}
        for weight in weights:
            model.network.memory.weight = weight
            found["memory", weight] = model.predict(batch, output).answers
        return found

    return rescore(model, data, split, ways)


def against_the_control(runs: list[Rescored], weight: float) -> list[str]:
    memory = stacked(runs, ("memory", weight))
    controls = {size: stacked(runs, ("penalty", size)) for size in PENALTIES}
    rare = runs[0].is_rare
    images = runs[0].images
    floor = min(memory.mean(), max(scores.mean() for scores in controls.values()))
    as_accurate = [size for size, scores in controls.items() if scores.mean() >= floor]
    size = max(as_accurate, key=lambda size: controls[size][:, rare].mean())
    gain = memory - controls[size]
    figures = [f"{rare.sum():,}", str(weight), f"{memory.mean():.1f}", f"{memory[:, rare].mean():.1f}"]
    gains = [mean_interval(gain, images), mean_interval(gain[:, rare], images[rare])]
    return [*figures, str(size), *map(show, gains)]


def pooled(folds: list[Rescored]) -> Rescored:
    """The folds' validation questions as one split."""
    return Rescored(
        {way: np.concatenate([fold.scores[way] for fold in folds]) for way in folds[0].scores},
        {way: np.concatenate([fold.answers[way] for fold in folds]) for way in folds[0].answers},
        np.concatenate([fold.truths for fold in folds]),
        np.concatenate([fold.images * len(folds) + number for number, fold in enumerate(folds)]),
        np.concatenate([fold.is_rare for fold in folds]),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", default="val")
    parser.add_argument("--weights", type=float, nargs="+", default=[BalancedMemory(query_width=0).weight])
    parser.add_argument("--tables", nargs="+", default=["daquar", "vqa_med", FOLDS])
    options = parser.parse_args()
    if FOLDS in options.tables:  # VQA-Med's test split has only 76 rare questions
        folds = ["data=vqa_med", "data.folds=3", "data.fold=0,1,2"]
        train(SWEEPS / FOLDS, "model=memvqa", "memory=none", *folds)
    rows = []
    for table in options.tables:
        has_folds = table == FOLDS
        split = "val" if has_folds else options.split
        for name, memory in CLASSIFIERS.items():
            paths = checkpoints(SWEEPS / table, model=name, memory=memory)
            if runs := [with_balanced_memory(path, split, options.weights) for path in paths]:
                runs = [pooled(runs)] if has_folds else runs
                rows += [[table, name, *against_the_control(runs, weight)] for weight in options.weights]
    publish("rare_answers", options.split, "Rare answers", INTRO, HEADERS, rows)


if __name__ == "__main__":
    main()
