"""Launches that would train wrongly, or fail obscurely, are refused with the line to type."""

import pytest
import torch

from vqa import VQAError, cluster
from vqa.training.hardware import check_gpus, check_ranks

TORCHRUN = {"TORCHELASTIC_RUN_ID": "a", "WORLD_SIZE": "4", "LOCAL_WORLD_SIZE": "2"}
SRUN = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_STEP_NUM_NODES": "1"}
LAID_OUT = SRUN | {"SLURM_NTASKS_PER_NODE": "4"}


@pytest.fixture
def launched(monkeypatch):
    def launched(environment, gpus, devices=1, num_nodes=1):
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        check_ranks({"accelerator": "auto", "devices": devices, "num_nodes": num_nodes}, environment)

    return launched


@pytest.mark.parametrize(
    ("environment", "gpus", "devices", "advice"),
    [
        (TORCHRUN, 2, 1, "trainer=ddp trainer.devices=2 trainer.num_nodes=2"),
        (TORCHRUN, 2, "auto", "trainer.num_nodes=2"),
        (SRUN, 0, 4, "srun --nodes=1 --ntasks-per-node=4 COMMAND trainer=ddp trainer.devices=4"),
        (LAID_OUT, 1, "auto", "srun --nodes=1 --ntasks-per-node=4 --gpus-per-node=4 COMMAND"),
        (LAID_OUT, 4, 1, "trainer=ddp trainer.devices=4"),
    ],
)
def test_ranks_that_would_train_alone_are_refused(launched, environment, gpus, devices, advice):
    with pytest.raises(VQAError, match=advice):
        launched(environment, gpus, devices)


@pytest.mark.parametrize(("environment", "gpus", "nodes"), [(TORCHRUN, 2, 2), (LAID_OUT, 4, 1)])
def test_the_advised_lines_are_accepted(launched, environment, gpus, nodes):
    for devices in (gpus, "auto"):
        launched(environment, gpus, devices, nodes)
    assert cluster.launch().ranks_per_node == gpus


def test_a_card_that_this_torch_cannot_use_gets_the_build_to_install(monkeypatch):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", no_kernel)
    with pytest.raises(VQAError, match=r"(?s)no kernel image.*whl/cu126"):
        check_gpus("auto")
    check_gpus("cpu")


def test_torchruns_ranks_share_the_jobs_cores(monkeypatch):
    monkeypatch.setattr(cluster, "usable_cores", lambda: 16)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # as torchrun sets it
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert cluster.cores_per_rank() == 4
