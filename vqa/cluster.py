"""What Slurm and torchrun tell a process through its environment."""

import os
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Launch:
    """This program was started once for each rank."""

    launcher: Literal["torchrun", "srun"]
    ranks: int
    nodes: int

    @property
    def ranks_per_node(self) -> int:
        return -(-self.ranks // self.nodes)


def launch() -> Launch | None:
    if "TORCHELASTIC_RUN_ID" in os.environ:
        ranks = _number("WORLD_SIZE", 1)
        return Launch("torchrun", ranks, ranks // _number("LOCAL_WORLD_SIZE", ranks))
    if (ranks := _number("SLURM_STEP_NUM_TASKS", 1)) > 1:
        return Launch("srun", ranks, _number("SLURM_STEP_NUM_NODES", 1))
    return None


def is_first_rank() -> bool:
    return all(_number(key, 0) == 0 for key in ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID"))


def local_rank() -> int:
    return _number("LOCAL_RANK", _number("SLURM_LOCALID", 0))


def slurm_job() -> str | None:
    return os.environ.get("SLURM_JOB_ID")


def is_requeued() -> bool:
    return _number("SLURM_RESTART_COUNT", 0) > 0


def under_submitit() -> bool:
    return "SUBMITIT_EXECUTOR" in os.environ


def usable_cores() -> int:
    """The cores that this process may run on, which under Slurm or taskset are not all of the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cores_per_rank() -> int:
    """torchrun's ranks share their cores. Slurm gives each task its own."""
    return max(1, usable_cores() // _number("LOCAL_WORLD_SIZE", 1))


def _number(name: str, default: int) -> int:
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() else default
