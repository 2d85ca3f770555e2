import errno
import os
import shutil
import socket
import subprocess
import sys
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import pytest
import timm
import torch

from tests.features.helpers import (
    assert_serves,
    picture,
    prepare,
    shards_in,
    stored_keys,
    tiny_backbone,
)
from vqa import digests
from vqa.errors import VQAError
from vqa.features import extractor
from vqa.features.backbone import Backbone
from vqa.features.cache import store
from vqa.features.extraction import verify_grids

pytestmark = pytest.mark.usefixtures("small_shards")


@pytest.mark.slow
def test_two_jobs_share_the_work_and_a_kill_loses_only_the_shard_in_progress(images, cache, monkeypatch):
    command = [sys.executable, "-m", "tests.features.job", images["0.png"].parent, cache]
    job = subprocess.Popen(
        command, cwd=Path(__file__).parents[2], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    while_waiting = []

    def kill(_seconds):
        while_waiting.append((len(stored_keys(cache)), len(list(cache.rglob("*.partial")))))
        job.kill()
        job.wait()

    monkeypatch.setattr(extractor, "sleep", kill)
    with job:
        assert job.stdout.readline().strip() == b"stalled"
        (finished,) = shards_in(cache)
        written = finished.stat().st_mtime_ns
        assert_serves(prepare(images, cache), images)
    assert while_waiting == [(6, 1)]  # the job's first shard, and the two images that it had not claimed
    assert finished.stat().st_mtime_ns == written
    assert len(stored_keys(cache)) == 10
    assert list(cache.rglob("*.partial")) == list(cache.rglob("*.claim")) == []


def test_a_job_waits_for_anothers_images_and_takes_them_over_if_it_gives_up(images, cache, monkeypatch):
    other = store.Store(cache, tiny_backbone().identity())
    claim = other.claim(deque(digests.digest_file(path) for path in images.values()), limit=3)
    stored_while_waiting = []

    def give_up(_seconds):
        stored_while_waiting.append(len(stored_keys(cache)))
        other.release(claim)

    monkeypatch.setattr(extractor, "sleep", give_up)
    assert_serves(prepare(images, cache), images)
    assert stored_while_waiting == [7]


def test_another_machines_work_stands_until_it_falls_silent_even_if_its_lock_is_unseen(
    images, cache, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(socket, "gethostname", lambda: "another-node")
        other = store.Store(cache, tiny_backbone().identity())
        claim = other.claim(deque(digests.digest_file(path) for path in images.values()), limit=3)
    claim.lock.release()  # as it looks from here, where locks are local to a machine
    claim.partial.write_bytes(b"half a shard")
    while_waiting = []

    def fall_silent(_seconds):
        while_waiting.append((len(stored_keys(cache)), claim.partial.exists()))
        long_ago = claim.path.stat().st_mtime - store.LEASE_SECONDS - 1
        os.utime(claim.path, (long_ago, long_ago))

    monkeypatch.setattr(extractor, "sleep", fall_silent)
    assert_serves(prepare(images, cache), images)
    assert while_waiting == [(7, True)]
    assert not claim.partial.exists()


def test_a_shard_that_is_removed_as_it_is_written_is_not_blamed_on_the_disk(images, cache, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: [path.unlink() for path in cache.rglob("*.partial")])
    with pytest.raises(VQAError, match="another process removed a shard"):
        prepare(images, cache)


def test_a_full_disk_loses_only_the_shard_in_progress(images, cache, monkeypatch):
    def fail_once_full(_descriptor):
        if len(shards_in(cache)) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail_once_full)
        with pytest.raises(VQAError, match=r"No space left on device.*finished shards are kept"):
            prepare(images, cache)
    assert len(stored_keys(cache)) == 8
    assert list(cache.rglob("*.partial")) == list(cache.rglob("*.claim")) == []
    assert_serves(prepare(images, cache), images)
    assert len(stored_keys(cache)) == 10


def test_a_changed_image_is_never_served_its_old_grid(images, cache):
    old = prepare(images, cache).read([2]).values
    picture(99).save(images["2.png"])
    grids = prepare(images, cache)
    assert not torch.equal(grids.read([2]).values, old)
    assert_serves(grids, images)


def test_an_image_that_changes_during_extraction_is_not_stored_under_its_old_key(images, cache, monkeypatch):
    def change_then_start(*arguments):
        picture(99).save(images["2.png"])
        return ThreadPoolExecutor(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(extractor, "ThreadPoolExecutor", change_then_start)
        with pytest.raises(VQAError, match=r"2\.png changed"):
            prepare(images, cache)
    picture(2).save(images["2.png"])
    assert_serves(prepare(images, cache), images)


@pytest.mark.slow
@pytest.mark.parametrize("change", [{"name": "test_efficientnet"}, {"size": 56}, {"layer": 2}])
def test_another_backbone_or_size_is_never_served_old_grids(images, cache, change):
    prepare(images, cache)
    assert_serves(prepare(images, cache, tiny_backbone(**change)), images, tiny_backbone(**change))


@pytest.mark.slow
@pytest.mark.parametrize("change", [{"mean": [0.1, 0.2, 0.3]}, {"interpolation": "bicubic"}])
def test_other_preprocessing_is_never_served_old_grids(images, cache, change):
    prepare(images, cache)
    other = Backbone.from_description(tiny_backbone().describe() | change)
    assert_serves(prepare(images, cache, other), images, other)
    assert len(stored_keys(cache)) == 20


@pytest.mark.slow
def test_other_weights_at_the_same_path_are_never_served_old_grids(images, cache, tmp_path):
    weights = str(tmp_path / "weights.pth")
    for seed in (0, 1):
        torch.manual_seed(seed)
        torch.save(timm.create_model("test_resnet").state_dict(), weights)
        assert_serves(
            prepare(images, cache, tiny_backbone(weights=weights)), images, tiny_backbone(weights=weights)
        )
    assert len(stored_keys(cache)) == 20


def test_a_shard_copied_into_another_backbones_folder_is_refused(images, cache):
    prepare(images, cache, tiny_backbone(size=56))
    stranger = shards_in(cache)[0]
    prepare(images, cache)
    shutil.copy(stranger, store.Store(cache, tiny_backbone().identity()).folder)
    with pytest.raises(VQAError, match=rf"(?s)another backbone.*{stranger.name}"):
        prepare(images, cache)


@pytest.mark.slow
@pytest.mark.parametrize("kept", [0, 0.5, 0.99])
def test_a_truncated_shard_is_named_and_one_repair_rebuilds_it(images, cache, kept):
    opened_before = prepare(images, cache)
    shard = shards_in(cache)[1]
    os.truncate(shard, int(shard.stat().st_size * kept))
    for use in (lambda: prepare(images, cache), lambda: opened_before.read(range(10))):
        with pytest.raises(VQAError, match=rf"(?s)truncated.*{shard.name}.*vqa-extract repair=true"):
            use()
    assert verify_grids(tiny_backbone(), cache, repair=True) == 1
    assert_serves(prepare(images, cache), images)


@pytest.mark.slow
def test_verify_finds_an_altered_byte_anywhere(images, cache):
    backbone = tiny_backbone()
    prepare(images, cache, backbone)
    assert verify_grids(backbone, cache) == 0
    shard = shards_in(cache)[0]
    original = shard.read_bytes()
    for position in range(0, len(original), 397):
        altered = bytearray(original)
        altered[position] ^= 0x10
        shard.write_bytes(altered)
        with pytest.raises(VQAError, match=shard.name):
            verify_grids(backbone, cache)
    assert verify_grids(backbone, cache, repair=True) == 1
    assert_serves(prepare(images, cache), images)


def test_a_newer_format_is_refused_and_not_repaired_away(images, cache):
    prepare(images, cache)
    shard = shards_in(cache)[0]
    with h5py.File(shard, "r+") as file:
        file.attrs["format"] = 3
    shard = shard.rename(shard.with_stem(digests.digest_file(shard)))
    for use in (lambda: prepare(images, cache), lambda: verify_grids(tiny_backbone(), cache, repair=True)):
        with pytest.raises(VQAError, match=r"format 3.*Upgrade"):
            use()
    assert shard.exists()
