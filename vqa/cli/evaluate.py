"""`vqa-evaluate`."""

from pathlib import Path

from omegaconf import DictConfig

from vqa.cli.entry import run_folder, run_hydra, settings_from
from vqa.cli.errors import friendly_errors
from vqa.training.settings import EvaluateSettings


@friendly_errors
def main() -> None:
    run_hydra(evaluate, "evaluate", _over_the_checkpoints_data)


def evaluate(cfg: DictConfig) -> None:
    settings = settings_from(cfg, EvaluateSettings)
    if settings.predictions is None:
        from vqa.training import evaluating

        evaluating.evaluate(settings, run_folder())
        return

    from vqa.data.opening import open_dataset
    from vqa.evaluation.outputs import score_file

    dataset = open_dataset(settings.data, settings.data_dir or Path("data"))
    dataset.require([settings.split], images=False, download=settings.download)
    score_file(run_folder(), dataset, settings.split, settings.predictions.expanduser())


def _over_the_checkpoints_data(arguments: list[str]) -> list[str]:
    """Without `data=NAME` the config has no `data` keys to override, so they are added."""
    keys = {argument.partition("=")[0] for argument in arguments}
    if "data.test" in keys and "split" not in keys:  # whoever names a test file wants it answered
        arguments = [*arguments, "split=test"]
    if "data" in keys:
        return arguments
    return [f"++{argument}" if argument.startswith("data.") else argument for argument in arguments]
