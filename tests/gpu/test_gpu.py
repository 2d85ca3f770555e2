"""The commands and `Answerer` on a CUDA device, real or pretend. Nothing here needs the network."""

from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from tests.gpu.steps import GPU, StepWatch, watching
from tests.support import TINY, evaluate, merged, metrics, predictions, run, train
from vqa import Answerer
from vqa.cli import extract
from vqa.features.cache import feeding

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")]

STEADY_RATE = ["optim.schedule=constant", "optim.warmup=0"]  # so that an early stop changes no step
FEW_QUESTIONS = ["batch_size=3", "trainer.limit_train_batches=4"]  # for a memory that takes them one by one
MODELS = {
    "san-cnn": ["model=san", "encoder=cnn"],
    "san-lstm": ["model=san", "encoder=lstm", "backbone.storage=int8", "backbone.precision=auto"],
    "memvqa-lrua": ["model=memvqa", "memory=lrua", *STEADY_RATE],
    "memvqa-literal": ["model=memvqa", "memory=literal", *FEW_QUESTIONS],
    "recall": ["model=recall"],
    "best": ["experiment=best"],
    "blind": ["model=blind"],
    "guess": ["model=guess"],
}
STREAMING = {  # the device's spare bytes, further keys, and what the run then says of its grids
    "san-cnn": (10**9, ["grids_on_device=false", "workers=0"], "streamed"),
    "san-lstm": (12_000, [], "% of"),
    "memvqa-lrua": (24_000, [], "% of"),
    "recall": (0, [], "streamed"),
}
CLOSE = 5e-3  # of two probabilities: a card's convolutions and LSTMs multiply in TF32
SAME_LOSS = 2e-4  # relative: atomic additions make a card's sums vary


@dataclass
class Trained:
    folder: Path
    overrides: list[str]
    watch: StepWatch

    @property
    def best(self):
        return self.folder / "checkpoints" / "best.ckpt"


@pytest.fixture(scope="module")
def trained(shapes, request, tmp_path_factory):
    """Trains each of `MODELS` once, with its grids resident."""
    runs = {}

    def get(model):
        if model not in runs:
            fixtures = {"recall": ["frozen_networks"], "best": ["frozen_networks", "fusion_model"]}
            networks = [key for name in fixtures.get(model, []) for key in request.getfixturevalue(name)]
            overrides = [*shapes, *GPU, *MODELS[model], *networks]
            with watching() as watch:
                folder = train(tmp_path_factory.mktemp(model), *overrides)
            runs[model] = Trained(folder, overrides, watch)
        return runs[model]

    return get


@pytest.fixture
def pictures(shapes):
    return Path(shapes[-1].partition("=")[2])


def confidences(folder):
    return [row["confidence"] for row in predictions(folder)]


@pytest.mark.parametrize("model", [model for model in MODELS if model != "guess"])
def test_steps_have_the_right_types_and_never_wait(model, trained):
    watch = trained(model).watch
    has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    assert watch.precision == ("bf16-mixed" if has_bf16 else "32-true")
    assert (torch.bfloat16 in watch.layer_types) == has_bf16
    assert watch.steps_without_waiting == 2
    assert metrics(trained(model).folder)["val"]["questions"] == 21


@pytest.mark.parametrize("model", MODELS)
def test_asking_on_either_device_agrees_with_validation(model, trained, pictures):
    rows = predictions(trained(model).folder)[:3]  # about one picture
    expected = [row["confidence"] for row in rows]
    for device in ("cuda", "cpu"):
        answerer = Answerer.load(trained(model).best, device)
        results = answerer.ask(pictures / rows[0]["image"], [row["question"] for row in rows])
        assert [result.confidence for result in results] == pytest.approx(expected, abs=CLOSE), device


def test_evaluation_agrees_with_validation(trained, tmp_path):
    recall = trained("recall")
    scored = evaluate(tmp_path, f"checkpoint={recall.best}", "trainer.accelerator=gpu", "gallery=2")
    assert confidences(scored) == pytest.approx(confidences(recall.folder), abs=CLOSE)
    assert (scored / "gallery.html").is_file()


@pytest.mark.parametrize("model", STREAMING)
def test_streamed_grids_train_as_resident_ones_do(model, trained, tmp_path, monkeypatch):
    resident = trained(model)
    spare_bytes, overrides, status = STREAMING[model]
    monkeypatch.setattr(feeding, "spare_memory", lambda device: spare_bytes)
    with watching() as watch:
        train(tmp_path, *resident.overrides, *overrides)
    assert resident.watch.grids.endswith("B of grids resident") and "%" not in resident.watch.grids
    assert status in watch.grids
    assert watch.steps_without_waiting == 2
    assert watch.losses == pytest.approx(resident.watch.losses, rel=SAME_LOSS)


def test_a_resumed_run_goes_on_as_the_whole_one_did(trained, tmp_path):
    whole = trained("memvqa-lrua")
    with watching() as watch:
        train(tmp_path, *whole.overrides, "trainer.max_steps=2")
        train(tmp_path, *whole.overrides, "resume=true")
    assert watch.losses == pytest.approx(whole.watch.losses, rel=SAME_LOSS)


@pytest.mark.parametrize("model", ["recall", "best"])
def test_teaching_and_forgetting(model, trained, pictures, tmp_path):
    answerer = Answerer.load(trained(model).best, "cuda")
    lesson = (pictures / "test0.png", "What is this?")
    before = answerer.ask(*lesson).answer
    answerer.teach(*lesson, "night")
    assert answerer.ask(*lesson).answer == "night"
    assert answerer.ask(*lesson, choices=["day", "night"]).answer == "night"

    answerer.save(tmp_path / "taught.ckpt")
    assert Answerer.load(tmp_path / "taught.ckpt").ask(*lesson).answer == "night"

    assert answerer.forget("night") == 1
    assert answerer.ask(*lesson).answer == before


def test_extraction_gives_the_grids_that_the_cpu_does(shapes, tmp_path):
    grids = {}
    for accelerator, precision in [("cpu", "float32"), ("gpu", "float32"), ("gpu", "bfloat16")]:
        folder = tmp_path / f"{accelerator}-{precision}"
        keys = [f"trainer.accelerator={accelerator}", f"backbone.precision={precision}"]
        places = [f"cache_dir={folder / 'cache'}", f"hydra.run.dir={folder / 'run'}"]
        run(extract.main, *merged(*TINY, *shapes, *GPU, *keys, *places))
        (shard,) = folder.glob("cache/features/*/*.h5")
        with h5py.File(shard) as file:
            grids[accelerator, precision] = file["values"][:].astype(np.float32)
    expected = grids["cpu", "float32"]
    errors = {
        case: np.linalg.norm(found - expected) / np.linalg.norm(expected) for case, found in grids.items()
    }
    assert errors["gpu", "float32"] < 0.002
    assert errors["gpu", "float32"] < errors["gpu", "bfloat16"] < 0.05
