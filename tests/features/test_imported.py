import base64
import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from tests.features.helpers import picture, shards_in, stored_keys
from vqa.errors import VQAError
from vqa.features.backbone import Backbone
from vqa.features.cache import store
from vqa.features.extraction import prepare_grids, verify_grids
from vqa.features.importing.imported import match_images

IDS, COUNTS, WIDTH, HEIGHT = [42, 7, 139], [5, 2, 3], 640, 480
IMAGES = {f"val2014/COCO_val2014_{number:012}.jpg": Path("absent") for number in IDS}
_generator = np.random.default_rng(0)
VALUES = [_generator.normal(size=(count, 6)).astype(np.float32) for count in COUNTS]
FRACTIONS = [_generator.uniform(0.1, 1, size=(count, 4)).astype(np.float32) for count in COUNTS]
BOXES = [boxes * np.float32([WIDTH, HEIGHT, WIDTH, HEIGHT]) for boxes in FRACTIONS]
GRIDS = _generator.normal(size=(3, 2, 2, 6)).astype(np.float16)
SIZES = {"image_w": [WIDTH] * 3, "image_h": [HEIGHT] * 3}


def padded(arrays, filler=0):
    return np.stack([np.pad(a, [(0, 5 - len(a)), (0, 0)], constant_values=filler) for a in arrays])


def hdf5(folder, name="features.h5", **arrays):
    with h5py.File(folder / name, "w") as file:
        file.update(arrays)
    return folder / name


def npz(folder, name="features.npz", **arrays):
    np.savez_compressed(folder / name, **arrays)
    return folder / name


def tsv_rows(encode=lambda array: base64.b64encode(array.tobytes()).decode()):
    return [
        [str(number), str(WIDTH), str(HEIGHT), str(len(values)), encode(boxes), encode(values)]
        for number, values, boxes in zip(IDS, VALUES, BOXES, strict=True)
    ]


def tsv(folder, rows, name="features.tsv", start="", end="\n"):
    (folder / name).write_bytes((start + "".join("\t".join(row) + end for row in rows)).encode())
    return folder / name


def file_per_image(folder, transpose=False):
    (folder / "npz").mkdir()
    for number, values, boxes in zip(IDS, VALUES, BOXES, strict=True):
        values = values.T if transpose else values
        npz(folder / "npz", f"{number}.jpg.npz", x=values, bbox=boxes, image_w=WIDTH, image_h=HEIGHT)
    return folder / "npz"


def group_per_image(folder):
    arrays = {f"{number}/features": values for number, values in zip(IDS, VALUES, strict=True)}
    return hdf5(folder, **arrays, **{f"{n}/boxes": boxes for n, boxes in zip(IDS, FRACTIONS, strict=True)})


def load(file, folder, images=IMAGES, **options):
    backbone = Backbone(
        "imported", file=[str(part) for part in file] if isinstance(file, list) else str(file)
    )
    return prepare_grids(backbone, images, folder / "cache", **options)


REGION_FILES = {
    "tsv": lambda folder: tsv(folder, tsv_rows()),
    "tsv from Windows, with a header and empty rows": lambda folder: tsv(
        folder,
        tsv_rows(),
        start="\ufeffImage_ID\timage_w\timage_h\tnum_boxes\tboxes\tFeatures\r\n",
        end="\r\n\r\n",
    ),
    "tsv of Python 3 bytes": lambda folder: tsv(
        folder, tsv_rows(lambda a: str(base64.b64encode(a.tobytes())))
    ),
    "tsv in parts that overlap": lambda folder: [
        tsv(folder, tsv_rows()[:2], "part.tsv.0"),
        tsv(folder, tsv_rows()[1:], "part.tsv.1"),
    ],
    "tsv with whole numbers as floats": lambda folder: tsv(
        folder, [[f"{cell}.0" for cell in row[:4]] + row[4:] for row in tsv_rows()]
    ),
    "tsv of LXMERT": lambda folder: tsv(
        folder, [[name, h, w, "AA==", "AA==", "AA==", "AA==", *rest] for name, w, h, *rest in tsv_rows()]
    ),
    "hdf5 with counts": lambda folder: hdf5(
        folder, ids=IDS, features=padded(VALUES, 9), boxes=padded(BOXES), num_boxes=COUNTS, **SIZES
    ),
    "hdf5 with spans": lambda folder: hdf5(
        folder,
        image_ids=np.array(IDS, dtype="S"),
        image_features=np.concatenate(VALUES),
        image_bb=np.concatenate(BOXES),
        pos_boxes=[[0, 5], [5, 7], [7, 10]],
        **SIZES,
    ),
    "hdf5 with a group per image": group_per_image,
    "npz padded with zeros": lambda folder: npz(
        folder, ids=list(IMAGES), features=padded(VALUES), boxes=padded(FRACTIONS)
    ),
    "npz per image": file_per_image,
    "npz per image, channels first": lambda folder: file_per_image(folder, transpose=True),
}


@pytest.mark.parametrize("layout", REGION_FILES)
def test_every_layout_gives_the_same_regions_and_boxes(tmp_path, layout, monkeypatch):
    monkeypatch.setattr(store, "SHARD_IMAGES", 2)
    grids = load(REGION_FILES[layout](tmp_path), tmp_path)
    batch = grids.read([0, 1, 2])
    assert torch.equal(batch.values, torch.from_numpy(padded(VALUES)).half())
    assert batch.mask.tolist() == [[region < count for region in range(5)] for count in COUNTS]
    torch.testing.assert_close(batch.boxes, torch.from_numpy(padded(FRACTIONS)))
    assert batch.shape is None
    assert torch.equal(grids.read([2, 1]).values, batch.values[[2, 1], :3])


@pytest.mark.parametrize(
    "write",
    [
        lambda folder: hdf5(folder, ids=IDS, features=GRIDS),
        lambda folder: hdf5(folder, ids=np.float32(IDS), features=GRIDS.transpose(0, 3, 1, 2).astype(">f8")),
        lambda folder: hdf5(folder, **dict(zip(IMAGES, GRIDS, strict=True))),
        lambda folder: npz(folder, **{str(n): grid[None] for n, grid in zip(IDS, GRIDS, strict=True)}),
    ],
)
def test_grids_keep_their_shape_with_channels_first_or_last(tmp_path, write):
    batch = load(write(tmp_path), tmp_path).read([0, 1, 2])
    assert torch.equal(batch.values, torch.from_numpy(GRIDS).flatten(1, 2))
    assert (batch.shape, batch.mask, batch.boxes) == ((2, 2), None, None)


def cut_short(path):
    os.truncate(path, path.stat().st_size - 30)
    return path


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda folder: folder / "absent.h5", "no features at"),
        (lambda folder: tsv(folder, [], "features.pkl"), "none of .h5"),
        (lambda folder: tsv(folder, [[row[0], "inf", *row[2:]] for row in tsv_rows()]), "inf x 480 pixels"),
        (lambda folder: tsv(folder, []), "holds no features"),
        (lambda folder: cut_short(tsv(folder, tsv_rows())), "features.tsv: line 3"),
        (lambda folder: tsv(folder, [row[:5] for row in tsv_rows()]), "line 1: expected image_id"),
        (lambda folder: tsv(folder, [["42", *row[1:]] for row in tsv_rows()]), "42 comes twice"),
        (lambda folder: cut_short(hdf5(folder, ids=IDS, features=GRIDS)), "features.h5.*truncated"),
        (lambda folder: cut_short(npz(folder, ids=IDS, features=GRIDS)), "Cannot import"),
        (lambda folder: hdf5(folder, features=GRIDS), "Add an array `ids`"),
        (lambda folder: hdf5(folder, features=padded(VALUES)), "Add an array `ids`"),
        (lambda folder: hdf5(folder, ids=IDS[:2], features=GRIDS), "2 ids, but not that many rows"),
        (lambda folder: hdf5(folder, ids=IDS, other=GRIDS), "an array `features`"),
        (lambda folder: npz(folder, ids=np.array(IDS, dtype=object), features=GRIDS), "allow_pickle"),
        (
            lambda folder: npz(folder, ids=IDS, features=GRIDS * np.float32("nan")),
            "42 has values that are NaN",
        ),
        (lambda folder: npz(folder, ids=IDS, features=np.float32(GRIDS) * 1e6), "beyond float16"),
        (lambda folder: npz(folder, ids=IDS, features=padded(VALUES), boxes=padded(BOXES)), "Add `image_w`"),
        (
            lambda folder: npz(folder, ids=IDS, features=padded(VALUES), num_boxes=[5, 0, 3]),
            "7 is said to have 0",
        ),
        (lambda folder: npz(folder, a=VALUES[0], b=VALUES[1][:, :4]), "b has 4 channels, but a has 6"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, write, message):
    with pytest.raises(VQAError, match=message):
        load(write(tmp_path), tmp_path)


@pytest.mark.parametrize(
    ("images", "names", "expected"),
    [
        (["a/1.png", "b/1.png"], ["b\\1.png", "a/1"], ["a/1", "b\\1.png"]),
        (["image7", "image17"], ["17", "7"], ["7", "17"]),
        (["scans/left.v2.png"], ["/data/scans/left.v2.JPG", "left"], ["/data/scans/left.v2.JPG"]),
        (["42"], ["COCO_train2014_000000000042"], ["COCO_train2014_000000000042"]),
        (["train/0.png", "test/0.png"], ["0"], [None, None]),  # easy-VQA's ids restart in each split
        (["0.png"], ["train/0.png", "test/0.png"], [None]),
        (["test/0.png"], ["train/0.png"], [None]),
        (["left_7.png"], ["right_7"], [None]),
        (["7.png", "image7.png"], ["7"], ["7", None]),
    ],
)
def test_images_are_matched_by_name_stem_or_number_and_never_by_guess(images, names, expected):
    matched, problems = match_images(images, {name: name for name in names})
    assert [matched.get(image) for image in images] == expected
    assert set(problems) == set(images) - set(matched)


def test_images_without_features_are_listed_and_skipped_only_on_request(tmp_path):
    file, images = tsv(tmp_path, tsv_rows()), {"8.jpg": Path(), **IMAGES, "9.jpg": Path()}
    with pytest.raises(VQAError, match=r"(?s)2 of 5.*8\.jpg: not in the imported.*9\.jpg"):
        load(file, tmp_path, images)
    grids = load(file, tmp_path, images, skip_bad_images=True)
    assert (grids.images, grids.skipped) == (list(IMAGES), ["8.jpg", "9.jpg"])


def test_a_changed_file_is_imported_again_and_an_unchanged_one_is_not(tmp_path):
    for grids in (GRIDS, GRIDS, -GRIDS):
        values = load(hdf5(tmp_path, ids=IDS, features=grids), tmp_path).read([0, 1, 2]).values
        assert torch.equal(values, torch.from_numpy(grids).flatten(1, 2))
    assert len(stored_keys(tmp_path / "cache")) == 6


def test_repair_imports_a_damaged_shard_again(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "SHARD_IMAGES", 2)
    file = tsv(tmp_path, tsv_rows())
    expected = load(file, tmp_path).read([0, 1, 2]).values
    cut_short(shards_in(tmp_path / "cache")[0])
    assert verify_grids(Backbone("imported", file=str(file)), tmp_path / "cache", repair=True) == 1
    assert torch.equal(load(file, tmp_path).read([0, 1, 2]).values, expected)
    assert len(stored_keys(tmp_path / "cache")) == 3


def test_a_checkpoints_features_come_from_the_cache_or_from_another_file(tmp_path):
    file, cache = hdf5(tmp_path, ids=IDS, features=GRIDS), tmp_path / "cache"
    backbone = Backbone("imported", file=str(file))
    expected = prepare_grids(backbone, IMAGES, cache).read([1]).values
    description = backbone.describe()
    file.unlink()
    assert torch.equal(
        prepare_grids(Backbone.from_description(description), IMAGES, cache).read([1]).values, expected
    )

    other = Backbone.from_description(description, str(hdf5(tmp_path, "test.h5", ids=IDS, features=-GRIDS)))
    assert torch.equal(prepare_grids(other, IMAGES, cache).read([1]).values, -expected)
    narrow = Backbone.from_description(description, str(npz(tmp_path, ids=IDS, features=GRIDS[..., :5])))
    with pytest.raises(VQAError, match=r"5 channels.*trained on 6"):
        prepare_grids(narrow, IMAGES, cache)
    shutil.rmtree(cache)
    with pytest.raises(VQAError, match="no features at"):
        prepare_grids(Backbone.from_description(description), IMAGES, cache)
    with pytest.raises(VQAError, match="no network to read a picture"):
        backbone.encode([picture(0)])
