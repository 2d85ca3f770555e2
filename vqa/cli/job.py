"""Everything around one training run: its folder, its record, its GPU and its W&B run."""

import getpass
import logging
import multiprocessing
import secrets
import shlex
import sys
import tempfile
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, cast

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from vqa import cluster
from vqa.cli.output import OutputFolder
from vqa.cli.overrides import fixed_overrides
from vqa.errors import VQAError
from vqa.migrations.settings import identity
from vqa.runs import gpus, naming
from vqa.runs.data_state import changed_data
from vqa.runs.provenance import SOURCE_ROOT, provenance, source_version
from vqa.runs.record import FILE_NAME, Outcome, RunRecord, read_record
from vqa.training.stopping import stoppable

__all__ = ["Job", "Outcome", "run_job"]

log = logging.getLogger(__name__)


@dataclass
class Job:
    """What a training run is given."""

    folder: Path
    accept: Callable[[], None] = lambda: None  # to call once it is sure to run, before it changes the folder
    resume: bool = False  # continue from folder/checkpoints/last.ckpt
    gpu: int | None = None  # the CUDA device that is this job's alone
    loggers: list[Any] = field(default_factory=list)  # beside the CSV logger
    callbacks: list[Any] = field(default_factory=list)


def run_job(cfg: DictConfig, work: Callable[[Job], Outcome]) -> float | None:
    """Calls `work` unless a sweep has finished this job before, and returns the validation score."""
    in_sweep = HydraConfig.get().mode == RunMode.MULTIRUN
    if multiprocessing.get_start_method(allow_none=True) == "loky":
        # Spawned ranks cannot start with the method that joblib's workers inherit.
        multiprocessing.set_start_method("spawn", force=True)
    with OutputFolder(cfg).in_use() as output:
        try:
            with stoppable():
                return _run(cfg, work, output, in_sweep)
        except (KeyboardInterrupt, SystemExit):
            _say_how_to_resume(output, in_sweep)
            raise
        except Exception as error:
            if not in_sweep:
                raise
            message = f"The job in {output.path} failed: {_describe(error)}"
            if not isinstance(error, VQAError):
                message += f"\nIts {FILE_NAME} has the traceback."
            log.error(message)
    # Hydra keeps this until the other jobs have finished, and may send it to another process. So it is
    # raised here, with no link to the first exception, whose frames hold the model and the grids.
    raise VQAError(f"{message}\nRunning the sweep again does only what is unfinished.")


def _run(
    cfg: DictConfig, work: Callable[[Job], Outcome], output: OutputFolder, in_sweep: bool
) -> float | None:
    folder = output.path
    config = _plain(cfg, resolve=True)
    earlier = read_record(folder) if in_sweep or cluster.is_requeued() else None
    if earlier and identity(earlier.config) != identity(config):
        raise VQAError(f"{folder} holds a run with other settings. Move it away, or choose another folder.")
    changed = None
    if earlier and earlier.outcome:
        changed = changed_data(config, earlier.outcome)
        if not changed:
            log.info("Finished earlier%s: %s", _other_code(earlier), folder)
            return earlier.outcome.score
        log.warning("The %s have changed since %s finished, so it is trained again.", changed, folder)

    has_checkpoint = (folder / "checkpoints" / "last.ckpt").is_file()
    job = Job(folder, resume=earlier is not None and not changed and has_checkpoint)
    if not cluster.is_first_rank():
        return work(job).score

    record = _new_record(config, continued=earlier if job.resume else _resumed_record(config, folder))

    def accept() -> None:
        if changed and not output.is_accepted:
            _set_results_aside(folder)
        output.accept()
        record.write(folder)

    job.accept = accept
    if not (folder / FILE_NAME).exists() and not has_checkpoint:
        accept()  # there is nothing to lose, and a sweep's report should list a job that was refused
    try:
        with ExitStack() as stack:
            if in_sweep and _needs_one_gpu(config["trainer"]) and (devices := gpus.visible_gpus()):
                lock_dir = Path(tempfile.gettempdir()) / f"vqa-gpus-{getpass.getuser()}"
                job.gpu = stack.enter_context(gpus.lease_gpu(devices, lock_dir))
            run = _start_wandb(job, record, stack, in_sweep) if config["logger"]["name"] == "wandb" else None
            if output.is_accepted:
                record.write(folder)  # with the W&B run's id, which a killed job resumes under
            outcome = work(job)
            if run is not None:
                from vqa.reporting.wandb_curve import log_risk_coverage

                log_risk_coverage(run, folder)
                best = {f"best/{name}": value for name, value in outcome.summary.items()}
                cost = {"parameters": outcome.parameters, "training_seconds": outcome.training_seconds}
                run.summary.update(best | cost)
            record.status = "finished"
            record.outcome = outcome
            accept()  # writes the record before W&B uploads, which can be slow or be interrupted
    except BaseException as error:
        if output.is_accepted and record.status != "finished":
            record.status = "failed"
            record.error = _describe(error)
            record.traceback = traceback.format_exc()
            record.write(folder)
        raise
    return outcome.score


def _new_record(config: dict[str, Any], continued: RunRecord | None) -> RunRecord:
    hydra = HydraConfig.get()
    return RunRecord(
        config=config,
        overrides=cast(list[str], OmegaConf.to_container(hydra.overrides.task)),
        choices={group: name for group, name in hydra.runtime.choices.items() if "hydra/" not in group},
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        provenance=provenance(),
        wandb_id=continued.wandb_id if continued else None,
    )


def _other_code(record: RunRecord) -> str:
    then = record.provenance.get("commit")
    now = source_version(SOURCE_ROOT)
    if then != now["commit"]:
        return f", at commit {(then or 'unknown')[:7]} (this is {(now['commit'] or 'unknown')[:7]})"
    return ", and the checkout has uncommitted changes" if now["modified"] else ""


def _set_results_aside(folder: Path) -> None:
    """Keeps what a job found on data that has since changed, as `earlier-N/`."""
    aside = folder / f"earlier-{len(list(folder.glob('earlier-*'))) + 1}"
    aside.mkdir()
    for name in ("checkpoints", "metrics.json", "predictions.jsonl"):
        if (folder / name).exists():
            (folder / name).rename(aside / name)


def _say_how_to_resume(output: OutputFolder, in_sweep: bool) -> None:
    if not (output.is_accepted and (output.path / "checkpoints" / "last.ckpt").is_file()):
        return
    program = ["python", sys.argv[0]] if Path(sys.argv[0]).name == "train.py" else ["vqa-train"]
    arguments = sys.argv[1:]
    if not in_sweep:
        sources = HydraConfig.get().runtime.config_sources
        own = [f"--config-dir={source.path}" for source in sources if source.provider == "command-line"]
        arguments = [f"resume={output.path}", *own]
    print(
        f"\nStopped. To continue from the last checkpoint:\n  {shlex.join(program + arguments)}",
        file=sys.stderr,
    )


def _start_wandb(job: Job, record: RunRecord, stack: ExitStack, in_sweep: bool) -> Any:
    from vqa.reporting.wandb_privacy import Disclosure
    from vqa.reporting.wandb_run import wandb_run

    settings = record.config["logger"]
    sweep = Path(HydraConfig.get().sweep.dir).resolve().name if in_sweep else None
    sent = Disclosure.of(record.config | {"choices": record.choices}, naming.telling(record.overrides), sweep)
    record.wandb_id = record.wandb_id or secrets.token_hex(6)
    run = stack.enter_context(
        wandb_run(
            job.folder,
            run_id=record.wandb_id,
            name=sent.name,
            group=sent.group,
            config=sent.config,
            private=sent.private,
            project=settings["project"],
            entity=settings["entity"],
            offline=settings["offline"],
        )
    )
    record.wandb_id = run.id

    from pytorch_lightning.loggers import WandbLogger

    from vqa.reporting.wandb_examples import ExampleTable

    # Spawned ranks attach to this run, so DDP makes no second one.
    job.loggers.append(WandbLogger(experiment=run, save_dir=job.folder))
    if sent.examples:
        job.callbacks.append(ExampleTable(sent.examples))
    return run


def _resumed_record(config: dict[str, Any], folder: Path) -> RunRecord | None:
    """The record of the run that the `resume` key continues: in this folder, or where a path leads."""
    resume = config.get("resume")
    if not resume:
        return None
    if not isinstance(resume, str):
        return read_record(folder)
    path = Path(resume).expanduser().resolve()
    return read_record(path if path.is_dir() else path.parent.parent)


def _needs_one_gpu(trainer: dict[str, Any]) -> bool:
    on_gpu = trainer.get("accelerator", "auto") in ("auto", "gpu", "cuda")
    alone = trainer.get("devices", 1) == 1
    assigned_by_slurm = cluster.slurm_job() is not None and cluster.under_submitit()
    return on_gpu and alone and not assigned_by_slurm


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
        cache[()] = naming.sweep_name(fixed_overrides(_task_overrides(_root_)))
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
