import threading

import pytest
import pytorch_lightning as pl
import torch

from vqa.batching.loader import ThreadedLoader


class Squares:
    def __init__(self):
        self.asked = []

    def __getitem__(self, item):
        self.asked.append(item)
        if item < 0:
            raise ValueError(f"no {item}")
        return item**2


def loader_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("loader")]


@pytest.mark.parametrize("threads", [0, 1, 3])
def test_every_pass_gives_the_samplers_order(threads):
    order = [3, 1, 4, 1, 5, 9, 2, 6]
    loader = ThreadedLoader(Squares(), order, threads)
    assert len(loader) == 8
    assert list(loader) == [9, 1, 16, 1, 25, 81, 4, 36]
    order[:] = [7]
    assert list(loader) == [49]


def test_a_slow_item_keeps_its_place_while_later_ones_are_made():
    second_is_made = threading.Event()

    class Overtaken:
        def __getitem__(self, item):
            if item == 0:
                assert second_is_made.wait(timeout=60)
            second_is_made.set()
            return item

    assert list(ThreadedLoader(Overtaken(), range(5), 2)) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("threads", [0, 2])
def test_an_error_reaches_the_caller_in_its_turn(threads):
    batches = iter(ThreadedLoader(Squares(), [2, -1, 3, 4, 5, 6], threads))
    assert next(batches) == 4
    with pytest.raises(ValueError, match="no -1"):
        next(batches)
    assert loader_threads() == []


def test_an_abandoned_pass_has_read_little_and_leaves_no_thread():
    dataset = Squares()
    for _ in ThreadedLoader(dataset, range(1000), 2):
        assert loader_threads()
        break
    assert loader_threads() == []
    assert len(dataset.asked) <= 4


def test_lightning_trains_and_validates_from_it():
    seen = []

    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(()))

        def training_step(self, batch):
            seen.append(batch)
            return self.weight * batch

        def validation_step(self, batch):
            seen.append(-batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    quiet = dict.fromkeys(
        ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
    )
    trainer = pl.Trainer(accelerator="cpu", max_steps=8, num_sanity_val_steps=0, **quiet)
    trainer.fit(Model(), ThreadedLoader(Squares(), range(6), 2), ThreadedLoader(Squares(), [7], 2))
    assert seen == [0, 1, 4, 9, 16, 25, -49, 0, 1]
    assert loader_threads() == []
