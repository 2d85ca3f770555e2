"""Gives each job on a machine a GPU of its own.

Joblib assigns no devices, and a job's number says nothing about which GPU is free once jobs differ in
length. A lease is a file lock, so the system ends it even when its holder is killed.
"""

import gc
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock, Timeout

POLL_SECONDS = 0.2

log = logging.getLogger(__name__)


def visible_gpus() -> list[str]:
    """The UUIDs of this process's CUDA devices, by index. Under Slurm every job calls its own GPU 0."""
    import torch

    return [str(torch.cuda.get_device_properties(index).uuid) for index in range(torch.cuda.device_count())]


@contextmanager
def lease_gpu(gpus: Sequence[str], lock_dir: Path) -> Iterator[int]:
    """Waits until one of `gpus` is free, and holds it. Yields its position in the list."""
    lock_dir.mkdir(parents=True, exist_ok=True)
    locks = [FileLock(lock_dir / f"{quote(name, safe='')}.lock") for name in gpus]
    index = _take_first_free(locks)
    if index is None:
        log.info("Every GPU has a job; waiting for one to end.")
    while index is None:
        time.sleep(POLL_SECONDS)
        index = _take_first_free(locks)
    try:
        yield index
    finally:
        _return_cached_memory()
        locks[index].release()


def _take_first_free(locks: Sequence[FileLock]) -> int | None:
    for index, lock in enumerate(locks):
        try:
            lock.acquire(blocking=False)
        except Timeout:
            continue
        return index
    return None


def _return_cached_memory() -> None:
    """Workers outlive their jobs, and would keep memory on a GPU that is now another job's."""
    import torch

    if torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()
