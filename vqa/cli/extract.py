"""`vqa-extract`."""

import sys
from dataclasses import dataclass

from omegaconf import DictConfig

from vqa.building import validated
from vqa.cli.entry import importing_torch, plain_values, run_hydra
from vqa.cli.errors import friendly_errors
from vqa.cli.output import OutputFolder
from vqa.cli.train import train_settings
from vqa.runs.folder import earlier_results


@dataclass
class Options:
    splits: str | list[str] | None
    verify: bool
    repair: bool


@friendly_errors
def main() -> None:
    run_hydra(extract, sys.argv[1:], lambda arguments: ("extract", arguments))


def extract(cfg: DictConfig) -> None:
    options = validated(Options, plain_values(cfg))
    settings = train_settings(cfg)
    splits = [options.splits] if isinstance(options.splits, str) else options.splits or []

    with importing_torch():
        from vqa.training.extracting import fill_cache

    with OutputFolder(cfg).in_use() as folder:
        fill_cache(settings, folder.path, splits, options.verify, options.repair)
        if not earlier_results(folder.path):  # a run's own .hydra/ stays
            folder.accept()
