"""A real command, pointed at the stand-in host, that notes when each of its stages ends.

python -m benchmarks.rehearsed FOLDER HOST_AS_JSON train|evaluate KEY=VALUE...
"""

import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Any
from unittest import mock

from pytorch_lightning import Callback, Trainer

from benchmarks import stand_in
from vqa.data.benchmark import Benchmark
from vqa.features import extraction

START = "start"
FETCH = "download and unpack"
PARSE = "read the questions"
EXTRACT = "extract the features"
SET_UP = "set up the model"
TRAIN = "train one epoch"
ANSWER = "answer, score and write"


class Stages(Callback):
    """Each stage begins once. A step that recurs later counts towards the stage that it recurs in."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.rows: list[dict[str, Any]] = [{"name": START}]

    def begin(self, name: str) -> None:
        if all(row["name"] != name for row in self.rows):
            self.end()
            self.rows.append({"name": name, "began": time.time()})

    def end(self) -> None:
        self.rows[-1]["ended"] = time.time()  # so that measuring the disk is in no stage
        self.rows[-1]["disk"] = _bytes_under(self.folder)

    def around(self, owner: Any, function: str, during: str, after: str) -> Any:
        original: Callable[..., Any] = getattr(owner, function)

        @wraps(original)
        def staged(*args: Any, **kwargs: Any) -> Any:
            self.begin(during)
            result = original(*args, **kwargs)
            self.begin(after)
            return result

        return mock.patch.object(owner, function, staged)

    def on_train_start(self, *_: Any) -> None:
        self.begin(TRAIN)

    def on_validation_start(self, trainer: Trainer, *_: Any) -> None:
        if not trainer.sanity_checking:
            self.begin(ANSWER)

    def in_every_trainer(self) -> Any:
        original = Trainer.__init__

        def with_stages(trainer: Any, *args: Any, **kwargs: Any) -> None:
            original(trainer, *args, **kwargs)
            trainer.callbacks.insert(0, self)

        return mock.patch.object(Trainer, "__init__", with_stages)


def _bytes_under(folder: str | Path) -> int:
    with os.scandir(folder) as entries:
        return sum(_bytes_under(entry.path) if entry.is_dir() else entry.stat().st_size for entry in entries)


def refuse_other_hosts(port: int, event: str, arguments: tuple[Any, ...]) -> None:
    """An audit hook, which Python calls before it looks up a name or opens a connection."""
    if event == "socket.getaddrinfo":
        address = arguments[:2]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):  # a Unix socket's is a path
        address = arguments[1][:2]
    else:
        return
    if address != (stand_in.LOOPBACK, port):
        raise RuntimeError(f"The rehearsal may reach only its stand-in, not {address}.")


def main() -> None:
    folder, described, command, *arguments = sys.argv[1:]
    host = json.loads(described)
    sys.addaudithook(partial(refuse_other_hosts, host["port"]))
    stages = Stages(Path(folder))
    with (
        stand_in.in_place_of_hosts(host),
        stages.around(Benchmark, "require", during=FETCH, after=PARSE),
        stages.around(extraction, "prepare_grids", during=EXTRACT, after=SET_UP),
        stages.in_every_trainer(),
        mock.patch.object(sys, "argv", [command, *arguments]),
    ):
        importlib.import_module(f"vqa.cli.{command}").main()  # only now, so that it imports the patches
    stages.end()
    Path(folder, f"{command}.json").write_text(json.dumps(stages.rows), encoding="utf-8")


if __name__ == "__main__":
    main()
