import threading

import pytest

from vqa.datamodules.loading import prefetched


def square(item):
    if item < 0:
        raise ValueError(f"no {item}")
    return item**2


def loader_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("loader")]


@pytest.mark.parametrize("threads", [0, 1, 3])
def test_the_order_is_kept(threads):
    assert list(prefetched(square, [3, 1, 4, 1, 5, 9, 2, 6], threads)) == [9, 1, 16, 1, 25, 81, 4, 36]


def test_a_slow_item_keeps_its_place_while_later_ones_are_made():
    second_is_made = threading.Event()

    def overtaken(item):
        if item == 0:
            assert second_is_made.wait(timeout=60)
        second_is_made.set()
        return item

    assert list(prefetched(overtaken, range(5), 2)) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("threads", [0, 2])
def test_an_error_reaches_the_caller_in_its_turn(threads):
    batches = prefetched(square, [2, -1, 3, 4, 5, 6], threads)
    assert next(batches) == 4
    with pytest.raises(ValueError, match="no -1"):
        next(batches)
    assert loader_threads() == []


def test_an_abandoned_pass_has_read_little_and_leaves_no_thread():
    asked = []
    for _ in prefetched(asked.append, range(1000), 2):
        assert loader_threads()
        break
    assert loader_threads() == []
    assert len(asked) <= 4
