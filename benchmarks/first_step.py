"""`train.py`, stopped after its first step. Prints the times at which its imports and that step ended."""

import os
import time
from typing import Any
from unittest import mock

from vqa.cli.entry import importing_torch
from vqa.cli.train import main

with importing_torch():  # as the command does later
    from vqa.training import fitting

IMPORTED = time.time()


def _stop(_saver: Any, _trainer: Any, _model: Any, outputs: Any, *_: Any) -> None:
    outputs["loss"].item()  # waits for the device
    print(f"\n{IMPORTED} {time.time()}", flush=True)
    os._exit(0)


if __name__ == "__main__":
    with mock.patch.object(fitting.Saver, "on_train_batch_end", _stop):
        main()
