"""One scale for a data set's deep greyscale, and the cache keys that follow from a model's reading."""

import numpy as np
import pytest
from PIL import Image

from tests import support
from tests.features.helpers import forbid_loading, picture, prepare, stored_keys, tiny_backbone
from vqa import Answerer
from vqa.checkpoint import read_checkpoint
from vqa.digests import digest_files
from vqa.errors import VQAError
from vqa.features.images import Reading
from vqa.features.survey import fitted_reading

RELEASED = Reading(version=1)


def scan(level, seed=0, offset=0):
    return np.random.default_rng(seed).integers(offset + level // 2, offset + level, (32, 32), np.uint16)


def saved(folder, scans):
    folder.mkdir(exist_ok=True)
    for number, values in enumerate(scans):
        Image.fromarray(values).save(folder / f"{number}.png")
    return [folder / f"{number}.png" for number in range(len(scans))]


def mean(reading, source):
    return np.asarray(reading.open(source)).mean()


@pytest.mark.parametrize("offset", [0, 32_768])
@pytest.mark.parametrize("seed", range(3))
def test_brighter_scans_read_brighter_whatever_the_outliers(tmp_path, cache, seed, offset):
    levels = np.random.default_rng(seed).permutation(np.arange(500, 3500, 250))
    scans = [scan(level, seed, offset) for level in levels]
    clean_paths = saved(tmp_path / "clean", scans)
    clean = fitted_reading(clean_paths, digest_files(clean_paths, cache), cache)
    for values in scans:
        values[0, 0] = 65_535
    paths = saved(tmp_path / "spoilt", [*scans, np.full((32, 32), 60_000, np.uint16)])
    reading = fitted_reading(paths, digest_files(paths, cache), cache)
    assert reading == clean
    means = [mean(reading, paths[at]) for at in levels.argsort()]
    assert means == sorted(set(means))
    assert means[0] < 30 and means[-1] > 160


def test_a_hot_pixel_does_not_darken_a_scan_that_has_no_data_set():
    values = scan(1000)
    before = mean(Reading(), values)
    values[0, 0] = 65_535
    assert mean(Reading(), values) == pytest.approx(before, abs=0.5)
    assert mean(RELEASED, values) < 4


def test_a_file_its_bytes_and_its_array_read_alike(tmp_path):
    (path,) = saved(tmp_path, [scan(900)])
    reading = Reading(levels=[0, 4000])
    with Image.open(path) as image:
        for source in (path, path.read_bytes(), image, scan(900)):
            np.testing.assert_allclose(
                np.asarray(reading.open(source))[..., 0], scan(900) * 255.0 / 4000, atol=0.51
            )


def test_only_the_images_that_a_reading_changes_are_extracted_again(images, cache, tmp_path, monkeypatch):
    images["scan"] = saved(tmp_path / "scans", [scan(900)])[0]
    readings = [RELEASED, Reading(levels=[0, 4000]), Reading(levels=[0, 2000])]
    for reading in readings:
        expected = tiny_backbone().encode([reading.open(images["scan"])]).values
        found = prepare(images, cache, reading=reading).read([10]).values
        np.testing.assert_allclose(found, expected, rtol=2e-3, atol=1e-4)
    assert len(stored_keys(cache)) == 13
    forbid_loading(monkeypatch)
    prepare(images, cache, reading=RELEASED)


def test_a_stack_is_refused_though_a_released_cache_holds_its_first_page(images, cache, tmp_path):
    images["stack"] = tmp_path / "stack.tiff"
    picture(0).save(images["stack"], save_all=True, append_images=[picture(1), picture(2)])
    assert len(prepare(images, cache, reading=RELEASED)) == 11
    with pytest.raises(VQAError, match=r"stack\.tiff has several pages"):
        prepare(images, cache)


@pytest.mark.slow
def test_a_checkpoint_keeps_the_scale_of_its_training_images(tmp_path):
    levels = {"train": [900, 3000] * 3, "val": [1000, 9000]}
    named = [(split, level) for split in levels for level in levels[split]]
    paths = saved(tmp_path / "scans", [scan(level, seed) for seed, (_, level) in enumerate(named)])
    rows = [
        (path, "Is it bright?", level > 2000, split)
        for path, (split, level) in zip(paths, named, strict=True)
    ]
    run = support.train(tmp_path / "run", *support.table(tmp_path / "table.csv", rows))
    black, white = read_checkpoint(support.best(run))["vqa"]["reading"]["levels"]
    assert 400 < black <= 450 and 2999 <= white < 3100

    answerer = Answerer.load(support.best(run))
    assert np.mean(answerer.read_image(paths[0])) < 30 < 150 < np.mean(answerer.read_image(paths[1]))
    scored = support.evaluate(tmp_path / "scored", f"checkpoint={support.best(run)}", "split=val")
    for path, row in zip(paths[-2:], support.predictions(scored), strict=True):
        assert answerer.ask(path, "Is it bright?").confidence == pytest.approx(row["confidence"], abs=1e-3)
