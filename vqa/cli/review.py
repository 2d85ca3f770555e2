"""`vqa-review`."""

import sys
from dataclasses import dataclass
from typing import Annotated

from omegaconf import DictConfig
from pydantic import Field

from vqa.building import validated
from vqa.cli.entry import importing_torch, plain_values, run_hydra
from vqa.cli.errors import friendly_errors
from vqa.cli.output import OutputFolder
from vqa.cli.train import train_settings
from vqa.files import set_aside
from vqa.runs.folder import earlier_results


@dataclass
class Options:
    folds: Annotated[int, Field(ge=2)]
    splits: str | list[str] | None
    shown: Annotated[int, Field(ge=1)]


@friendly_errors
def main() -> None:
    run_hydra(review, sys.argv[1:], lambda arguments: ("review", arguments))


def review(cfg: DictConfig) -> None:
    options = validated(Options, plain_values(cfg))
    settings = train_settings(cfg)
    splits = [options.splits] if isinstance(options.splits, str) else options.splits or []

    with importing_torch():
        from vqa.reviewing.folds import CrossValidation
        from vqa.reviewing.review import FILES, Review

    with OutputFolder(cfg).in_use() as folder:
        found = Review(CrossValidation(settings, splits, options.folds, folder.path))
        holds_run = earlier_results(folder.path)  # a run's own .hydra/ stays
        earlier = [*FILES, "review.log", *([] if holds_run else [".hydra"])]
        set_aside(folder.path, earlier, "The earlier review")
        if not holds_run:
            folder.accept()
        found.write(folder.path, options.shown)
