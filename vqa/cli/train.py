"""`vqa-train`."""

import sys
from pathlib import Path

from omegaconf import DictConfig

from vqa.building import validated
from vqa.cli.entry import importing_torch, plain_values, run_hydra
from vqa.cli.errors import friendly_errors
from vqa.cli.job import Job, Outcome, run_job
from vqa.cli.resuming import choose_config
from vqa.training.settings import TrainSettings

_TRAINING_KEYS = ("answers", "targets", "seed", "compile", "optim", "regularization")


@friendly_errors
def main() -> None:
    run(sys.argv[1:])


def run(arguments: list[str]) -> Path | None:
    return run_hydra(train, arguments, choose_config)


def train(cfg: DictConfig) -> float | None:
    """Returns the validation accuracy, for Hydra's sweepers."""

    def work(job: Job) -> Outcome:
        settings = train_settings(cfg)

        with importing_torch():
            import torch

            from vqa.training import fitting

        if job.gpu is not None:
            torch.cuda.set_device(job.gpu)
            settings.trainer["devices"] = [job.gpu]
        return fitting.train(settings, job.folder, job.resume, job.loggers, job.callbacks, job.accept)

    return run_job(cfg, work)


def train_settings(cfg: DictConfig) -> TrainSettings:
    values = plain_values(cfg)
    return validated(TrainSettings, values | {"training": {key: values[key] for key in _TRAINING_KEYS}})
