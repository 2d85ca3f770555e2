"""`vqa-evaluate`."""

import sys
from pathlib import Path

from omegaconf import DictConfig

from vqa.building import validated
from vqa.cli.entry import importing_torch, plain_values, run_hydra
from vqa.cli.errors import friendly_errors
from vqa.cli.output import OutputFolder
from vqa.training.settings import EvaluateSettings
from vqa.training.stopping import stoppable


@friendly_errors
def main() -> None:
    run(sys.argv[1:])


def run(arguments: list[str]) -> Path | None:
    return run_hydra(evaluate, "evaluate", arguments, _over_the_checkpoints_data)


def evaluate(cfg: DictConfig) -> None:
    settings = validated(EvaluateSettings, plain_values(cfg))
    with OutputFolder(cfg).in_use() as folder, stoppable():
        if settings.predictions is None:
            with importing_torch():
                from vqa.training import evaluating

            evaluating.evaluate(settings, folder.path)
        else:
            _score_predictions(settings, settings.predictions.expanduser(), folder.path)
        folder.accept()


def _score_predictions(settings: EvaluateSettings, path: Path, folder: Path) -> None:
    from vqa.data.opening import open_dataset
    from vqa.evaluation.outputs import score_file

    dataset = open_dataset(settings.data, settings.data_dir or Path("data"), cache_dir=settings.cache_dir)
    dataset.require([settings.split], images=False, download=settings.download)
    score_file(folder, dataset, settings.split, path, settings.prediction_column)


def _over_the_checkpoints_data(arguments: list[str]) -> list[str]:
    """Without `data=NAME` the config has no `data` keys to override, so they are added."""
    keys = {argument.partition("=")[0] for argument in arguments}
    if "data.test" in keys and "split" not in keys:  # whoever names a test file wants it answered
        arguments = [*arguments, "split=test"]
    if "data" in keys:
        return arguments
    return [f"++{argument}" if argument.startswith("data.") else argument for argument in arguments]
