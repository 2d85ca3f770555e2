"""Times the project's own training and evaluation loops, as `train.py` builds them."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import LambdaCallback

from benchmarks.workloads import Bench, Workload
from vqa.training.fitting import TrainingSetup, set_up
from vqa.training.trainer import make_trainer

WARM_UP = 2  # steps of each epoch


@dataclass
class Lap:
    """Consecutive steps between two readings of the clock."""

    seconds: float = 0.0
    waiting: float = 0.0  # from the end of one step to the start of the next, its batch on the device
    questions: int = 0
    machine_rate: float = 0.0  # floating-point operations a second in a large product, just afterwards


class Stopwatch(Callback):
    """Times laps of `steps` steps, after each epoch's first `skip`. Only a lap's end waits for the GPU."""

    def __init__(
        self, bench: Bench, steps: int, skip: int, machine_rate: Callable[[], float] = lambda: 0.0
    ) -> None:
        self.bench = bench
        self.steps = steps
        self.skip = skip
        self.machine_rate = machine_rate
        self.laps: list[Lap] = []

    def on_train_epoch_start(self, *_: Any) -> None:
        self._start_lap()

    def on_train_batch_start(self, *_: Any) -> None:
        self._lap.waiting += perf_counter() - self._step_ended

    def on_train_batch_end(self, trainer: Trainer, model: Any, outputs: Any, batch: Any, index: int) -> None:
        self._lap.questions += batch.slice.total
        self._step_ended = perf_counter()
        timed = index + 1 - self.skip
        if timed > 0 and (timed % self.steps == 0 or index + 1 == trainer.num_training_batches):
            self._lap.seconds = self.bench.clock() - self._lap_began
            self._lap.machine_rate = self.machine_rate()
            self.laps.append(self._lap)
        if timed <= 0 or self._lap.seconds:
            self._start_lap()

    def _start_lap(self) -> None:
        self._lap = Lap()
        self._lap_began = self._step_ended = self.bench.clock()


def rate(laps: list[Lap]) -> float:
    """Questions a second."""
    return sum(lap.questions for lap in laps) / sum(lap.seconds for lap in laps)


def train(bench: Bench, workload: Workload, watcher: Callback, *overrides: str) -> TrainingSetup:
    settings = bench.settings(workload, "trainer.limit_val_batches=0", *overrides)
    run = set_up(settings, Path(tempfile.mkdtemp(dir=bench.folder)), callbacks=[watcher])
    run.trainer.fit(run.model, run.data)
    return run


def time_training(
    bench: Bench,
    workload: Workload,
    cpu_steps: int,
    *overrides: str,
    machine_rate: Callable[[], float] = lambda: 0.0,
) -> tuple[TrainingSetup, list[Lap]]:
    """A CPU's lap is one step. A GPU's is most of an epoch, and the first epoch only warms up."""
    if bench.on_gpu and not bench.quick:
        stopwatch = Stopwatch(bench, 10**6, WARM_UP, machine_rate)
        return train(bench, workload, stopwatch, "trainer.max_epochs=4", *overrides), stopwatch.laps[1:]
    stopwatch = Stopwatch(bench, 1, WARM_UP, machine_rate)
    steps = WARM_UP + (2 if bench.quick else cpu_steps)
    return train(bench, workload, stopwatch, f"trainer.max_steps={steps}", *overrides), stopwatch.laps


def time_evaluation(bench: Bench, workload: Workload, run: TrainingSetup) -> float:
    """Questions a second over the validation split, scoring included, as after every epoch but the first."""
    readings: list[float] = []

    def read_clock(*_: Any) -> None:
        readings.append(bench.clock())

    timer = LambdaCallback(on_validation_start=read_clock, on_validation_end=read_clock)
    trainer = make_trainer(bench.settings(workload).trainer, bench.folder, [timer])
    for _ in range(2):
        trainer.validate(run.model, run.data, verbose=False)
    return len(run.data.splits["val"]) / (readings[-1] - readings[-2])
