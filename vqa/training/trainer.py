"""Lightning's Trainer, set up so that sweeps, DDP and saving behave."""

import logging
import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning_fabric.plugins import TorchCheckpointIO
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import TQDMProgressBar
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import LightningEnvironment, SLURMEnvironment
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from vqa.checkpoint import write_checkpoint
from vqa.errors import VQAError

_HARMLESS = (
    "does not have many workers",
    "is smaller than the logging interval",
    "exists and is not empty",
    "no logger configured",
    "LeafSpec",
    "`broadcast_buffers` is deprecated",  # its successor is not in torch 2.9
    "all_gather is deprecated",
    "Total length of `list` across ranks is zero",
    "You're resuming from a checkpoint that ended before",
    "when logging on epoch level in distributed setting",
    "The `srun` command is available",
)


class SafeCheckpointIO(TorchCheckpointIO):
    """Lightning's own saves through another file system, and hides a folder that cannot be written."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write_checkpoint(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> Any:
        return torch.load(path, map_location="cpu", weights_only=True)


class Quiet(Callback):
    """Silences Lightning's advice where it does not apply, in spawned ranks too."""

    def __init__(self) -> None:
        self.setup()

    def setup(self, *_: Any, **__: Any) -> None:
        for name in ("pytorch_lightning", "lightning_fabric"):
            logging.getLogger(name).setLevel(logging.WARNING)
        for text in _HARMLESS:
            warnings.filterwarnings("ignore", f".*{text}")


def make_trainer(
    settings: Mapping[str, Any],
    folder: Path,
    callbacks: Sequence[Callback] = (),
    loggers: Sequence[Logger] = (),
) -> Trainer:
    quiet, options = Quiet(), dict(settings)
    for key in ("gradient_clip_val", "gradient_clip_algorithm"):
        if options.pop(key, None) is not None:
            raise VQAError(f"Clip with optim.clip and optim.clip_each_tensor instead of trainer.{key}.")
    if str(options["precision"]) in ("16", "16-mixed") or "16-true" in str(options["precision"]):
        raise VQAError("trainer.precision must be auto, bf16-mixed or 32.")
    if options["strategy"] not in ("auto", "ddp", "ddp_spawn"):
        raise VQAError("trainer.strategy must be auto or ddp.")
    if options["num_nodes"] > 1 and not launched_per_rank():
        raise VQAError("Several nodes need one process per device: start the command with srun or torchrun.")

    fixed: dict[str, Any] = {
        "default_root_dir": folder,
        "enable_checkpointing": False,
        "enable_model_summary": False,
        "use_distributed_sampler": False,
        "inference_mode": False,  # an exemplar memory is rebuilt during validation and must outlive it
    }
    try:
        hardware = {key: options[key] for key in ("accelerator", "devices")}
        probe = Trainer(**hardware, plugins=[LightningEnvironment()], barebones=True)
        if options["precision"] == "auto":
            on_cuda = probe.strategy.root_device.type == "cuda"
            has_bf16 = on_cuda and torch.cuda.is_bf16_supported(including_emulation=False)
            options["precision"] = "bf16-mixed" if has_bf16 else "32-true"
        options["strategy"] = "auto"
        if probe.num_devices * options["num_nodes"] > 1:
            # Under `-m`, plain `ddp` would run the whole sweep again in every further rank. The memory keeps
            # its own buffers equal, so DDP need not send them each step.
            start = "popen" if launched_per_rank() else "spawn"
            options["strategy"] = DDPStrategy(start_method=start, broadcast_buffers=False)  # type: ignore[arg-type]
        bar = [TQDMProgressBar(refresh_rate=10)] if options["enable_progress_bar"] else []
        return Trainer(
            **options | fixed,
            callbacks=[quiet, *callbacks, *bar],
            logger=list(loggers) or False,
            plugins=[SafeCheckpointIO(), *_environment()],
        )
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise VQAError(f"The trainer settings do not work here: {error}") from None


@contextmanager
def refusals_of_ranks() -> Iterator[None]:
    """A spawned rank's error arrives as the text of its traceback. A refusal is cut out of it."""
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


def launched_per_rank() -> bool:
    """Whether srun or torchrun started this program once for each rank."""
    return "TORCHELASTIC_RUN_ID" in os.environ or int(os.environ.get("SLURM_STEP_NUM_TASKS", "1")) > 1


def _environment() -> list[Any]:
    if not launched_per_rank():
        return [LightningEnvironment()]
    # A requeued job resumes from last.ckpt, so Lightning's own Slurm checkpoints are not wanted.
    return [] if "TORCHELASTIC_RUN_ID" in os.environ else [SLURMEnvironment(auto_requeue=False)]


def from_all_ranks(trainer: Trainer, items: list[Any]) -> list[Any]:
    """Every rank's items, on every rank."""
    if trainer.world_size == 1:
        return items
    shares: list[Any] = [None] * trainer.world_size
    torch.distributed.all_gather_object(shares, items)
    return [item for share in shares for item in share]
