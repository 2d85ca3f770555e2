"""A run's folder: a name that no other run has, the files in it, and a lock while it is in use."""

import hashlib
import itertools
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock, Timeout

from vqa import cluster
from vqa.errors import VQAError
from vqa.files import EARLIER
from vqa.progress import waiting_for
from vqa.runs.code import code_digest
from vqa.runs.naming import is_same_job
from vqa.runs.record import FILE_NAME, RunRecord, read_record

OUTPUTS = Path("outputs")
_TIME = "%Y-%m-%d/%H-%M-%S"

# What the commands write into their folder. Anything else there is the user's, and is never moved.
SCORES = ("metrics.json", "predictions.jsonl")
_RESULTS = (*SCORES, "checkpoints/*.ckpt", "calibrated.ckpt")
_WRITTEN = (
    *SCORES,
    *("checkpoints", "log", FILE_NAME, ".hydra", "train.log", "wandb"),
    *("calibrated.ckpt", "gallery.html", "own_pictures", "evaluate.log"),
    *("results.zip", "*_lightningvqa_results.json", "visual7w_*_results.json"),
)


def last_checkpoint(folder: Path) -> Path:
    return folder / "checkpoints" / "last.ckpt"


def run_folder(path: Path) -> Path:
    """The folder of the run that `path` names: itself, or the one whose checkpoint it is."""
    return path.absolute().parent.parent if path.is_file() else path


def holds_run(folder: Path) -> bool:
    """Also one of a plain Lightning Trainer, which names its checkpoints after their epoch."""
    return (folder / FILE_NAME).exists() or any(folder.glob("checkpoints/*.ckpt"))


def earlier_results(folder: Path) -> list[str]:
    """The entries that an earlier run or evaluation left in `folder`. Empty if it left no model or score."""
    if not any(any(folder.glob(pattern)) for pattern in _RESULTS):
        return []
    written = [path.name for pattern in _WRITTEN for path in folder.glob(pattern)]
    return list(dict.fromkeys(written + (evaluations_in(folder) if holds_run(folder) else [])))


def evaluations_in(run: Path) -> list[str]:
    folders = [path.parent for path in run.glob("*/metrics.json")]
    return [path.name for path in folders if not (holds_run(path) or EARLIER.fullmatch(path.name))]


def jobs_like(config: Mapping[str, Any], folders: Iterable[Path]) -> Iterator[tuple[Path, RunRecord]]:
    """Those of `folders` whose run has this configuration."""
    for folder in sorted(folders):
        with suppress(VQAError):  # a damaged record fails its own job alone
            if (record := read_record(folder)) and is_same_job(record, config):
                yield folder, record


def new_run_name(config: Mapping[str, Any] | None) -> str:
    """A folder under `outputs/`: DATE/TIME, with a number after it if another run took that second."""
    launch = cluster.launch()
    if job := cluster.slurm_job():
        # A requeued job must find its folder again, so this name holds no time.
        name = f"slurm-{job}/{hashlib.sha256(repr(sys.argv).encode()).hexdigest()[:8]}"
        if config and not (OUTPUTS / name).exists() and (cut_off := _interrupted_slurm_job(config)):
            return cut_off.relative_to(OUTPUTS).as_posix()
        # In an interactive allocation the same command may be typed again, and the first run must stay.
        if launch or cluster.is_requeued() or _claim(name):
            return name
    if launch:  # torchrun's ranks on a node have their launcher in common
        launcher = psutil.Process(os.getppid())
        return f"{datetime.fromtimestamp(launcher.create_time()):{_TIME}}-{launcher.pid}"
    now = f"{datetime.now():{_TIME}}"
    names = itertools.chain([now], (f"{now}-{number}" for number in itertools.count(2)))
    return next(filter(_claim, names))


def _interrupted_slurm_job(config: Mapping[str, Any]) -> Path | None:
    """A job that reached its time limit is submitted again under another id, and goes on in its folder."""
    for folder, record in jobs_like(config, OUTPUTS.glob("slurm-*/*/")):
        if record.was_interrupted and record.code_digest in (None, code_digest(config)):
            return folder
    return None


def _claim(name: str) -> bool:
    (OUTPUTS / name).parent.mkdir(parents=True, exist_ok=True)
    try:
        (OUTPUTS / name).mkdir()
    except FileExistsError:
        return False
    return True


@contextmanager
def locked(folder: Path, wait: bool) -> Iterator[None]:
    """Keeps other runs out of the folder. The lock ends with its process, however that ends."""
    path = folder / ".lock"
    lock = FileLock(path)
    try:
        held = waiting_for(lock, f"run in {folder}") if wait else lock.acquire(blocking=False)
    except Timeout:
        raise VQAError(
            f"Another run is using {folder}. Wait for it to end, or choose another hydra.run.dir."
        ) from None
    with held:
        try:
            yield
        finally:
            # Removed while it is held: filelock makes a waiting process open the file anew.
            with suppress(OSError):
                path.unlink()
