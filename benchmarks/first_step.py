"""`train.py`, stopped after its first step. Prints the times at which its imports and that step ended."""

import os
import time
from typing import Any
from unittest import mock

from vqa.training.monitor import Monitor

import vqa.training.fitting  # noqa: F401 - the command imports it later, but it counts as an import
from vqa.cli.train import main

IMPORTED = time.time()


def _stop(_monitor: Monitor, _trainer: Any, _model: Any, outputs: Any, *_: Any) -> None:
    outputs["loss"].item()  # waits for the device
    print(f"\n{IMPORTED} {time.time()}", flush=True)
    os._exit(0)


if __name__ == "__main__":
    with mock.patch.object(Monitor, "on_train_batch_end", _stop):
        main()
