"""Everything around one training run: its folder, its record, its GPU and its W&B run."""

import getpass
import logging
import multiprocessing
import secrets
import shlex
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, cast

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from vqa import cluster
from vqa.cli.entry import plain_values
from vqa.cli.output import OutputFolder
from vqa.digests import digest_value
from vqa.errors import VQAError
from vqa.files import set_aside
from vqa.runs import gpus, naming
from vqa.runs.code import code_digest
from vqa.runs.data_state import changed_data
from vqa.runs.folder import earlier_results, last_checkpoint, run_folder
from vqa.runs.provenance import SOURCE_ROOT, provenance, source_version
from vqa.runs.record import FILE_NAME, INTERRUPTED, Outcome, RunRecord, read_record
from vqa.training.stopping import stoppable

__all__ = ["Job", "Outcome", "run_job"]

log = logging.getLogger(__name__)


@dataclass
class Job:
    """What a training run is given."""

    folder: Path
    resume: Path | None = None  # the last.ckpt to continue from
    # Call it with the data's digests once the run is sure to start, and before it changes the folder.
    accept: Callable[[list[str | None]], None] = lambda digests: None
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
    record = _new_record(plain_values(cfg))
    job = Job(folder, _asked_checkpoint(record.config["resume"], folder))
    on_slurm = cluster.slurm_job() or cluster.is_requeued()
    if (in_sweep or (on_slurm and not job.resume)) and (earlier := read_record(folder)):
        job.resume = None
        if _continues_unasked(earlier, record, folder, in_sweep):
            if earlier.outcome:
                log.info("Finished earlier%s: %s", _commit_note(earlier), folder)
                return earlier.outcome.score
            if version := earlier.config.get("data", {}).get("reader_version"):
                cfg.data.reader_version = record.config["data"]["reader_version"] = version
            job.resume = last_checkpoint(folder) if last_checkpoint(folder).is_file() else None
    if not cluster.is_first_rank():
        return work(job).score

    source = job.resume and run_folder(job.resume)
    if source and (earlier := read_record(source)):
        _continue_record(record, earlier, source)
    continues_here = source is not None and source.resolve() == folder.resolve()
    uses_wandb = record.config["logger"]["name"] == "wandb"
    replaced = [] if continues_here else earlier_results(folder)

    def accept(digests: list[str | None] | None) -> None:
        if not output.is_accepted:
            # W&B has already begun this job's own subfolder of wandb/.
            set_aside(folder, set(replaced) - {"wandb"} if uses_wandb else replaced, "The earlier run")
        output.accept()
        record.data_digests = digests
        record.write(folder)

    job.accept = accept
    if not replaced and not continues_here:
        accept(None)  # there is nothing to lose, and a sweep's report should list a job that was refused
    with ExitStack() as stack:
        if continues_here:
            stack.enter_context(_restored_if_fruitless(folder))
        stack.enter_context(_failure_recorded(record, output))
        if in_sweep and _needs_one_gpu(record.config["trainer"]) and (devices := gpus.visible_gpus()):
            lock_dir = Path(tempfile.gettempdir()) / f"vqa-gpus-{getpass.getuser()}"
            job.gpu = stack.enter_context(gpus.lease_gpu(devices, lock_dir))
        run = _start_wandb(job, record, stack, in_sweep) if uses_wandb else None
        if output.is_accepted:
            record.write(folder)  # with the W&B run's id, which a killed job resumes under
        record.outcome = outcome = work(job)
        record.status = "finished"
        record.write(folder)  # before W&B uploads, which can be slow or be interrupted
        if run is not None:
            from vqa.reporting.wandb_curve import log_risk_coverage

            log_risk_coverage(run, folder)
            best = {f"best/{name}": value for name, value in outcome.summary.items()}
            cost = {"parameters": outcome.parameters, "training_seconds": outcome.training_seconds}
            run.summary.update(best | cost)
    return outcome.score


def _asked_checkpoint(resume: Any, folder: Path) -> Path | None:
    """`true` continues the run in `folder` if there is one, so that a job script can always say it."""
    if not resume:
        return None
    path = folder if resume is True else Path(str(resume)).expanduser()
    if not path.is_dir():
        return path
    if (resume is True or read_record(path)) and not last_checkpoint(path).is_file():
        log.warning("%s has no checkpoint to resume from, so training starts afresh.", path)
        return None
    return last_checkpoint(path)


def _continues_unasked(earlier: RunRecord, record: RunRecord, folder: Path, in_sweep: bool) -> bool:
    """Whether the run that a sweep's or Slurm's job finds in its folder is that job's own, and up to date."""
    is_same = naming.is_same_job(earlier, record.config)
    if not (in_sweep or cluster.is_requeued() or (is_same and earlier.was_interrupted)):
        return False
    if not is_same:
        raise VQAError(f"{folder} holds a run with other settings. Move it away, or choose another folder.")
    if changed := earlier.data_digests and changed_data(earlier.config, earlier.data_digests):
        log.warning("The %s have changed since %s began, so it is trained again.", changed, folder)
        return False
    if earlier.code_digest not in (None, record.code_digest) and not cluster.is_requeued():
        log.warning("The model's code has changed since %s began, so it is trained again.", folder)
        return False
    return True


def _new_record(config: dict[str, Any]) -> RunRecord:
    hydra = HydraConfig.get()
    return RunRecord(
        config=config,
        overrides=cast(list[str], OmegaConf.to_container(hydra.overrides.task)),
        choices={group: name for group, name in hydra.runtime.choices.items() if "hydra/" not in group},
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        provenance=provenance(),
        code_digest=code_digest(config),
    )


def _continue_record(record: RunRecord, earlier: RunRecord, source: Path) -> None:
    """Gives `record` the history of the run that it continues."""
    if "sizes" in record.config and record.config["sizes"] != earlier.config["sizes"]:  # parts are resolved
        raise VQAError(naming.other_settings(source, ["sizes"]))
    # A checkpoint of format 1 or 2 has no digest of its training split, so any change of the data counts.
    digests = earlier.data_digests if earlier.code_digest is None else None
    if changed := digests and changed_data(record.config, digests):
        raise VQAError(naming.other_data(source, changed))
    overrides = {naming.key_of(override): override for override in [*earlier.overrides, *record.overrides]}
    record.overrides = list(overrides.values())
    record.choices = earlier.choices | {group: name for group, name in record.choices.items() if name}
    record.wandb_id = earlier.wandb_id
    if earlier.code_digest is None:
        record.code_digest = None
    elif earlier.code_digest != record.code_digest:
        log.warning("The model's code has changed since %s began. Reports keep this run apart.", source)
        record.code_digest = digest_value([earlier.code_digest, record.code_digest])


@contextmanager
def _failure_recorded(record: RunRecord, output: OutputFolder) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if output.is_accepted and record.status != "finished":
            record.status = "failed"
            record.error = _describe(error)
            record.traceback = traceback.format_exc()
            record.write(output.path)
        raise


@contextmanager
def _restored_if_fruitless(folder: Path) -> Iterator[None]:
    """If a finished run is resumed and fails before it saves, it keeps its record and its settings."""
    record = read_record(folder)
    paths = [folder / FILE_NAME, *folder.glob(".hydra/*.yaml")] if record and record.outcome else []
    earlier = {path: path.read_bytes() for path in paths}
    saved = {path: path.stat().st_mtime_ns for path in folder.glob("checkpoints/*.ckpt")}
    try:
        yield
    except BaseException:
        if all(path.exists() and path.stat().st_mtime_ns == time for path, time in saved.items()):
            for path, contents in earlier.items():
                if path.read_bytes() != contents:
                    path.write_bytes(contents)
        raise


def _commit_note(record: RunRecord) -> str:
    then = record.provenance.get("commit")
    now = source_version(SOURCE_ROOT)
    if then != now["commit"]:
        return f", at commit {(then or 'unknown')[:7]} (this is {(now['commit'] or 'unknown')[:7]})"
    return ", and the checkout has uncommitted changes" if now["modified"] else ""


def _say_how_to_resume(output: OutputFolder, in_sweep: bool) -> None:
    if not (output.is_accepted and last_checkpoint(output.path).is_file()):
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
    sent = Disclosure.of(
        record.config | {"choices": record.choices}, naming.significant_overrides(record.overrides), sweep
    )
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


def _needs_one_gpu(trainer: dict[str, Any]) -> bool:
    on_gpu = trainer.get("accelerator", "auto") in ("auto", "gpu", "cuda")
    alone = trainer.get("devices", 1) == 1
    assigned_by_slurm = cluster.slurm_job() is not None and cluster.under_submitit()
    return on_gpu and alone and not assigned_by_slurm


def _describe(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt | SystemExit):
        return INTERRUPTED
    return str(error) if isinstance(error, VQAError) else f"{type(error).__name__}: {error}"
