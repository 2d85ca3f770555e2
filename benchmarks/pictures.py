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
from vqa.features.backbone import Backbone
from vqa.features.extraction import prepare_grids
from vqa.features.extractor import batch_size_on
from vqa.features.precision import BFLOAT16, FLOAT32, arithmetic, has_native_bf16

BACKBONES = [("dinov2_small", 196, 64), ("resnet50", 448, 16)]  # name, size, images a round on a CPU
GPU_IMAGES = 1536


def extraction(bench: Bench) -> Iterator[Figure]:
    """From JPEG files to finished shards: in float32 against the network alone on a batch that is on the
    device, and in bf16 against float32."""
    is_native = has_native_bf16(bench.device)
    for name, size, count in BACKBONES[:1] if bench.quick else BACKBONES:
        backbone = bench.backbone(name, size)
        count = batch_size_on(bench.device) if bench.quick else GPU_IMAGES if bench.on_gpu else count
        images = {path.name: path for path in photographs(bench, count)}
        bare = in_float32 = in_bf16 = 0.0
        for _ in range(2):  # in turns, so that all meet the same machine; the better round of each counts
            bare = max(bare, _bare_rate(bench, backbone, count))
            in_float32 = max(in_float32, _extraction_rate(bench, backbone, images, FLOAT32))
            if is_native and not bench.quick:
                in_bf16 = max(in_bf16, _extraction_rate(bench, backbone, images, BFLOAT16))
        what = f"Extraction, {backbone.name}"
        detail = f"{number(in_float32)} and {number(bare)} images/s"
        yield Figure(f"{what}: against the bare network", 100 * in_float32 / bare, "%", detail, at_least=90)
        if in_bf16:
            detail = f"{number(in_bf16)} and {number(in_float32)} images/s"
            yield Figure(f"{what}: bf16 against float32", in_bf16 / in_float32, "x", detail, at_least=1.9)


def _bare_rate(bench: Bench, backbone: Backbone, count: int) -> float:
    side = backbone.describe()["size"]
    step = batch_size_on(bench.device, side)
    pixels = torch.randn(step, side, side, 3, device=bench.device).permute(0, 3, 1, 2)
    trunk = backbone.load(bench.device).get_submodule("trunk")
    with arithmetic(bench.device, FLOAT32):
        trunk(pixels)
        began = bench.clock()
        for _ in range(count // step):
            trunk(pixels)
    return count / (bench.clock() - began)


def _extraction_rate(bench: Bench, backbone: Backbone, images: dict[str, Path], precision: str) -> float:
    backbone.precision = precision
    with tempfile.TemporaryDirectory(dir=bench.folder) as cache:
        began = bench.clock()
        prepare_grids(backbone, images, Path(cache), accelerator=bench.device.type)
        return len(images) / (bench.clock() - began)


def latency(bench: Bench) -> Iterator[Figure]:
    """`Answerer.ask` from a JPEG file, with the backbone and sizes of the DAQUAR runs."""
    files = photographs(bench, 3 if bench.quick else 12)
    for model, title in MODELS.items():
        stopwatch = loop.Stopwatch(bench, steps=1, skip=0)
        run = loop.train(bench, bench.daquar, stopwatch, *bench.daquar.model(model), "trainer.max_steps=1")
        answerer = Answerer.load(run.saver.best, bench.device)
        seconds: dict[str, list[float]] = {"a new picture": [], "the same picture": []}
        for photograph in files:
            for times in seconds.values():
                began = bench.clock()
                answerer.ask(photograph, "What is on the left side of the white oven?")
                times.append(bench.clock() - began)
        for case, times in seconds.items():
            yield Figure(f"{title}: one question about {case}", 1000 * median(times[1:]), " ms")


def photographs(bench: Bench, count: int) -> list[Path]:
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
