"""The sections that run a backbone: extraction, and the latency of one question."""

import io
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np
import torch
from PIL import Image

from benchmarks import loop
from benchmarks.figures import Figure, number
from benchmarks.training import MODELS
from benchmarks.workloads import Bench
from vqa.answerer import Answerer
from vqa.features.extraction import prepare_grids
from vqa.features.extractor import batch_size_on

BACKBONES = [("dinov2_small", 196, 64), ("resnet50", 448, 16)]  # name, size, images a round on a CPU
GPU_IMAGES = 1536


def extraction(bench: Bench) -> Iterator[Figure]:
    """From JPEG files to finished shards, against the network alone on a batch that is on the device."""
    for name, size, count in BACKBONES[:1] if bench.quick else BACKBONES:
        step, backbone = batch_size_on(bench.device), bench.backbone(name, size)
        count = step if bench.quick else GPU_IMAGES if bench.on_gpu else count
        images = {path.name: path for path in _photographs(bench, count)}
        side = backbone.describe()["size"]
        pixels = torch.randn(step, side, side, 3, device=bench.device).permute(0, 3, 1, 2)
        bare, whole = [], []
        for _ in range(2):  # in turns, so that both meet the same machine; the better round of each counts
            trunk = backbone.load(bench.device).trunk
            trunk(pixels)
            began = bench.clock()
            for _ in range(count // step):
                trunk(pixels)
            bare.append(count / (bench.clock() - began))
            with tempfile.TemporaryDirectory(dir=bench.folder) as cache:
                began = bench.clock()
                prepare_grids(backbone, images, Path(cache), accelerator=bench.device.type)
                whole.append(count / (bench.clock() - began))
        detail = f"{number(max(whole))} and {number(max(bare))} images/s"
        what = f"Extraction, {backbone.name}: against the bare network"
        yield Figure(what, 100 * max(whole) / max(bare), "%", detail, at_least=90)


def latency(bench: Bench) -> Iterator[Figure]:
    """`Answerer.ask` from a JPEG file, with the backbone and sizes of the DAQUAR runs."""
    photographs = _photographs(bench, 3 if bench.quick else 12)
    for model, title in MODELS.items():
        stopwatch = loop.Stopwatch(bench, steps=1, skip=0)
        run = loop.train(bench, bench.daquar, stopwatch, *bench.daquar.model(model), "trainer.max_steps=1")
        answerer = Answerer.load(Path(run.trainer.default_root_dir, "checkpoints", "best.ckpt"), bench.device)
        seconds: dict[str, list[float]] = {"a new picture": [], "the same picture": []}
        for photograph in photographs:
            for times in seconds.values():
                began = bench.clock()
                answerer.ask(photograph, "What is on the left side of the white oven?")
                times.append(bench.clock() - began)
        for case, times in seconds.items():
            yield Figure(f"{title}: one question about {case}", 1000 * median(times[1:]), " ms")


def _photographs(bench: Bench, count: int) -> list[Path]:
    """DAQUAR's, or else smooth noise of their size. Bytes after a picture's end make each a new file."""
    folder = Path(tempfile.mkdtemp(dir=bench.folder))
    originals = [path.read_bytes() for path in bench.daquar_images[:16]] or [
        _noise(seed) for seed in range(16)
    ]
    paths = [folder / f"{index}.jpg" for index in range(count)]
    for index, path in enumerate(paths):
        path.write_bytes(originals[index % len(originals)] + str(index).encode())
    return paths


def _noise(seed: int) -> bytes:
    coarse = np.random.default_rng(seed).integers(256, size=(48, 64, 3), dtype=np.uint8)
    Image.fromarray(coarse).resize((640, 480)).save(file := io.BytesIO(), "JPEG", quality=80)
    return file.getvalue()
