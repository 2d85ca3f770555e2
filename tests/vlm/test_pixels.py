"""Inputs that are computed from each image are read batch by batch."""

import tracemalloc

import numpy as np
import pytest
import torch
from PIL import Image

from tests import support
from vqa import VQAError
from vqa.batching.inputs import Picture, PictureInput, PixelInput
from vqa.datamodules import CustomDataModule

SIZE = 256


class Enlarged(PictureInput):
    name = "enlarged"

    def compute(self, picture):
        return np.asarray(picture.resize((SIZE, SIZE)))


def opened(item, overrides, **keys):
    questions, images = (override.partition("=")[2] for override in overrides[1:])
    data = CustomDataModule(questions=questions, images=images, **keys)
    data.open_new([item], {}, None)
    return data


def test_a_batch_has_each_whole_image_once_as_a_new_image_is_given(shapes):
    pixels = PixelInput(20)
    data = opened(pixels, shapes)
    data.prepare_splits(["train", "val"])
    split = data.splits["val"]
    rows = np.array([7, 0, 8, 1])
    batch = pixels.collate("val", rows)
    assert (batch.values.shape, batch.values.dtype) == ((2, 3, 20, 20), torch.uint8)
    for row, found in zip(rows, batch.values[batch.index], strict=True):
        with Image.open(data.dataset.image_path(split.images[split.image[row]])) as image:
            assert np.array_equal(found.permute(1, 2, 0), image.resize((20, 20)))
            assert torch.equal(found, pixels.live(Picture(image), split).values[0])


@pytest.mark.parametrize("item", [PixelInput(SIZE), Enlarged()])
def test_memory_does_not_hold_the_data_set(item, shapes):
    data = opened(item, shapes)
    data.prepare_splits(["val"])  # so that no import is measured
    tracemalloc.start()
    try:
        data.prepare_splits(["train", "val", "test"])
        item.collate("train", np.arange(3))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 38 * SIZE * SIZE * 3 / 3  # a third of the 38 images


def test_an_unreadable_image_is_found_before_training(tmp_path):
    overrides = support.shapes(tmp_path, (4, 1, 1))
    (tmp_path / "pictures" / "train2.png").write_bytes(b"not an image")
    with pytest.raises(VQAError, match=r"train2\.png.*skip_bad_images"):
        opened(PixelInput(20), overrides).prepare_splits(["train"])
    data = opened(PixelInput(20), overrides, skip_bad_images=True)
    data.prepare_splits(["train"])
    assert data.skipped == {"train2.png"}
