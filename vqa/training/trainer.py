"""Lightning's Trainer from the `trainer` keys, set up so that sweeps, DDP and saving behave."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import LightningEnvironment, SLURMEnvironment
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from vqa import cluster
from vqa.datamodules.base import BaseDataModule
from vqa.devices import device_kind
from vqa.errors import VQAError
from vqa.features.precision import has_native_bf16
from vqa.recipes import FEWEST_EPOCHS
from vqa.training.allocator import reuse_freed_memory
from vqa.training.hardware import check_gpus, check_ranks
from vqa.training.lightning_fixes import Quiet, SafeCheckpointIO, leave_signals_alone
from vqa.training.progress import FirstLines, Progress


def make_trainer(
    settings: Mapping[str, Any],
    folder: Path,
    callbacks: Sequence[Callback] = (),
    loggers: Sequence[Logger] = (),
    cpu_bf16: bool = True,
) -> Trainer:
    """`cpu_bf16` says whether `precision=auto` may choose bf16 on a CPU."""
    options = dict(settings)
    callbacks = [Quiet(), FirstLines(), *callbacks]
    _refuse_unsupported(options)
    if options["max_epochs"] == "auto":
        options["max_epochs"] = FEWEST_EPOCHS  # until the data's size is known
    options["accelerator"] = device_kind(options["accelerator"])
    check_gpus(options["accelerator"])
    check_ranks(options, os.environ)
    if options["enable_progress_bar"]:
        callbacks.append(Progress())
    options |= {
        "default_root_dir": folder,
        "enable_checkpointing": False,
        "enable_model_summary": False,
        "enable_progress_bar": False,
        "use_distributed_sampler": False,
        "inference_mode": False,  # grids that one pass keeps on the device may serve a later fit
        "strategy": "auto",
    }
    try:
        hardware = {key: options[key] for key in ("accelerator", "devices")}
        probe = Trainer(**hardware, plugins=[LightningEnvironment()], barebones=True)
        device = probe.strategy.root_device
        if options["precision"] == "auto":
            uses_bf16 = has_native_bf16(device) and (cpu_bf16 or device.type != "cpu")
            options["precision"] = "bf16-mixed" if uses_bf16 else "32-true"
        if probe.num_devices * options["num_nodes"] > 1:
            # Under `-m`, plain `ddp` would run the whole sweep again in every further rank. The memory keeps
            # its own buffers equal, so DDP need not send them each step.
            start_method: Any = "popen" if cluster.launch() else "spawn"
            options["strategy"] = DDPStrategy(start_method=start_method, broadcast_buffers=False)
        plugins = [SafeCheckpointIO(), *_environment()]
        trainer = Trainer(**options, callbacks=callbacks, logger=list(loggers) or False, plugins=plugins)
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise VQAError(f"The trainer settings do not work here: {error}") from None
    leave_signals_alone(trainer)
    if device.type == "cpu":
        reuse_freed_memory()
    return trainer


def extract_as(trainer: Trainer, data: BaseDataModule) -> None:
    """Has the frozen networks run on the trainer's devices."""
    data.accelerator = trainer.strategy.root_device.type
    data.devices = 1 if cluster.launch() else trainer.device_ids


def _refuse_unsupported(options: dict[str, Any]) -> None:
    for key in ("gradient_clip_val", "gradient_clip_algorithm"):
        if options.get(key) is not None:
            raise VQAError(f"Clip with optim.clip and optim.clip_each_tensor instead of trainer.{key}.")
    if str(options["precision"]) in ("16", "16-mixed") or "16-true" in str(options["precision"]):
        raise VQAError("trainer.precision must be auto, bf16-mixed or 32.")
    if options["strategy"] not in ("auto", "ddp", "ddp_spawn"):
        raise VQAError("trainer.strategy must be auto or ddp.")


def _environment() -> list[Any]:
    launch = cluster.launch()
    if launch is None:
        return [LightningEnvironment()]
    # A requeued job resumes from last.ckpt, so Lightning's own Slurm checkpoints are not wanted.
    return [SLURMEnvironment(auto_requeue=False)] if launch.launcher == "srun" else []
