"""Two CPU processes against one."""

import subprocess
import sys

import pytest
import torch
from lightning_fabric.plugins.environments.lightning import find_free_network_port

from tests.support import TINY, evaluate, merged, metrics, predictions, train
from tests.training.comparing import assert_same_model
from vqa import VQAError
from vqa.training.lightning_fixes import endings_of_ranks

pytestmark = pytest.mark.slow

TWO = ["trainer=ddp", "trainer.devices=2"]
TUNED = ["backbone.tune=1", "optim.backbone_lr=0.1", "backbone.views=1"]
# 72 questions in steps of 71 and 1, and 21 to score: shares are uneven, and one is empty.
RUN = [
    "model=memvqa",
    "model.dropout=0",  # each rank draws its own dropout
    "regularization.region_dropout=0",
    "regularization.channel_dropout=0",
    "batch_size=71",
    "trainer.max_epochs=3",
    "optim.name=sgd",
    "optim.lr=0.5",
]


def assert_same_answers(run, other):
    assert metrics(run) == metrics(other)
    assert [row["answer"] for row in predictions(run)] == [row["answer"] for row in predictions(other)]


def test_weights_memory_and_scores_equal_one_process(shapes, tmp_path):
    options = [*shapes, *RUN, *TUNED, "optim.noise=1e-6"]
    one = train(tmp_path / "one", *options)
    two = train(tmp_path / "two", *options, *TWO)
    assert torch.load(two / "checkpoints" / "last.ckpt")["global_step"] == 6
    assert_same_model(one, two, "last", tolerance=1e-5)
    assert_same_answers(one, two)

    test = [f"checkpoint={one}/checkpoints/best.ckpt", "split=test", "batch_size=5"]
    assert_same_answers(evaluate(tmp_path / "alone", *test), evaluate(tmp_path / "shared", *test, *TWO))


def test_ranks_started_by_torchrun_build_one_exemplar_store(shapes, tmp_path, pytestconfig):
    options = [*shapes, *RUN, "memory=exemplar"]
    one = train(tmp_path / "one", *options)
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
    ]
    command = [
        *launcher,
        f"--master-port={find_free_network_port()}",
        str(pytestconfig.rootpath / "train.py"),
    ]
    overrides = merged(*TINY, *options, *TWO, f"hydra.run.dir={tmp_path / 'two'}")
    subprocess.run([*command, *overrides], check=True, timeout=300)
    assert_same_model(one, tmp_path / "two", "best", tolerance=5e-3)  # keys are float16
    assert_same_answers(one, tmp_path / "two")


def test_a_ranks_refusal_arrives_without_a_traceback():
    with pytest.raises(VQAError, match=r"^Lower optim\.lr\.$"), endings_of_ranks():
        torch.multiprocessing.spawn(refuse)


def refuse(rank):
    raise VQAError("Lower optim.lr.")
