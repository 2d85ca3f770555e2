"""Where `vqa-serve` saves."""

import errno

import pytest

from vqa.errors import VQAError
from vqa.files import replacing
from vqa.reporting.serving.destination import Destination


def save(destination, text):
    def write(path):
        with replacing(path) as temporary:
            temporary.write_text(text)

    destination.write(write)


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@pytest.mark.parametrize(("numbered", "names"), [(True, ["a-1", "a-2"]), (False, ["a", "a-1"])])
def test_two_servers_each_keep_a_file_of_their_own(tmp_path, numbered, names):
    first, second = (Destination(tmp_path / "a", numbered) for _ in range(2))
    save(first, "one")
    save(second, "two")
    save(first, "one, and more")
    assert contents(tmp_path) == dict(zip(names, ["one, and more", "two"], strict=True))


def test_a_named_file_is_replaced_only_as_it_was_at_the_start(tmp_path):
    (tmp_path / "a").write_text("old")
    first, second = (Destination(tmp_path / "a", numbered=False) for _ in range(2))
    save(first, "one")
    save(second, "two")
    assert contents(tmp_path) == {"a": "one", "a-1": "two"}


def test_a_failed_save_gives_the_cause_and_leaves_nothing(tmp_path):
    def fail(path):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(VQAError, match=r"^Cannot write .*a-1: No space left on device\.$"):
        Destination(tmp_path / "a", numbered=True).write(fail)
    assert contents(tmp_path) == {}
