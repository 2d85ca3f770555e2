import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import benchmarks.feeding
from benchmarks.workloads import Bench
from vqa.features.cache import feeding
from vqa.features.cache.feeding import GridFeeder
from vqa.features.cache.shards import write_shard
from vqa.features.cache.store import Store

CPU = torch.device("cpu")
IMAGES = 10


def planted(cache, counts, with_boxes=False):
    """A store of random grids in three shards, with the values and boxes that were written."""
    random = np.random.default_rng(0)
    values = [random.standard_normal((count, 8)).astype(np.float16) for count in counts]
    boxes = [random.random((count, 4), np.float32) for count in counts] if with_boxes else None
    keys = [str(number) for number in range(len(counts))]
    store = Store(cache, {"architecture": "planted"})
    for part in (slice(0, 4), slice(4, 8), slice(8, None)):
        write_shard(store.folder, store.made_by, keys[part], values[part], boxes=boxes and boxes[part])
    return store.refresh().grids({key: key for key in keys}), values, boxes


def padded(arrays, rows):
    return torch.nn.utils.rnn.pad_sequence([torch.from_numpy(arrays[row]) for row in rows], batch_first=True)


def feeder_with_room_for(rows, grids, monkeypatch):
    monkeypatch.setattr(feeding, "spare_memory", lambda _: grids.nbytes // len(grids) * rows)
    monkeypatch.setattr(feeding, "CHUNK_BYTES", grids.nbytes // 3)
    return GridFeeder(grids, CPU, None)


@pytest.fixture
def grids(cache):
    return planted(cache, [4] * IMAGES)[0]


@pytest.mark.parametrize("room", [0, 4, 99])
@pytest.mark.parametrize("ragged", [False, True])
def test_any_rows_arrive_as_written_however_many_are_resident(cache, monkeypatch, room, ragged):
    counts = [5, 1, 3, 2, 6, 1, 4, 2, 7, 3] if ragged else [4] * IMAGES
    grids, values, boxes = planted(cache, counts, with_boxes=ragged)
    feeder = feeder_with_room_for(room, grids, monkeypatch)
    random = np.random.default_rng(1)
    for length in [1, 2, 3, 12] * 8:
        rows = random.integers(0, IMAGES, length)
        batch = feeder.deliver(feeder.read(rows))
        torch.testing.assert_close(batch.values, padded(values, rows), rtol=0, atol=0)
        if ragged:
            assert torch.equal(batch.boxes, padded(boxes, rows))
            assert torch.equal(batch.mask, padded([np.ones(count, bool) for count in counts], rows))
        else:
            assert (batch.mask, batch.boxes) == (None, None)


def test_resident_rows_are_not_read_again(grids, monkeypatch):
    feeder = feeder_with_room_for(6, grids, monkeypatch)
    assert len(feeder.read(np.array([7, 0, 5, 6])).streamed["values"]) == 2
    assert feeder.read(np.array([0, 5])).streamed == {}


def test_it_says_what_is_resident_and_streams_once_closed(grids, monkeypatch):
    assert GridFeeder(grids, CPU, None).describe() == "640B of grids streamed"
    assert GridFeeder(grids, CPU, True).describe() == "640B of grids resident"
    feeder = feeder_with_room_for(6, grids, monkeypatch)
    assert feeder.describe() == "60% of 640B of grids resident"
    assert GridFeeder(grids, CPU, False).describe() == "640B of grids streamed"
    feeder.close()
    assert feeder.describe() == "640B of grids streamed"
    assert torch.equal(feeder.deliver(feeder.read(np.array([0]))).values, grids.read([0]).values)


def test_a_buffer_is_used_again_but_never_while_anything_refers_to_it(grids):
    feeder = GridFeeder(grids, CPU, False)
    expected = grids.read([0, 1]).values[1]
    weight = torch.ones(4, 8, dtype=torch.float16, requires_grad=True)
    batch = feeder.deliver(feeder.read(np.array([0, 1])))
    held = batch.values.data_ptr()
    loss = (batch.values[1] * weight).sum()  # from here on, only autograd holds a view of the buffer
    del batch

    never_delivered = {feeder.read(np.array([2, 3])).streamed["values"].data_ptr() for _ in range(20)}
    assert len(never_delivered) == 1
    assert held not in never_delivered
    loss.backward()
    assert torch.equal(weight.grad, expected)
    both = [feeder.read(np.array([2, 3])) for _ in range(2)]
    assert {staged.streamed["values"].data_ptr() for staged in both} == never_delivered | {held}


def test_threads_that_read_at_once_do_not_share_a_buffer(grids):
    feeder = GridFeeder(grids, CPU, False)
    everything = grids.read(range(IMAGES)).values
    together = threading.Barrier(4)

    def check(rows):
        staged = feeder.read(rows)
        together.wait(timeout=60)
        return torch.equal(feeder.deliver(staged).values, everything[rows])

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(check, np.random.default_rng(0).integers(0, IMAGES, (40, 3))))


def test_the_benchmark_measures_it(tmp_path):
    (figure,) = benchmarks.feeding.feeding(Bench(tmp_path, tmp_path, quick=True, device=CPU))
    assert figure.value > 0
