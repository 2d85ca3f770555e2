"""Whether a run's devices and ranks can work, and what to type if not."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from pytorch_lightning import Trainer

from vqa import cluster
from vqa.errors import VQAError

BASE_BYTES = 3e9  # the libraries, and a step of the default widths on a CPU
BYTES_PER_PICTURE = 12e3  # its questions, answers and predictions, as in VQA


def check_gpus(accelerator: str) -> None:
    """torch counts a card that its build or the driver cannot use, and would fail at the first kernel."""
    if accelerator not in ("auto", "gpu", "cuda") or not torch.cuda.device_count():
        return
    try:
        with warnings.catch_warnings(action="ignore"):  # the refusal below says the same, with the remedy
            torch.ones(1, device=f"cuda:{cluster.local_rank() % torch.cuda.device_count()}").add_(1)
    except RuntimeError as error:
        reason = str(error).strip().splitlines()[0]
        if "out of memory" in reason or "busy" in reason:
            return  # another job's, which says nothing about the build
        raise VQAError(
            f"This torch, {torch.__version__} for CUDA {torch.version.cuda}, cannot use the GPU: {reason}\n"
            "A card from before Turing (V100, P100, GTX 1080 Ti) or a driver before 580 needs the CUDA 12 "
            "build:\n  pip install --force-reinstall torch torchvision "
            "--index-url https://download.pytorch.org/whl/cu126\n"
            "To do without the GPU, pass trainer.accelerator=cpu."
        ) from None


def check_ranks(options: Mapping[str, Any], environment: Mapping[str, str]) -> None:
    """Ranks that srun or torchrun started must train together: alone, all would write into one folder."""
    launch = cluster.launch()
    if launch is None:
        if options["num_nodes"] > 1:
            raise VQAError(
                "Several nodes need one process per device: start the command with srun or torchrun."
            )
        return
    per_node = launch.ranks_per_node
    keys = f"trainer=ddp trainer.devices={per_node} trainer.num_nodes={launch.nodes}"
    srun = f"srun --nodes={launch.nodes} --ntasks-per-node={per_node}"
    gpus = 0 if options["accelerator"] == "cpu" else torch.cuda.device_count()
    lacks_layout = launch.launcher == "srun" and "SLURM_NTASKS_PER_NODE" not in environment
    if launch.launcher == "srun" and (lacks_layout or 0 < gpus < per_node):
        srun += f" --gpus-per-node={per_node}" if gpus else ""
        raise VQAError(
            f"srun started {launch.ranks} tasks. To train together, each must know how many share its node, "
            f"and see all of their GPUs, which --gpus-per-task prevents. Type:\n  {srun} COMMAND {keys}"
        )
    devices = options["devices"]
    count = len(devices) if isinstance(devices, list) else devices
    if devices in ("auto", -1):
        count = max(gpus, 1)
    if (count, options["num_nodes"]) != (per_node, launch.nodes):
        raise VQAError(
            f"{launch.launcher} started {launch.ranks} processes, and the trainer's keys are for "
            f"{count} on each of {options['num_nodes']} nodes. To train together, add:\n  {keys}"
        )


def describe_needs(trainer: Trainer, pictures: int | None) -> str:
    """The device and the memory, for a data set of so many pictures that is yet to be downloaded."""
    lines = [f"Device: {describe_hardware(trainer)}."]
    if pictures:
        gigabytes = math.ceil((BASE_BYTES + pictures * BYTES_PER_PICTURE) / 1e9)
        lines.append(f"Memory needed: about {gigabytes} GB for each process.")
    if trainer.strategy.root_device.type == "cuda":
        lines.append("Grids that do not fit on the GPU will stream from cache_dir.")
    return " ".join(lines)


def describe_hardware(trainer: Trainer) -> str:
    device = trainer.strategy.root_device
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    if device.type == "cpu":
        threads = torch.get_num_threads()
        name = f"the CPU, {threads} {'thread' if threads == 1 else 'threads'}"
    ranks = f"{trainer.world_size} ranks of " if trainer.world_size > 1 else ""
    return f"{ranks}{name}; {'bf16 autocast' if 'bf16' in trainer.precision else 'float32'}"
