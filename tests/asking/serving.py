"""Running `vqa-serve` in this process."""

import os
import tempfile
from contextlib import contextmanager
from unittest import mock

import gradio as gr
import numpy as np
from PIL import Image

from vqa.cli import serve

QUESTION = "What colour is the box?"


def unfamiliar_picture(folder):
    """Dark noise, where training had a box on a pale ground."""
    pixels = np.random.default_rng(0).integers(2, size=(32, 32, 3), dtype=np.uint8) * 160
    Image.fromarray(pixels).save(folder / "noise.png")
    return folder / "noise.png"


@contextmanager
def served(*arguments):
    """Gives the running server, at its `local_url`, in place of the wait for Ctrl-C."""
    with tempfile.TemporaryDirectory() as uploads, mock.patch.dict(os.environ, GRADIO_TEMP_DIR=uploads):
        with mock.patch.object(gr.Blocks, "block_thread", autospec=True) as waiting:
            serve.main(list(map(str, arguments)))
        [server] = waiting.call_args.args
        try:
            yield server
        finally:
            server.close(verbose=False)
