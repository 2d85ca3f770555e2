"""What a second start remembers, and that it still sees a change."""

import gc
import hashlib
import sys
from unittest import mock

import pytest

from benchmarks import synthetic
from tests.features.helpers import assert_serves, prepare, shards_in, write_pictures
from vqa import digests
from vqa.batching import parsed
from vqa.cli.entry import importing_torch
from vqa.features.cache import shards


@pytest.fixture(autouse=True)
def files_settle_at_once(monkeypatch):
    monkeypatch.setattr(digests, "CLOCK_TICK_NS", 0)


def test_no_shard_is_opened_unless_it_has_changed(tmp_path):
    images = write_pictures(tmp_path / "images", 3)
    cache = tmp_path / "cache"
    prepare(images, cache)
    with mock.patch.object(shards, "open_shard", side_effect=AssertionError):
        grids = prepare(images, cache)
    assert_serves(grids, images)

    (shard,) = shards_in(cache)
    shard.write_bytes(shard.read_bytes()[:1000])
    with pytest.raises(shards.DamagedShard, match="truncated"):
        prepare(images, cache)


def test_no_question_file_is_read_unless_it_has_changed(tmp_path):
    dataset = synthetic.Synthetic.write(tmp_path / "data", synthetic.DAQUAR.scaled(0.01))
    files = dataset.files("train")

    def assert_digest_is_right():
        expected = hashlib.sha256(b"".join(hashlib.sha256(path.read_bytes()).digest() for path in files))
        assert parsed.SplitCache(dataset, {}, "train", tmp_path / "cache").digest == expected.hexdigest()

    assert_digest_is_right()
    with mock.patch.object(parsed, "sha256_of_file", side_effect=AssertionError):
        assert_digest_is_right()
    files[1].write_bytes(b"other questions")
    assert_digest_is_right()


def test_the_collector_pauses_only_for_torchs_first_import(monkeypatch):
    monkeypatch.setattr(gc, "freeze", freeze := mock.Mock())
    with importing_torch():
        assert gc.isenabled()
    freeze.assert_not_called()

    with mock.patch.dict(sys.modules):
        del sys.modules["torch"]
        with pytest.raises(ImportError), importing_torch():
            assert not gc.isenabled()
            raise ImportError
    assert gc.isenabled()
    freeze.assert_called_once()
