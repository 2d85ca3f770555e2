"""Running `vqa-serve` in a thread of this process."""

import queue
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import numpy as np
import uvicorn
from PIL import Image

from vqa.cli import serve

QUESTION = "What colour is the box?"


def unfamiliar_picture(folder):
    """Dark noise, where training had a box on a pale ground."""
    pixels = np.random.default_rng(0).integers(2, size=(32, 32, 3), dtype=np.uint8) * 160
    Image.fromarray(pixels).save(folder / "noise.png")
    return folder / "noise.png"


def addresses(printed):
    """The address with the `token` that the command printed, and its parts."""
    match = re.search(r"(http://\S+:(\d+)/)\?token=(\S+)", printed)
    return SimpleNamespace(printed=match[0], bare=match[1], port=match[2], token=match[3])


@contextmanager
def served(*arguments):
    """Gives the running server's `addresses`. The port is any free one, unless the arguments name it."""
    started, lines = queue.Queue(), []

    class Server(uvicorn.Server):
        async def startup(self, sockets):
            await super().startup(sockets)
            started.put(self)

    with ThreadPoolExecutor(1) as pool:
        with (
            mock.patch("uvicorn.Server", Server),
            mock.patch("signal.signal"),  # only the main thread may call it
            mock.patch.object(serve, "print", lambda line, **_: lines.append(line), create=True),
        ):
            command = pool.submit(serve.main, ["--port", "0", *map(str, arguments)])
            command.add_done_callback(lambda _: started.put(None))
            server = started.get() or command.result()
        try:
            yield addresses(lines[0])
        finally:
            server.should_exit = True
        command.result()
