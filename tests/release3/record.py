"""Wrote `stored/`, in format 3, from the inputs of release2: `python -m tests.release3.record`.

It is kept to show how the files were made. They are never written again.
"""

import json
import os
import shutil
import tempfile
from pathlib import Path

from tests import support, tiny_networks
from tests.release2 import record as release2

STORED = Path(__file__).resolve().parent / "stored"
WORKSPACE = Path(tempfile.gettempdir(), "release3")
MODELS = {
    name: [*release2.DATA, *release2.MODELS[name].split()] for name in ("memvqa", "guess", "best", "vlm")
}
MODELS["scans"] = release2.RESUMED["scans"]
MODELS["fusion"] = [*MODELS["best"], "fusion_model=blip"]
MODELS["best"] += ["fusion_model=null", "model.members=3", "model.word_grounding=true"]
NETWORKS = release2.NETWORKS | {"fusion": release2.NETWORKS["best"] | {"fusion_weights": "blip"}}


def copy_inputs(folder):
    """The tables, images and frozen networks."""
    outputs = shutil.ignore_patterns("cache", "checkpoints", "saved", "stopped", "sweep", "expected.json")
    shutil.copytree(Path(release2.__file__).parent / "stored", folder, ignore=outputs, dirs_exist_ok=True)


def asked(name, answerer):
    return release2.asked(answerer, release2.ASKED_OF_SCANS if name == "scans" else release2.ASKED)


def main():
    from vqa import Answerer
    from vqa.cli.train import main as train_command

    STORED.mkdir()
    WORKSPACE.mkdir()
    os.chdir(WORKSPACE)
    os.environ["VQA_CACHE_DIR"] = "cache"
    copy_inputs(".")
    tiny_networks.fusion_model("blip")
    shutil.copytree("blip", STORED / "blip")
    expected = {"answers": {}, "asked": {}}

    for name, overrides in MODELS.items():
        run = release2.train(name, *overrides)
        checkpoint = shutil.copy(run / "checkpoints" / "best.ckpt", STORED / f"{name}.ckpt")
        expected["answers"][name] = release2.answers(run)
        expected["asked"][name] = asked(name, Answerer.load(checkpoint))

    taught = Answerer.load(STORED / "best.ckpt")
    taught.teach(*release2.ASKED, "mauve")
    taught.save_pretrained(STORED / "saved")
    expected["asked"]["saved"] = asked("saved", taught)

    stopped = release2.train("stopped", *MODELS["memvqa"], *release2.STOP)
    shutil.copytree(stopped, STORED / "stopped", ignore=shutil.ignore_patterns("hydra.yaml", "*.lock"))
    support.run(train_command, "resume=stopped", *release2.GO_ON)
    expected["continued"] = release2.losses(stopped)
    (STORED / "expected.json").write_text(json.dumps(expected) + "\n", encoding="utf-8")
    shutil.rmtree(WORKSPACE)  # so that the tests meet files that have moved


if __name__ == "__main__":
    main()
