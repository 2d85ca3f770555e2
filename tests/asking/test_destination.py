"""Where `vqa-serve` saves."""

from pathlib import Path

import pytest
import torch

from vqa.checkpoint import write_checkpoint
from vqa.errors import VQAError
from vqa.files import replacing
from vqa.reporting.serving.destination import Destination, taught_name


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


def test_a_save_that_finds_no_room_gives_the_cause_and_leaves_nothing(tmp_path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def write(path):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
        try:
            write_checkpoint({"weights": torch.zeros(100_000)}, path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with pytest.raises(VQAError, match=r"^Cannot write .*a-1: File too large\.$"):
        Destination(tmp_path / "a", numbered=True).write(write)
    assert contents(tmp_path) == {}


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("run/best.ckpt", "run/best-taught.ckpt"),
        ("run/saved-v1.5", "run/saved-v1.5-taught.ckpt"),
        ("owner/name-v1.5", "name-v1.5-taught.ckpt"),
    ],
)
def test_the_default_name_is_beside_the_model_or_here_for_a_hub_name(tmp_path, monkeypatch, model, expected):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run" / "saved-v1.5").mkdir(parents=True)
    (tmp_path / "run" / "best.ckpt").touch()
    assert taught_name(Path(model)) == tmp_path / expected
