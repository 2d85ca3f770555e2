"""How `stored/` was written, by release ff6ed24. Never write it again: later releases must open it as it is.

With a checkout of that commit on PYTHONPATH, this file was run in the empty folder /tmp/release2.
"""

import csv
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from tests import support

DATA = ["data=custom", "data.questions=questions.csv", "data.images=pictures"]
# One table with no split column, 16-bit scans of different ranges, signs, and answers with full stops.
SCANS = ["data=custom", "data.questions=scans.csv", "data.images=scans"]
SCANS_DIVIDED = [*SCANS, "data.val_fraction=0.2", "data.test_fraction=0.2"]
COMMON = [
    *["trainer.accelerator=cpu", "trainer.enable_progress_bar=false", "trainer.precision=32"],
    *["backbone.precision=float32", "trainer.log_every_n_steps=1", "trainer.max_epochs=2", "batch_size=8"],
]
SIZES = "sizes.embedding=8 sizes.hidden=16 sizes.filters=[4,6,6] sizes.attention=8 text_model=text"
RESNET = f"{SIZES} backbone=resnet18 backbone.weights=random backbone.size=32 backbone.layer=2"
SIGLIP = f"{SIZES} backbone=siglip_base backbone.weights=siglip backbone.size=32 backbone.layer=null"
TUNED = f"{SIZES} backbone=test_resnet backbone.weights=random backbone.size=32 backbone.layer=2"
SLOTS = "memory.slots=24"

MODELS = {
    "san": f"model=san {RESNET}",
    "san-paper": f"model=san profile=paper encoder=lstm memory=lrua {SLOTS} {RESNET}",
    "blind": f"model=blind {SIZES}",
    "guess": "model=guess",
    "memvqa": f"model=memvqa {SLOTS} {RESNET}",
    "memvqa-literal": f"model=memvqa memory=literal {SLOTS} {RESNET}",
    "recall": f"model=recall model.hidden=16 {SIGLIP}",
    "best": f"experiment=best model.hidden=16 {SIGLIP}",
    "tuned": f"model=san memory=exemplar backbone.tune=1 backbone.views=2 {TUNED}",
    "vlm": "model=vlm model.pretrained=idefics3 model.max_new_tokens=3",
    "vlm-cropped": "model=vlm model.pretrained=llava model.max_new_tokens=3 backbone.size=64",
}
# Where each model's frozen networks are, for a checkpoint that has moved.
NETWORKS = {
    "recall": {"backbone_weights": "siglip", "encoder_weights": "text"},
    "best": {"backbone_weights": "siglip", "encoder_weights": "text"},
    "taught": {"backbone_weights": "siglip", "encoder_weights": "text"},
    "tuned": {"encoder_weights": "text"},
    "vlm": {"backbone_weights": "idefics3"},
    "vlm-cropped": {"backbone_weights": "llava"},
}
# Each is stopped within its second epoch.
RESUMED = {name: [*DATA, *MODELS[name].split()] for name in ("memvqa", "best", "tuned", "vlm")}
RESUMED["scans"] = [*SCANS_DIVIDED, *MODELS["san"].split()]
STOP, GO_ON = ["trainer.max_epochs=3", "trainer.max_steps=7"], ["trainer.max_steps=-1"]
SWEEP = ["-m", *COMMON, *DATA, *MODELS["san"].split(), "seed=0,1", "hydra.sweep.dir=sweep"]
ASKED = ("pictures/test0.png", "What colour is the box?")
ASKED_OF_SCANS = ("scans/3.png", "Is it below -5?")


def train(folder, *overrides):
    from vqa.cli.train import main

    support.run(main, *support.merged(*COMMON, *overrides), f"hydra.run.dir={folder}")
    return Path(folder)


def losses(run):
    with (run / "log" / "metrics.csv").open(encoding="utf-8") as file:
        return [float(row["train/loss"]) for row in csv.DictReader(file) if row.get("train/loss")]


def answers(folder):
    keys = ("image", "question", "answer", "confidence", "multiple_choice")
    return [[row.get(key) for key in keys] for row in support.predictions(folder)]


def asked(answerer, about=ASKED):
    result = answerer.ask(*about, top=20)
    return {"top": dict(result.top), "confidence": result.confidence, "calibrated": result.calibrated}


def write_inputs():
    from tests import tiny_networks
    from tests.vlm import families

    support.shapes(".", images=(12, 4, 4))
    with Path("questions.csv").open(encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    colours = json.dumps([*support.COLOURS, "mauve"])
    rows = [[*row, colours if "colour" in row[1] else "", row[1].split()[0]] for row in rows]
    with Path("questions.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([[*header, "choices", "type"], *rows])

    Path("scans").mkdir()
    rows = [("image", "question", "answer")]
    for number in range(20):
        levels = np.random.default_rng(number).integers(0, 200 * (number + 1), (8, 8), dtype=np.uint16)
        Image.fromarray(levels).save(f"scans/{number}.png")
        rows += [
            (f"{number}.png", "Is it below -5?", ["yes.", "no", "yes"][number % 3]),
            (f"{number}.png", "Is it below 5?", ["no", "yes!"][number % 2]),
            (f"{number}.png", "Which group is it?", ["A-", "A+"][number % 2]),
        ]
    with Path("scans.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)

    tiny_networks.text_model("text")
    tiny_networks.two_tower_backbone("siglip")
    for family in ("idefics3", "llava"):
        families.write(family, family)


def main():
    from vqa import Answerer
    from vqa.cli.train import main as train_command

    os.environ["VQA_CACHE_DIR"] = "cache"
    write_inputs()
    Path("checkpoints").mkdir()
    expected = {"losses": {}, "answers": {}, "asked": {}}

    for name, overrides in MODELS.items():
        run = train(f"scratch/{name}", *DATA, *overrides.split())
        shutil.copy(run / "checkpoints" / "best.ckpt", f"checkpoints/{name}.ckpt")
        expected["answers"][name] = answers(run)
        expected["losses"][name] = losses(run)
        expected["asked"][name] = asked(Answerer.load(f"checkpoints/{name}.ckpt"))

    run = train("scratch/scans", *RESUMED["scans"])
    shutil.copy(run / "checkpoints" / "best.ckpt", "checkpoints/scans.ckpt")
    scored = support.evaluate("scratch/scans-test", "checkpoint=checkpoints/scans.ckpt", "split=test")
    expected["scans"] = {
        "val": answers(run),
        "test": answers(scored),
        "accuracy": support.metrics(scored)["test"]["accuracy"],
        "asked": asked(Answerer.load("checkpoints/scans.ckpt"), ASKED_OF_SCANS),
    }

    taught = Answerer.load("checkpoints/best.ckpt")
    taught.teach(*ASKED, "mauve")
    taught.save("checkpoints/taught.ckpt")
    taught.save_pretrained("saved")
    expected["asked"]["taught"] = asked(taught)

    for name, overrides in RESUMED.items():
        train(f"stopped/{name}", *overrides, *STOP)
        shutil.copytree(f"stopped/{name}", f"scratch/{name}-continued")
        support.run(train_command, f"resume=scratch/{name}-continued", *GO_ON)
        expected["losses"][f"{name}-continued"] = losses(Path(f"scratch/{name}-continued"))
        shutil.copy(f"scratch/{name}-continued/checkpoints/last.ckpt", f"checkpoints/{name}-continued.ckpt")

    support.run(train_command, *SWEEP)
    Path("expected.json").write_text(json.dumps(expected) + "\n", encoding="utf-8")
    for folder in ("scratch", "cache/questions", "cache/features/digests"):
        shutil.rmtree(folder, ignore_errors=True)
    for path in [*Path().rglob("*.lock"), *Path().rglob("hydra.yaml"), *Path().rglob("multirun.yaml")]:
        path.unlink()  # the last two hold this machine's paths


if __name__ == "__main__":
    sys.exit(main())
