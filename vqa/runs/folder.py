"""A run's folder: a name that no other run has, and a lock while it is in use."""

import hashlib
import itertools
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from vqa import cluster
from vqa.errors import VQAError

OUTPUTS = Path("outputs")
_TIME = "%Y-%m-%d/%H-%M-%S"


def new_run_name() -> str:
    """A folder under `outputs/`: DATE/TIME, with a number after it if another run took that second."""
    launch = cluster.launch()
    if job := cluster.slurm_job():
        # A requeued job must find its folder again, so this name holds no time.
        name = f"slurm-{job}/{hashlib.sha256(repr(sys.argv).encode()).hexdigest()[:8]}"
        # In an interactive allocation the same command may be typed again, and the first run must stay.
        if launch or cluster.is_requeued() or _claim(name):
            return name
    if launch:  # torchrun's ranks on a node have their launcher in common
        launcher = psutil.Process(os.getppid())
        return f"{datetime.fromtimestamp(launcher.create_time()):{_TIME}}-{launcher.pid}"
    now = f"{datetime.now():{_TIME}}"
    names = itertools.chain([now], (f"{now}-{number}" for number in itertools.count(2)))
    return next(filter(_claim, names))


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
    lock = FileLock(path, timeout=-1 if wait else 0)
    try:
        lock.acquire()
    except Timeout:
        raise VQAError(
            f"Another run is using {folder}. Wait for it to end, or choose another hydra.run.dir."
        ) from None
    try:
        yield
    finally:
        # Removed while it is held: filelock makes a waiting process open the file anew.
        with suppress(OSError):
            path.unlink()
        lock.release()
