"""`vqa-train`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path

import yaml
from omegaconf import DictConfig, OmegaConf

from vqa.cli.entry import run_hydra, settings_from
from vqa.cli.errors import friendly_errors
from vqa.cli.job import Job, Outcome, run_job
from vqa.cli.overrides import quote, value_of
from vqa.errors import VQAError
from vqa.training.settings import TrainSettings


@friendly_errors
def main() -> None:
    with ExitStack() as stack:
        run_hydra(train, "config", partial(_with_resumed_run, stack))


def train(cfg: DictConfig) -> float | None:
    """Returns the validation accuracy, for Hydra's sweepers."""

    def work(job: Job) -> Outcome:
        settings = train_settings(cfg)
        settings.resume = job.resume or settings.resume

        import torch

        from vqa.training import fitting

        if job.gpu is not None:
            torch.cuda.set_device(job.gpu)
            settings.trainer["devices"] = [job.gpu]
        return fitting.train(settings, job.folder, job.loggers, job.callbacks)

    return run_job(cfg, work)


def train_settings(cfg: DictConfig) -> TrainSettings:
    settings = settings_from(cfg, TrainSettings)

    from vqa.models.recipe import Recipe

    settings.optim = asdict(settings_from(OmegaConf.create(settings.optim), Recipe))
    return settings


def _with_resumed_run(stack: ExitStack, arguments: list[str]) -> list[str]:
    """`resume=RUN` alone continues in that folder, with the overrides that the run was started with."""
    resume = value_of("resume", arguments)
    if resume in (None, "True", "False", "None") or {"-m", "--multirun"} & set(arguments):
        return arguments
    path = Path(str(resume)).expanduser()
    run = path if path.is_dir() else path.parent.parent
    stored = run / ".hydra" / "overrides.yaml"
    if not (path.exists() and stored.is_file()):
        return arguments
    stack.enter_context(_record_kept_unless_trained(run))
    given = {_key(argument) for argument in arguments}
    earlier = [
        *yaml.safe_load(stored.read_text(encoding="utf-8")),
        f"hydra.run.dir={quote(str(run))}",
        "hydra.mode=RUN",
    ]
    return [override for override in earlier if _key(override) not in given] + arguments


@contextmanager
def _record_kept_unless_trained(run: Path) -> Iterator[None]:
    """Hydra rewrites a folder's record before the job starts. A refused resume must leave it as it was."""
    record = {path: path.read_bytes() for path in [*run.glob(".hydra/*.yaml"), *run.glob("run.json")]}
    saved = {path: path.stat().st_mtime_ns for path in run.glob("checkpoints/*.ckpt")}
    try:
        yield
    except VQAError:
        if all(path.exists() and path.stat().st_mtime_ns == time for path, time in saved.items()):
            for path, contents in record.items():
                path.write_bytes(contents)
        raise


def _key(override: str) -> str:
    return override.lstrip("+~").partition("=")[0]
