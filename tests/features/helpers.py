"""Small pictures and a small backbone, for the tests of the feature store."""

import h5py
import numpy as np
import torch
from PIL import Image

from vqa.features.backbone import Backbone
from vqa.features.extraction import prepare_grids
from vqa.features.images import open_image


def tiny_backbone(**keys):
    """2 x 2 regions from a ResNet of half a million random weights."""
    return Backbone(
        **{"name": "test_resnet", "size": 64, "weights": "random", "precision": "float32", **keys}
    )


def prepare(images, cache, backbone=None, **options):
    return prepare_grids(backbone or tiny_backbone(), images, cache, accelerator="cpu", **options)


def picture(seed, size=(24, 16)):
    return Image.fromarray(
        np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), dtype=np.uint8)
    )


def write_pictures(folder, count, first=0):
    folder.mkdir(parents=True, exist_ok=True)
    paths = {f"{seed}.png": folder / f"{seed}.png" for seed in range(first, first + count)}
    for seed, path in enumerate(paths.values(), start=first):
        picture(seed).save(path)
    return paths


def shards_in(cache):
    return sorted(cache.rglob("*.h5"))


def stored_keys(cache):
    """With repeats, so that an image that was extracted twice shows."""
    keys = []
    for path in shards_in(cache):
        with h5py.File(path, "r", locking=False) as file:
            keys += file["keys"][()].tolist()
    return keys


def assert_serves(grids, images, backbone=None):
    """The store gives each image the grid that the network gives it now."""
    fresh = (backbone or tiny_backbone()).encode([open_image(images[name]) for name in grids.images])
    torch.testing.assert_close(grids.read(range(len(grids))).values, fresh.values, rtol=2e-3, atol=1e-4)


def forbid_loading(monkeypatch):
    def refuse(*_):
        raise AssertionError("the network was looked up or loaded")

    monkeypatch.setattr("vqa.features.specs.resolve", refuse)
    monkeypatch.setattr("vqa.features.backbone.build_network", refuse)
