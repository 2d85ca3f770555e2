"""Running the commands in this process, on a small made-up data set."""

import csv
import json
import random
import shutil
import sys
from pathlib import Path
from unittest import mock

from PIL import Image, ImageDraw

COLOURS = {"red": (220, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 220), "yellow": (230, 220, 20)}

TINY_BACKBONE = ["backbone=resnet18", "backbone.weights=random", "backbone.size=32", "backbone.layer=2"]
FLOAT32 = ["backbone.precision=float32", "trainer.precision=32"]  # also on a CPU that has bf16
TINY_MODEL = ["sizes.embedding=8", "sizes.hidden=16", "sizes.filters=[4,6,6]", "sizes.attention=8"]
QUIET = ["trainer.accelerator=cpu", "trainer.enable_progress_bar=false"]
TINY = [*TINY_BACKBONE, *TINY_MODEL, *QUIET, *FLOAT32, "trainer.max_epochs=1"]


def run(main, *arguments):
    """Calls a command's `main` as the shell would. A refusal is a `SystemExit`."""
    with mock.patch.object(sys, "argv", ["vqa", *map(str, arguments)]):
        main()


def train(folder, *overrides):
    """Trains a tiny model into `folder`, by the default recipe. Later overrides replace earlier ones."""
    from vqa.cli.train import main

    run(main, *merged(*TINY, *overrides), f"hydra.run.dir={folder}")
    return Path(folder)


def evaluate(folder, *overrides):
    from vqa.cli.evaluate import main

    run(main, *merged(*QUIET, "gallery=0", *overrides), f"hydra.run.dir={folder}")
    return Path(folder)


def merged(*overrides):
    by_key = {str(override).partition("=")[0]: str(override) for override in overrides}
    return list(by_key.values())


def best(folder):
    return Path(folder) / "checkpoints" / "best.ckpt"


def copied(folder, to):
    """A copy of a shared run, for a test that changes it."""
    return Path(shutil.copytree(folder, to))


def contents(folder):
    """Each file's bytes, by its path within `folder`."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def metrics(folder):
    return json.loads((Path(folder) / "metrics.json").read_text(encoding="utf-8"))


def log_rows(path):
    with Path(path).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def predictions(folder):
    lines = (Path(folder) / "predictions.jsonl").read_text(encoding="utf-8").splitlines()
    return [json.loads(line) for line in lines]


def table(path, rows):
    """Writes rows of image, question, answer and split, and returns the overrides that name them."""
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("image", "question", "answer", "split"), *rows])
    return ["data=custom", f"data.questions={path}"]


def shapes(folder, images=(24, 7, 7)):
    """Writes coloured boxes with three questions each, and returns the overrides that name them."""
    folder, chance, rows = Path(folder), random.Random(0), []
    (folder / "pictures").mkdir(parents=True)
    for split, count in zip(("train", "val", "test"), images, strict=True):
        for number in range(count):
            colour, side = list(COLOURS)[number % 4], chance.choice(["left", "right"])
            picture = Image.new("RGB", (48, 32), (chance.randrange(200, 256),) * 3)
            left, top = (2 if side == "left" else 26) + chance.randrange(4), chance.randrange(12)
            ImageDraw.Draw(picture).rectangle((left, top, left + 16, top + 18), COLOURS[colour])
            name = f"{split}{number}.png"
            picture.save(folder / "pictures" / name)
            asked = chance.choice(list(COLOURS))
            rows += [
                (name, "What colour is the box?", colour, split),
                (name, "On which side of the picture is the box?", side, split),
                (name, f"Is it {asked}?", "yes" if asked == colour else "no", split),
            ]
    return [*table(folder / "questions.csv", rows), f"data.images={folder / 'pictures'}"]
