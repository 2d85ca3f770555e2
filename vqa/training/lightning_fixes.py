"""Where Lightning 2.6 does not do what a run needs. tests/training/test_lightning_fixes.py shows each."""

import logging
import multiprocessing
import re
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning_fabric.plugins import TorchCheckpointIO
from pytorch_lightning import Callback, Trainer

from vqa.checkpoint import write_checkpoint
from vqa.errors import VQAError
from vqa.migrations.checkpoints import upgrade_checkpoint
from vqa.training.stopping import Stopped

_HARMLESS = (
    "is smaller than the logging interval",
    "exists and is not empty",
    "no logger configured",
    "LeafSpec",
    "`broadcast_buffers` is deprecated",  # its successor is not in torch 2.10
    "all_gather is deprecated",
    "Total length of `list` across ranks is zero",
    "You're resuming from a checkpoint that ended before",
    "when logging on epoch level in distributed setting",
    "The `srun` command is available",
)


class SafeCheckpointIO(TorchCheckpointIO):
    """Lightning's own saves through another file system, and hides a folder that cannot be written.

    This one also upgrades what earlier releases stored.
    """

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write_checkpoint(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> Any:
        contents = torch.load(path, map_location="cpu", weights_only=True)
        if "vqa" in contents:  # spawned ranks also hand back their bare weights this way
            upgrade_checkpoint(contents)
        return contents


class Quiet(Callback):
    """Silences Lightning's advice where it does not apply, in spawned ranks too."""

    def __init__(self) -> None:
        self._silence()

    def setup(self, *_: Any, **__: Any) -> None:
        self._silence()
        if multiprocessing.parent_process():  # a spawned rank starts with no log handler
            logging.basicConfig(level=logging.INFO, format="%(message)s", stream=sys.stdout)

    def _silence(self) -> None:
        for name in ("pytorch_lightning", "lightning_fabric"):
            logging.getLogger(name).setLevel(logging.WARNING)
        for text in _HARMLESS:
            warnings.filterwarnings("ignore", f".*{text}")


def leave_signals_alone(trainer: Trainer) -> None:
    """stopping.py handles them.

    On SIGTERM Lightning exits with 0 and saves nothing, and it replaces the handler by which submitit
    outlives a preemption. Under DDP it also makes the host wait for a broadcast at every step.
    """
    trainer._signal_connector.register_signal_handlers = _do_nothing  # type: ignore[method-assign]
    trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = _do_nothing  # type: ignore[method-assign]


def _do_nothing() -> None:
    """Not a lambda, as the Trainer is pickled for spawned ranks."""


def place_between_batches(checkpoint: dict[str, Any], epoch: int, offset: int) -> None:
    """Sets Lightning's loop counters from the sampler's position.

    Its own depend on the hook that saved and on how the run stopped, and can skip or repeat an epoch.
    """
    loop = checkpoint["loops"]["fit_loop"]
    begun = epoch + (offset > 0)
    epochs = {"ready": begun, "started": begun, "processed": epoch, "completed": epoch}
    loop["epoch_progress"] = {"total": epochs, "current": dict(epochs)}
    batches = loop["epoch_loop.batch_progress"]
    batches["total"] = dict.fromkeys(batches["total"], batches["total"]["ready"])
    batches["current"] = dict.fromkeys(batches["current"], offset)
    batches["is_last_batch"] = False
    validation = loop["epoch_loop.val_loop.batch_progress"]
    validation["current"] = dict.fromkeys(validation["current"], 0)
    validation["is_last_batch"] = False
    checkpoint["epoch"] = epoch


def keep_earlier_log(folder: Path) -> None:
    """CSVLogger starts metrics.csv afresh. A resumed run keeps its earlier parts as metrics-N.csv."""
    current = folder / "log" / "metrics.csv"
    if current.exists():
        current.rename(
            current.with_name(f"metrics-{len(list(current.parent.glob('metrics-*.csv'))) + 1}.csv")
        )


@contextmanager
def endings_of_ranks() -> Iterator[None]:
    """A spawned rank's refusal arrives as the text of a traceback, and its stop as an exit status."""
    try:
        yield
    except torch.multiprocessing.ProcessRaisedException as error:
        last = str(error).rpartition("Traceback (most recent call last):")[2]
        found = re.search(
            r"^(?:vqa\.[\w.]+|OSError|PermissionError|FileNotFoundError): (.*)", last, re.M | re.S
        )
        if found is None:
            raise
        raise VQAError(found[1].strip()) from None
    except torch.multiprocessing.ProcessExitedException as error:
        for number in (signal.SIGINT, signal.SIGTERM):
            if error.exit_code in (-number, 128 + number):
                raise Stopped(number) from None
        raise
