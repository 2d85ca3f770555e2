"""`vqa-train`."""

import sys
from pathlib import Path

import yaml
from omegaconf import DictConfig

from vqa.building import validated
from vqa.cli.entry import importing_torch, plain_values, run_hydra
from vqa.cli.errors import friendly_errors
from vqa.cli.job import Job, Outcome, run_job
from vqa.cli.overrides import quote, value_of
from vqa.training.settings import TrainSettings

_TRAINING_KEYS = ("answers", "targets", "seed", "compile", "optim")


@friendly_errors
def main() -> None:
    run(sys.argv[1:])


def run(arguments: list[str]) -> Path | None:
    return run_hydra(train, "config", arguments, _with_resumed_run)


def train(cfg: DictConfig) -> float | None:
    """Returns the validation accuracy, for Hydra's sweepers."""

    def work(job: Job) -> Outcome:
        settings = train_settings(cfg)
        settings.resume = job.resume or settings.resume

        with importing_torch():
            import torch

            from vqa.training import fitting

        if job.gpu is not None:
            torch.cuda.set_device(job.gpu)
            settings.trainer["devices"] = [job.gpu]
        return fitting.train(settings, job.folder, job.loggers, job.callbacks, job.accept)

    return run_job(cfg, work)


def train_settings(cfg: DictConfig) -> TrainSettings:
    values = plain_values(cfg)
    return validated(TrainSettings, values | {"training": {key: values[key] for key in _TRAINING_KEYS}})


def _with_resumed_run(arguments: list[str]) -> list[str]:
    """`resume=RUN` alone continues in that folder, with the overrides that the run was started with."""
    resume = value_of("resume", arguments)
    if resume in (None, "True", "False", "None") or {"-m", "--multirun"} & set(arguments):
        return arguments
    path = Path(str(resume)).expanduser()
    folder = path if path.is_dir() else path.parent.parent
    stored = folder / ".hydra" / "overrides.yaml"
    if not (path.exists() and stored.is_file()):
        return arguments
    given = {_key(argument) for argument in arguments}
    earlier = [
        *yaml.safe_load(stored.read_text(encoding="utf-8")),
        f"hydra.run.dir={quote(str(folder))}",
        "hydra.mode=RUN",
    ]
    return [override for override in earlier if _key(override) not in given] + arguments


def _key(override: str) -> str:
    return override.lstrip("+~").partition("=")[0]
