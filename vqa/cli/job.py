"""Everything around one training run: its folder, its record, its GPU and its W&B run."""

import getpass
import logging
import multiprocessing
import os
import secrets
import tempfile
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, cast

from filelock import FileLock
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from vqa.errors import VQAError
from vqa.runs import gpus, naming
from vqa.runs.provenance import data_digest, provenance
from vqa.runs.record import FILE_NAME, Outcome, RunRecord, essential, read_record

__all__ = ["Job", "Outcome", "run_job"]

log = logging.getLogger(__name__)


@dataclass
class Job:
    """What a training run is given."""

    folder: Path
    resume: bool = False  # continue from folder/checkpoints/last.ckpt
    gpu: int | None = None  # the CUDA device that is this job's alone
    loggers: list[Any] = field(default_factory=list)  # beside the CSV logger
    callbacks: list[Any] = field(default_factory=list)


def run_job(cfg: DictConfig, work: Callable[[Job], Outcome]) -> float | None:
    """Calls `work` unless a sweep has finished this job before, and returns the validation score."""
    hydra = HydraConfig.get()
    folder = Path(hydra.runtime.output_dir)
    if hydra.mode != RunMode.MULTIRUN:
        return _run(cfg, work, folder, in_sweep=False)

    if multiprocessing.get_start_method(allow_none=True) == "loky":
        # Loader workers and spawned ranks cannot start with the method that joblib's workers inherit.
        multiprocessing.set_start_method("spawn", force=True)
    try:
        with ExitStack() as stack:
            if _is_first_rank():  # a sweep that was started twice must not train one job twice at once
                stack.enter_context(FileLock(folder / ".lock"))
            return _run(cfg, work, folder, in_sweep=True)
    except Exception as error:
        # Hydra lets the other jobs finish and raises this afterwards. It crosses processes, which not
        # every exception survives.
        message = f"The job in {folder} failed: {_describe(error)}"
        if not isinstance(error, VQAError):
            message += f"\nIts {FILE_NAME} has the traceback."
        log.error(message)
        raise VQAError(f"{message}\nRunning the sweep again does only what is unfinished.") from error


def _run(cfg: DictConfig, work: Callable[[Job], Outcome], folder: Path, in_sweep: bool) -> float | None:
    hydra = HydraConfig.get()
    config = _plain(cfg, resolve=True)
    requeued = int(os.environ.get("SLURM_RESTART_COUNT", "0")) > 0
    earlier = read_record(folder) if in_sweep or requeued else None
    if earlier and essential(earlier.config) != essential(config):
        raise VQAError(f"{folder} holds a run with other settings. Move it away, or choose another folder.")
    if earlier and earlier.outcome:
        if data_digest(config) not in (None, earlier.outcome.data_digest):
            raise VQAError(
                "It finished on data that has changed since. Set a new hydra.sweep.dir to train again."
            )
        log.info("Finished earlier: %s", folder)
        return earlier.outcome.score

    job = Job(folder, resume=earlier is not None and (folder / "checkpoints" / "last.ckpt").is_file())
    if not _is_first_rank():
        return work(job).score

    continued = earlier if job.resume else _resumed_record(config.get("resume"), folder)
    record = RunRecord(
        config=config,
        overrides=cast(list[str], OmegaConf.to_container(hydra.overrides.task)),
        choices={group: name for group, name in hydra.runtime.choices.items() if "hydra/" not in group},
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        provenance=provenance(),
        wandb_id=continued.wandb_id if continued else None,
    )
    record.write(folder)
    try:
        with ExitStack() as stack:
            if in_sweep and _needs_one_gpu(config["trainer"]) and (devices := gpus.visible_gpus()):
                lock_dir = Path(tempfile.gettempdir()) / f"vqa-gpus-{getpass.getuser()}"
                job.gpu = stack.enter_context(gpus.lease_gpu(devices, lock_dir))
            run = _start_wandb(job, record, stack, in_sweep) if config["logger"]["name"] == "wandb" else None
            outcome = work(job)
            if run is not None:
                best = {f"best/{name}": value for name, value in outcome.summary.items()}
                cost = {"parameters": outcome.parameters, "training_seconds": outcome.training_seconds}
                run.summary.update(best | cost)
            record.status, record.outcome = "finished", outcome
            record.write(folder)  # before W&B uploads, which can be slow or be interrupted
    except BaseException as error:
        if record.status != "finished":
            record.status, record.error, record.traceback = "failed", _describe(error), traceback.format_exc()
            record.write(folder)
        raise
    return outcome.score


def _start_wandb(job: Job, record: RunRecord, stack: ExitStack, in_sweep: bool) -> Any:
    from vqa.reporting.wandb_run import wandb_run

    settings = record.config["logger"]
    sweep = Path(HydraConfig.get().sweep.dir).resolve().name if in_sweep else None
    record.wandb_id = record.wandb_id or secrets.token_hex(6)
    run = stack.enter_context(
        wandb_run(
            job.folder,
            run_id=record.wandb_id,
            name=" ".join(f"{key}={value}" for key, value in naming.telling(record.overrides).items())
            or "defaults",
            group=settings["group"] or sweep,
            config=record.config | {"choices": record.choices},
            project=settings["project"],
            entity=settings["entity"],
            offline=settings["offline"],
        )
    )
    record.write(job.folder)

    from pytorch_lightning.loggers import WandbLogger

    from vqa.reporting.wandb_examples import ExampleTable

    # Spawned ranks attach to this run, so DDP makes no second one.
    job.loggers.append(WandbLogger(experiment=run, save_dir=job.folder))
    if settings["examples"]:
        job.callbacks.append(ExampleTable(settings["examples"]))
    return run


def _resumed_record(resume: object, folder: Path) -> RunRecord | None:
    """The record of the run that the `resume` key continues: in this folder, or where a path leads."""
    if not resume:
        return None
    if not isinstance(resume, str):
        return read_record(folder)
    path = Path(resume).expanduser().resolve()
    return read_record(path if path.is_dir() else path.parent.parent)


def _needs_one_gpu(trainer: dict[str, Any]) -> bool:
    on_gpu = trainer.get("accelerator", "auto") in ("auto", "gpu", "cuda")
    alone = trainer.get("devices", 1) == 1
    assigned_by_slurm = "SLURM_JOB_ID" in os.environ and "submitit" in HydraConfig.get().launcher._target_
    return on_gpu and alone and not assigned_by_slurm


def _is_first_rank() -> bool:
    """Slurm and torchrun start the whole program once per rank."""
    return all(os.environ.get(key, "0") == "0" for key in ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID"))


def _describe(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt | SystemExit):
        return "interrupted"
    return str(error) if isinstance(error, VQAError) else f"{type(error).__name__}: {error}"


def _plain(cfg: DictConfig, resolve: bool) -> dict[str, Any]:
    keys = [str(key) for key in cfg if key != "hydra"]
    return cast(dict[str, Any], OmegaConf.to_container(OmegaConf.masked_copy(cfg, keys), resolve=resolve))


def _sweep_name(*, _root_: DictConfig) -> str:
    # Hydra hands the launching process's cache to each job, which no longer knows what was swept.
    cache = OmegaConf.get_cache(_root_)["sweep_name"]
    if not cache:
        overrides = OverridesParser.create().parse_overrides(_task_overrides(_root_))
        cache[()] = naming.sweep_name(
            str(item.input_line) for item in overrides if not item.is_sweep_override()
        )
    return cache[()]


def _job_name(*, _root_: DictConfig) -> str:
    # Unresolved, because a key may refer to the folder that is being named. `data_dir` usually comes from
    # the environment, and other data is another job.
    config = _plain(_root_, resolve=False) | {"data_dir": _root_.get("data_dir")}
    return naming.job_name(_task_overrides(_root_), config)


def _task_overrides(root: DictConfig) -> list[str]:
    return cast(list[str], OmegaConf.to_container(root.hydra.overrides.task, resolve=False))


OmegaConf.register_new_resolver("sweep_name", _sweep_name, replace=True)
OmegaConf.register_new_resolver("job_name", _job_name, replace=True)
