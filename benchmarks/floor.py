"""The floor: the time that a step's unavoidable matrix products take at this machine's best rate."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from benchmarks.workloads import Bench, grid_input
from vqa.models.san import StackedAttention
from vqa.training.fitting import TrainingSetup

_PER_IMAGE = re.compile(r"attention\.(project|hops\.\d+\.image|visual\.item)\.")
_PER_WORD = re.compile(r"encoder\.|attention\.textual\.(item|score)\.")
_PER_REGION = re.compile(r"attention\.(hops\.\d+|visual)\.score\.")
_SHARED_BY_ALL_QUESTIONS = ("controller.state", "controller.cell.weight_hh")


def operations_per_question(network: Any, regions: int, words: float, questions_per_image: float) -> float:
    """Floating-point operations of training. Padding counts for nothing, and an image is projected once."""
    tables = {module.weight for module in network.modules() if isinstance(module, nn.Embedding)}
    products = 0.0  # multiply-adds. A product is made forwards, and once for each factor's gradient.
    for name, weight in network.named_parameters():
        if weight.ndim < 2 or weight in tables or name in _SHARED_BY_ALL_QUESTIONS:
            continue
        if _PER_IMAGE.match(name):
            uses = regions / questions_per_image
        else:
            uses = words if _PER_WORD.match(name) else regions if _PER_REGION.match(name) else 1
        passes = 2 if name == "attention.project.weight" else 3  # the grid needs no gradient
        products += passes * uses * weight.numel()

    attention = network.attention
    sums = len(attention.hops) if isinstance(attention, StackedAttention) else 1  # of regions, by weight
    products += 3 * sums * regions * attention.project.out_features
    if network.memory.width:
        products += 2 * 3 * network.memory.slots.numel()  # cosines, and the read
    return 2 * products


def operations_of_run(run: TrainingSetup) -> float:
    """For a question that the run trains on. Those whose answers are no class are left out."""
    split = run.data.splits["train"]
    rows = run.data.training_rows
    words = np.diff(split.tokens.offsets)[rows].mean()
    questions_per_image = len(rows) / len(np.unique(split.image[rows]))
    return operations_per_question(
        run.model.network, grid_input(run).grids.regions, float(words), questions_per_image
    )


def machine_rate(bench: Bench) -> Callable[[], float]:
    """A function that measures float32 operations a second in a large product: the best of three tries."""
    side = 256 if bench.quick else 8192 if bench.on_gpu else 2048
    a, b, out = torch.randn(3, side, side, device=bench.device)

    def seconds() -> float:
        began = bench.clock()
        torch.mm(a, b, out=out)
        return bench.clock() - began

    return lambda: 2 * side**3 / min(seconds() for _ in range(3))
