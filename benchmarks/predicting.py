"""The section on `vqa-predict`. `python -m benchmarks.predicting CHECKPOINT` times a model of your own."""

import csv
import io
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import vqa
from benchmarks.figures import Figure, number, table
from benchmarks.pictures import photographs
from benchmarks.processes import run_watched
from benchmarks.workloads import Bench
from vqa.answerer import Answerer
from vqa.features.extractor import batch_size_on
from vqa.features.precision import arithmetic
from vqa.predicting import Source, predict_file

QUESTIONS = ["What is on the table?", "How many chairs are there?"]
SMALL = ["model=san", "backbone=resnet18", "backbone.weights=random", "backbone.size=32", "backbone.layer=2"]


def predicting(bench: Bench) -> Iterator[Figure]:
    small = briefly_trained(bench, *SMALL)
    yield speed(bench, small if bench.quick else briefly_trained(bench, "model=ensemble"))
    few, many = (8, 16) if bench.quick else (2_000, 20_000)
    low, high = (_peak_megabytes(bench, small, count) for count in (few, many))
    what = f"vqa-predict with a small backbone: peak memory at {many:,} images, against {few:,}"
    yield Figure(what, high / low, "x", f"{number(high)} and {number(low)} MB", at_most=1.2)


def speed(bench: Bench, checkpoint: Path) -> Figure:
    """From JPEG files to a CSV file, once the model is loaded, against its backbone on a resized batch."""
    answerer = Answerer.load(checkpoint, bench.device)
    backbone = answerer.networks.backbone
    assert backbone is not None
    step = batch_size_on(bench.device)
    files = photographs(bench, step * (1 if bench.quick else 12))
    source = Source(None, files[0].parent, QUESTIONS)
    pixels = torch.from_numpy(np.stack([backbone.pixels(answerer.read_image(f)) for f in files[:step]]))
    network, pixels = backbone.load(bench.device), pixels.to(bench.device)
    answerer.ask(files[0], QUESTIONS)  # loads the text networks
    bare = ours = 0.0
    for _ in range(3):  # in turns, so that both meet the same machine; the best round of each counts
        began = bench.clock()
        with torch.no_grad(), arithmetic(bench.device, backbone.precision):
            for _ in files[::step]:
                network(pixels)
        bare = max(bare, len(files) / (bench.clock() - began))
        began = bench.clock()
        predict_file(
            source, answerer.ask_each, Path(tempfile.mkdtemp(dir=bench.folder), "answers.csv"), "run"
        )
        ours = max(ours, len(files) / (bench.clock() - began))
    what = f"vqa-predict, {backbone.name} in {backbone.precision}: against the bare network"
    return Figure(what, 100 * ours / bare, "%", f"{number(ours)} and {number(bare)} images/s", at_least=85)


def briefly_trained(bench: Bench, *overrides: str) -> Path:
    """One epoch on a few made-up rows: the time of an answer does not depend on its being right."""
    folder = Path(tempfile.mkdtemp(dir=bench.folder))
    rows = [
        (file, question, place % 5, "train" if place < 12 else "val")
        for place, file in enumerate(photographs(bench, 16))
        for question in QUESTIONS
    ]
    with (folder / "questions.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("image", "question", "answer", "split"), *rows])
    keys = {"data.questions": folder / "questions.csv", "cache_dir": bench.folder / "cache"}
    fixed = [
        "data=custom",
        "data.test_fraction=0",
        "trainer.max_epochs=1",
        "trainer.enable_progress_bar=false",
    ]
    return vqa.train(*overrides, *fixed, output_dir=folder / "run", **keys).checkpoint


def _peak_megabytes(bench: Bench, checkpoint: Path, count: int) -> float:
    """Of the whole command, on a table with two questions about each image."""
    with tempfile.TemporaryDirectory(dir=bench.folder) as name:
        folder = Path(name)
        Image.effect_noise((64, 48), 50).save(jpeg := io.BytesIO(), "JPEG")
        for index in range(count):
            (folder / f"{index}.jpg").write_bytes(jpeg.getvalue())
        rows = (f"{index}.jpg,{question}\n" for question in QUESTIONS for index in range(count))
        (folder / "questions.csv").write_text("image,question\n" + "".join(rows), encoding="utf-8")
        arguments = [checkpoint, folder / "questions.csv", "--out", folder / "answers.csv"]
        command = ["-c", "from vqa.cli.predict import main; main()", *map(str, arguments)]
        return max(memory for _, memory in run_watched(command, folder / "output.txt")) / 1e6


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        data_dir = Path(os.environ.get("VQA_DATA_DIR", "data")).absolute()
        print(table([speed(Bench(Path(scratch), data_dir), Path(sys.argv[1]))]))
