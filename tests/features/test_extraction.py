import os
import pickle
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from tests.features.helpers import (
    assert_serves,
    forbid_loading,
    picture,
    prepare,
    shards_in,
    stored_keys,
    tiny_backbone,
    write_pictures,
)
from vqa import digests
from vqa.errors import VQAError
from vqa.features import extractor
from vqa.features.backbone import Backbone
from vqa.features.cache import store
from vqa.features.extraction import prepare_grids, verify_grids

FORMAT_1 = Path(__file__).parent / "format1"

pytestmark = pytest.mark.usefixtures("small_shards")


def test_every_image_gets_its_own_grid(images, cache, capsys):
    grids = prepare(images, cache)
    assert grids.images == list(images)
    assert_serves(grids, images)
    batch = grids.read([0])
    assert (batch.values.dtype, batch.shape, batch.mask, batch.boxes) == (torch.float16, (2, 2), None, None)
    assert grids.nbytes == 10 * 4 * grids.channels * 2
    assert f"10 images: {store.in_units(grids.nbytes)}" in capsys.readouterr().err


def test_rows_come_in_any_order_with_repeats_and_survive_pickling(images, cache):
    grids = prepare(images, cache)
    everything = grids.read(range(10)).values
    copy = pickle.loads(pickle.dumps(grids))
    generator = np.random.default_rng(0)
    for length in range(20):
        rows = generator.integers(0, 10, length).tolist()
        assert torch.equal(copy.read(rows).values, everything[rows])


def test_shards_are_plain_hdf5_that_opens_while_another_program_holds_its_lock(images, cache):
    grids = prepare(images, cache)
    key = digests.digest_file(images["5.png"]).encode()
    found = []
    for path in shards_in(cache):
        with h5py.File(path, "r", locking=False) as file:
            assert (file.attrs["format"], file["values"].chunks) == (1, None)
            found += [file["values"][4 * i : 4 * i + 4] for i in np.flatnonzero(file["keys"][()] == key)]
    np.testing.assert_array_equal(found, grids.read([5]).values.numpy())

    fcntl = pytest.importorskip("fcntl")
    with shards_in(cache)[0].open("rb") as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        assert_serves(prepare(images, cache), images)


def test_data_sets_and_copies_share_grids(images, cache, tmp_path):
    prepare(images, cache)
    other = write_pictures(tmp_path / "other", 4, first=8)
    other["copy"] = Path(shutil.copy(other["11.png"], tmp_path / "copy.png"))
    assert_serves(prepare(other, cache), other)
    assert len(stored_keys(cache)) == 12


def test_a_copied_cache_needs_no_network_and_no_model(images, cache, tmp_path, monkeypatch):
    first = tiny_backbone()
    expected = prepare(images, cache, first).read(range(10)).values
    moved = Path(shutil.move(cache, tmp_path / "node"))
    (shards_in(moved)[0].parent / "._left-by-macos.h5").write_bytes(b"\0\5\26\7")
    forbid_loading(monkeypatch)
    for backbone in (tiny_backbone(), Backbone.from_description(first.describe())):
        assert torch.equal(prepare(images, moved, backbone).read(range(10)).values, expected)
        assert backbone.describe() == first.describe()


def test_a_second_start_reads_no_image_but_sees_one_that_kept_its_size_and_date(images, cache, monkeypatch):
    monkeypatch.setattr(digests, "CLOCK_TICK_NS", 0)
    path = images["3.png"] = images["3.png"].with_suffix(".bmp")
    picture(3).save(path)
    prepare(images, cache)
    before = path.stat()
    picture(99).save(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size

    read, digest_file = [], digests.digest_file
    monkeypatch.setattr(digests, "digest_file", lambda path: read.append(path) or digest_file(path))
    assert_serves(prepare(images, cache), images)
    assert read == [path]


def test_a_damaged_note_only_costs_time(images, cache):
    prepare(images, cache)
    for note in cache.rglob("*.json"):
        note.write_bytes(b'{"form')
    assert_serves(prepare(images, cache), images)
    assert len(stored_keys(cache)) == 10


def test_missing_and_corrupt_images_are_listed_together_before_any_extraction(images, cache):
    images["1.png"].unlink()
    images["4.png"].write_bytes(images["4.png"].read_bytes()[:200])
    images["9.png"].write_bytes(b"")
    with pytest.raises(VQAError, match=r"(?s)3 of 10 images.*1\.png.*4\.png.*9\.png.*skip_bad_images=true"):
        prepare(images, cache)
    assert shards_in(cache) == []


def test_corrupt_images_are_skipped_only_on_request(images, cache, monkeypatch):
    for name in ("0.png", "6.png"):
        images[name].write_text("<html>404</html>", encoding="utf-8")
    with pytest.raises(VQAError, match=r"(?s)2 of 10 images.*0\.png.*6\.png"):
        prepare(images, cache)
    images["2.png"].unlink()
    with monkeypatch.context() as patch:
        forbid_loading(patch)  # the refused run's work is kept, and bad files alone do not load the network
        grids = prepare(images, cache, skip_bad_images=True)
    assert grids.skipped == ["0.png", "2.png", "6.png"]
    assert len(grids) == 7
    assert_serves(grids, images)


def test_a_wrong_image_folder_is_refused_at_once_with_the_whole_list(cache, tmp_path, monkeypatch):
    forbid_loading(monkeypatch)
    images = {str(number): tmp_path / "nowhere" / f"{number}.jpg" for number in range(50)}
    with pytest.raises(VQAError, match=r"(?s)and 30 more.*None can be used") as refusal:
        prepare(images, cache, skip_bad_images=True)
    (listing,) = cache.rglob("*.txt")
    assert str(listing) in str(refusal.value)
    assert len(listing.read_text(encoding="utf-8").splitlines()) == 50


def test_too_little_disk_is_refused_before_any_work(images, cache, monkeypatch):
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=2000))
    with pytest.raises(VQAError, match=r"need 7\.83kB.*2\.00kB free.*cache_dir="):
        prepare(images, cache)
    assert shards_in(cache) == []


def backbone_with_memory_for(most_images, error):
    """Returns it, and the sizes of the batches that it is given."""
    backbone = tiny_backbone()
    sizes = []

    def allocate(_module, inputs):
        sizes.append(len(inputs[0]))
        if sizes[-1] > most_images:
            raise error

    backbone.load().register_forward_pre_hook(allocate)
    return backbone, sizes


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError("CUDA out of memory"), RuntimeError("MPS backend out of memory")]
)
def test_the_batch_is_halved_until_it_fits(images, cache, error):
    backbone, sizes = backbone_with_memory_for(1, error)
    assert_serves(prepare(images, cache, backbone), images)
    assert sizes == [4, 2] + [1] * 10
    with pytest.raises(VQAError, match=r"on one image.*backbone\.size"):
        prepare(images, cache / "another", backbone_with_memory_for(0, error)[0])


def test_several_shards_are_written_at_once_behind_a_gpu(images, cache, monkeypatch):
    all_three = threading.Barrier(3)
    write_shard = extractor.write_shard

    def write_together(*arguments, **options):
        all_three.wait(timeout=60)
        write_shard(*arguments, **options)

    behind_a_gpu = extractor.background_writes_on(torch.device("cuda"))
    monkeypatch.setattr(extractor, "background_writes_on", lambda _: behind_a_gpu)
    monkeypatch.setattr(extractor, "write_shard", write_together)
    assert_serves(prepare(images, cache), images)
    assert len(stored_keys(cache)) == 10


def test_decoders_follow_the_jobs_cores_and_not_the_machines(images, cache, monkeypatch):
    pools = []
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {4, 5, 6}, raising=False)
    monkeypatch.setattr(
        extractor, "ThreadPoolExecutor", lambda size: pools.append(size) or ThreadPoolExecutor(size)
    )
    prepare(images, cache)
    assert pools[0] == 3


@pytest.mark.slow
def test_two_ranks_extract_each_image_once(images, cache):
    images["7.png"].write_bytes(b"not a picture")
    port = os.environ.get("MASTER_PORT")
    grids = prepare(images, cache, devices=2, skip_bad_images=True)
    assert grids.skipped == ["7.png"]
    assert_serves(grids, images)
    assert len(stored_keys(cache)) == 9
    assert len(shards_in(cache)) == 2  # made by the ranks: this process's shards hold only four images
    assert os.environ.get("MASTER_PORT") == port


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_gives_the_cpus_grids(images, cache):
    on_gpu = prepare_grids(tiny_backbone(), images, cache / "gpu", accelerator="cuda").read(range(10), True)
    assert on_gpu.values.is_pinned()
    on_cpu = prepare(images, cache).read(range(10))
    torch.testing.assert_close(on_gpu.values, on_cpu.values, rtol=0.02, atol=0.02)


def test_a_cache_of_format_1_still_opens(cache, monkeypatch):
    """Never regenerate tests/features/format1: users hold caches like it."""
    shutil.copytree(FORMAT_1 / "cache", cache)
    images = {path.name: path for path in sorted(FORMAT_1.glob("*.png"))}
    backbone = Backbone("resnet18", size=32, weights="random", layer=2)
    with monkeypatch.context() as patch:
        forbid_loading(patch)
        assert verify_grids(backbone, cache) == 0
        grids = prepare(images, cache, backbone)
    assert grids.read([0, 1]).values.shape == (2, 16, 128)
    assert_serves(grids, images, Backbone.from_description(backbone.describe()))
