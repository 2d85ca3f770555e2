"""How many operations a step hands to torch. On a fast GPU, the host's time for them sets the pace."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from unittest import mock

from pytorch_lightning.callbacks import LambdaCallback
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks import loop, synthetic
from benchmarks.figures import Figure
from benchmarks.workloads import BF16, Bench
from vqa.nn.lstm import WordLSTM


class Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.operations: list[Any] = []

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.operations.append(operation)
        return operation(*args, **kwargs or {})


def operations(bench: Bench) -> Iterator[Figure]:
    step = record_step(bench, "model=memvqa")
    views = sum(operation.is_view for operation in step)
    detail = f"{len(step) - views} that compute, and {views} views"
    yield Figure("Operations in a MemVQA step", len(step), "", detail, at_most=450)


def record_step(bench: Bench, *overrides: str) -> list[Any]:
    """From the end of one step to the end of the next, as on a GPU: in bf16, with the fused LSTM."""
    recorder = Recorder()

    def on_step_end(trainer: Any, *_: Any) -> None:
        if trainer.global_step == 1:
            recorder.__enter__()
        elif trainer.global_step == 2:
            recorder.__exit__(None, None, None)

    # With so few regions a CPU projects them as a GPU does. Sizes change nothing else in the count.
    workload = bench.made_up("A few steps", "vqa", replace(synthetic.VQA, train=300, val=3), "resnet18", 32)
    with mock.patch.object(WordLSTM, "packed_states", WordLSTM.padded_states):
        watcher = LambdaCallback(on_train_batch_end=on_step_end)
        loop.train(bench, workload, watcher, BF16, "trainer.max_steps=3", *overrides)
    return recorder.operations
