"""`vqa-evaluate`."""

import logging
import sys
import tempfile
from pathlib import Path

from omegaconf import DictConfig

from vqa import cluster
from vqa.building import validated
from vqa.cli.entry import importing_torch, plain_values, run_hydra
from vqa.cli.errors import friendly_errors
from vqa.cli.output import OutputFolder
from vqa.files import set_aside
from vqa.runs.folder import earlier_results, holds_run
from vqa.training.settings import EvaluateSettings
from vqa.training.stopping import stoppable

log = logging.getLogger(__name__)


@friendly_errors
def main() -> None:
    run(sys.argv[1:])


def run(arguments: list[str]) -> Path | None:
    return run_hydra(evaluate, arguments, _over_the_checkpoints_data)


def evaluate(cfg: DictConfig) -> Path:
    settings = validated(EvaluateSettings, plain_values(cfg))
    output = OutputFolder(cfg)
    if holds_run(output.path):
        output.path /= "evaluation"
        log.info("%s holds a training run, so this evaluation goes to %s", output.path.parent, output.path)
        output.path.mkdir(exist_ok=True)
    folder = output.path
    # The file that is being scored stays where the command names it, unless a new one takes its name.
    scored = None if settings.calibrate else settings.checkpoint or settings.predictions

    def accept() -> None:
        if cluster.is_first_rank():
            kept = scored and scored.expanduser().resolve()
            earlier = [name for name in earlier_results(folder) if (folder / name).resolve() != kept]
            set_aside(folder, earlier, "The earlier evaluation")
        output.accept()

    with output.in_use(), stoppable():
        if settings.predictions is None:
            with importing_torch():
                from vqa.training import evaluating

            evaluating.evaluate(settings, folder, accept)
        else:
            # A file may be refused at any point of its scoring, so the folder changes only afterwards.
            with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
                _score_predictions(settings, settings.predictions.expanduser(), Path(scratch))
                accept()
                for path in Path(scratch).iterdir():
                    if not (folder / path.name).exists():
                        path.rename(folder / path.name)
    return folder


def _score_predictions(settings: EvaluateSettings, path: Path, folder: Path) -> None:
    from vqa.data.opening import open_dataset
    from vqa.evaluation.outputs import score_file

    data_dir = settings.data_dir or Path("data")
    dataset = open_dataset(settings.data, data_dir, True, settings.cache_dir, settings.skip_bad_images)
    dataset.require([settings.split], images=False, download=settings.download)
    score_file(folder, dataset, settings.split, path, settings.prediction_column)


def _over_the_checkpoints_data(arguments: list[str]) -> tuple[str, list[str]]:
    """Without `data=NAME` the config has no `data` keys to override, so they are added."""
    keys = {argument.partition("=")[0] for argument in arguments}
    if "data.test" in keys and "split" not in keys:  # whoever names a test file wants it answered
        arguments = [*arguments, "split=test"]
    if "data" not in keys:
        arguments = [f"++{argument}" if argument.startswith("data.") else argument for argument in arguments]
    return "evaluate", arguments
