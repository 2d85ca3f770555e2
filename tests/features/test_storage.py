import io
import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from tests import support
from tests.features.helpers import forbid_loading, prepare, shards_in, tiny_backbone
from vqa import Answerer
from vqa.features.backbone import Backbone
from vqa.features.cache.feeding import GridFeeder
from vqa.features.cache.quantisation import dequantise, quantise
from vqa.features.cache.shards import write_shard
from vqa.features.cache.store import Store
from vqa.features.extraction import space_needed, verify_grids
from vqa.features.images import open_image

FORMAT_1 = Path(__file__).parent / "format1"
FORMAT_2 = Path(__file__).parent / "format2"

pytestmark = pytest.mark.usefixtures("small_shards")


def everything(grids):
    return grids.read(range(len(grids))).values


def assert_within_half_a_step(values, exact):
    """A step is 1/127 of the region's largest value. Float16 rounds the scale and the product."""
    largest = exact.double().abs().amax(-1, keepdim=True)
    assert ((values.double() - exact.double()).abs() <= largest * (0.5 / 127 + 2**-10) + 2**-18).all()


@pytest.mark.parametrize("magnitude", [0, 1e-6, 1e-3, 1, 1e5])
def test_int8_is_within_half_a_step_at_any_magnitude(magnitude):
    exact = torch.randn(50, 64, generator=torch.Generator().manual_seed(0)) * magnitude
    exact = exact.clamp(-65504, 65504).half()
    exact[:, 0] = 0
    values = dequantise(*quantise(exact))
    assert_within_half_a_step(values, exact)
    assert values[:, 0].eq(0).all()


@pytest.mark.parametrize("size", [(1, 1), (4, 8), (49, 2048)])
def test_a_float16_shard_has_the_very_bytes_that_hdf5_would_write(tmp_path, size):
    grids = list(np.random.default_rng(0).standard_normal((3, *size)).astype(np.float16))
    with h5py.File(plain := io.BytesIO(), "w") as file:
        file.attrs["format"] = 1
        file.attrs["made_by"] = "{}"
        file["keys"] = np.array(["a", "b", "c"], dtype="S")
        file["offsets"] = np.arange(4) * size[0]
        file["values"] = np.concatenate(grids)
    assert write_shard(tmp_path, {}, ["a", "b", "c"], grids).read_bytes() == plain.getvalue()


def test_int8_is_half_the_size_and_the_same_extracted_converted_or_encoded(images, cache, monkeypatch):
    extracted = prepare(images, cache / "new", tiny_backbone(storage="int8"))
    whole = prepare(images, cache)
    assert extracted.nbytes == whole.nbytes // 2 + 10 * 4 * 2
    assert_within_half_a_step(everything(extracted), everything(whole))
    assert not torch.equal(everything(extracted), everything(whole))

    backbone = tiny_backbone(storage="int8")
    with monkeypatch.context() as patch:
        forbid_loading(patch)
        converted = prepare(images, cache, backbone)
    assert torch.equal(everything(converted), everything(extracted))
    first_batch = [open_image(path) for path in list(images.values())[:4]]
    encoded = Backbone.from_description(backbone.describe()).encode(first_batch)
    assert torch.equal(encoded.values, everything(extracted)[:4])


def test_only_what_float16_lacks_is_extracted(images, cache, capsys):
    prepare(dict(list(images.items())[:7]), cache)
    capsys.readouterr()
    grids = prepare(images, cache, tiny_backbone(storage="int8"))
    said = capsys.readouterr().err
    assert "Converting the features of 7 images" in said
    assert "of 3 images" in said
    assert_within_half_a_step(everything(grids), everything(prepare(images, cache)))


def test_repair_reaches_the_store_that_int8_is_converted_from(images, cache):
    prepare(images, cache)
    shards_in(cache)[0].write_bytes(b"")
    assert verify_grids(tiny_backbone(storage="int8"), cache, repair=True) == 1
    assert len(prepare(images, cache, tiny_backbone(storage="int8"))) == 10


@pytest.mark.parametrize("resident", [False, True])
def test_imported_regions_stay_int8_until_they_are_delivered(tmp_path, cache, resident):
    random = np.random.default_rng(0)
    arrays = {name: random.standard_normal((count, 6)) for name, count in (("a", 5), ("b", 2), ("c", 3))}
    np.savez(tmp_path / "mine.npz", **arrays)
    images = dict.fromkeys(arrays, Path("absent"))
    exact = prepare(images, cache, Backbone("imported", file=str(tmp_path / "mine.npz"))).read([2, 1])
    backbone = Backbone("imported", file=str(tmp_path / "mine.npz"), storage="int8")
    assert space_needed(backbone, 3, cache) > 0
    prepare(images, cache, backbone)
    assert space_needed(backbone, 3, cache) == 0

    grids = prepare(images, cache, Backbone.from_description(backbone.describe()))
    feeder = GridFeeder(grids, torch.device("cpu"), resident)
    staged = feeder.read(np.array([2, 1]))
    assert (feeder._resident if resident else staged.streamed)["values"].dtype == torch.int8
    batch = feeder.deliver(staged)
    assert batch.values.dtype == torch.float16
    assert torch.equal(batch.mask, exact.mask)
    assert_within_half_a_step(batch.values, exact.values)


@pytest.mark.parametrize(("storage", "region_bytes"), [("float16", 2 * 96), ("int8", 96 + 2)])
def test_the_space_is_known_before_any_picture_and_shrinks_as_it_is_taken(
    images, cache, storage, region_bytes
):
    assert space_needed(tiny_backbone(storage=storage), 1000, cache) == 1000 * 4 * region_bytes
    prepare(images, cache, tiny_backbone(storage=storage))
    taken = sum(path.stat().st_size for path in shards_in(cache))
    assert space_needed(tiny_backbone(storage=storage), 1000, cache) == 1000 * 4 * region_bytes - taken
    assert space_needed(tiny_backbone(storage=storage), 10, cache) == 0


def test_the_first_releases_description_and_later_fields_name_the_same_store(cache):
    (note,) = (FORMAT_1 / "cache" / "features" / "backbones").iterdir()
    released = json.loads(note.read_bytes())
    for description in (released, released | {"commit": "0" * 40, "a later field": 1}):
        backbone = Backbone.from_description(description)
        assert (backbone.precision, backbone.storage) == ("float32", "float16")
        assert Store(cache, backbone.identity()).folder.name == "resnet18-76f1642fcaf3725d"


def test_a_cache_of_format_2_still_opens(cache, monkeypatch):
    """Never regenerate tests/features/format2: users hold caches like it."""
    shutil.copytree(FORMAT_2, cache / "int8")
    shutil.copytree(FORMAT_1 / "cache", cache / "float16")
    images = {path.name: path for path in sorted(FORMAT_1.glob("*.png"))}
    forbid_loading(monkeypatch)
    backbone = Backbone("resnet18", 32, "random", 2, storage="int8")
    assert verify_grids(backbone, cache / "int8") == 0
    exact = prepare(images, cache / "float16", Backbone("resnet18", 32, "random", 2))
    assert_within_half_a_step(everything(prepare(images, cache / "int8", backbone)), everything(exact))


@pytest.mark.slow
def test_a_model_trained_on_int8_and_bfloat16_answers_as_it_was_scored(shapes, tmp_path):
    variant = ["backbone.storage=int8", "backbone.precision=bfloat16", f"cache_dir={tmp_path / 'cache'}"]
    run = support.train(tmp_path / "run", *shapes, *variant)
    assert "resnet18-bfloat16-int8" in shards_in(tmp_path / "cache")[0].parent.name
    answerer = Answerer.load(run / "checkpoints" / "best.ckpt")
    pictures = Path(shapes[-1].partition("=")[2])
    for row in support.predictions(run)[:6]:
        result = answerer.ask(pictures / row["image"], row["question"])
        assert (result.answer, result.confidence) == (
            row["answer"],
            pytest.approx(row["confidence"], abs=1e-3),
        )
