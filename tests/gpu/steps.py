"""Watches the training steps of any command, through Lightning's hooks."""

from contextlib import contextmanager
from unittest import mock

import torch
from pytorch_lightning import Callback, Trainer
from torch import nn

# Four steps an epoch on `shapes`. timm's smallest ResNet is built in a fraction of ResNet-18's time.
GPU = ["trainer.accelerator=gpu", "trainer.precision=auto", "batch_size=18", "backbone=test_resnet"]


class StepWatch(Callback):
    """Between an epoch's first step and its last, torch raises if the host waits, loading included."""

    def __init__(self):
        self.steps_without_waiting = 0
        self.precision = None
        self.grids = None  # where the run says that they are
        self.layer_types = set()  # of what linear and convolutional layers gave
        self._losses = []
        self._hooks = []

    @property
    def losses(self):
        return [loss.item() for loss in self._losses]

    def on_train_start(self, trainer, model):
        self.precision = trainer.precision
        if grids := trainer.datamodule.inputs.get("grids"):
            self.grids = grids.status()
        assert trainer.strategy.root_device.type == "cuda"
        for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
            assert tensor.is_cuda, f"{name} is on {tensor.device}"
        for name, parameter in model.named_parameters():
            assert parameter.dtype == torch.float32, f"{name} is {parameter.dtype}"
        layers = [module for module in model.modules() if isinstance(module, nn.Linear | nn.Conv1d)]
        self._hooks = [layer.register_forward_hook(self._note_type) for layer in layers]

    def on_train_epoch_start(self, trainer, model):
        self._step = 0  # a resumed epoch's batch index need not start at 0

    def on_train_batch_start(self, trainer, model, batch, index):
        self._step += 1
        is_last = trainer.is_last_batch or trainer.global_step + 1 == trainer.max_steps  # it logs and saves
        is_watched = self._step > 1 and not is_last
        self.steps_without_waiting += is_watched
        torch.cuda.set_sync_debug_mode("error" if is_watched else "default")

    def on_train_batch_end(self, trainer, model, outputs, batch, index):
        self._losses.append(outputs["loss"])

    def on_train_end(self, trainer, model):
        for hook in self._hooks:
            hook.remove()

    def on_exception(self, *_):
        torch.cuda.set_sync_debug_mode("default")

    def _note_type(self, layer, inputs, output):
        if layer.training:
            assert output.dtype in (torch.bfloat16, torch.float32), f"{layer} gave {output.dtype}"
            self.layer_types.add(output.dtype)


@contextmanager
def watching(*others):
    """Gives every Trainer that fits a `StepWatch`, and then the `others`."""
    watch = StepWatch()
    fit = Trainer.fit

    def watched_fit(trainer, *args, **kwargs):
        trainer.callbacks[:0] = [watch, *others]
        return fit(trainer, *args, **kwargs)

    try:
        with mock.patch.object(Trainer, "fit", watched_fit):
            yield watch
    finally:
        torch.cuda.set_sync_debug_mode("default")
