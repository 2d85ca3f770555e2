"""A stranger's checkpoint runs no code, and any other file gets a message."""

import json
import pickle
import random
import sys
from pathlib import Path

import pytest
import torch

from vqa import Answerer, VQAError
from vqa.checkpoint import ModelConfig
from vqa.models import SAN

PARTS = ["model", "encoder", "attention", "memory"]


class Payload:
    """Makes a file when it is unpickled."""

    def __init__(self, mark):
        self.mark = mark

    def __reduce__(self):
        return exec, (code(self.mark),)


def code(mark):
    return f"open({str(mark)!r}, 'w').close()\n"


@pytest.fixture
def mark(tmp_path):
    """The file that planted code makes."""
    return tmp_path / "ran"


@pytest.fixture
def contents(plain):
    return torch.load(plain, weights_only=True)


@pytest.fixture
def use(tmp_path, pictures):
    """Loads and asks, as the frozen networks are built only then."""

    def use(contents, **options):
        path = tmp_path / "stranger.ckpt"
        path.write_bytes(contents) if isinstance(contents, bytes) else torch.save(contents, path)
        return Answerer.load(path, **options).ask(pictures / "test0.png", "Is it red?")

    return use


@pytest.mark.parametrize("trust", [False, True])
def test_a_pickled_payload_is_not_run(contents, use, mark, trust):
    for stranger in (contents | {"extra": Payload(mark)}, pickle.dumps(Payload(mark), protocol=2)):
        with pytest.raises(VQAError, match="not opened"):
            use(stranger, trust=trust)
    assert not mark.exists()
    pickle.loads(pickle.dumps(Payload(mark)))
    assert mark.exists()  # the payload is live


@pytest.mark.parametrize("part", PARTS)
def test_a_foreign_target_is_imported_only_with_trust(contents, use, mark, tmp_path, monkeypatch, part):
    module, _, name = contents["vqa"]["parts"][part]["_target_"].rpartition(".")
    (tmp_path / "vqa_stranger.py").write_text(f"{code(mark)}from {module} import {name}", encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    contents["vqa"]["parts"][part]["_target_"] = f"vqa_stranger.{name}"
    with pytest.raises(VQAError, match="--trust"):
        use(contents)
    assert not mark.exists()
    use(contents, trust=True)
    del sys.modules["vqa_stranger"]
    assert mark.exists()


@pytest.mark.parametrize(
    "target", ["builtins.exec", "vqa.files.os.system", "vqa.files.Path", "vqa.building.import_module"]
)
def test_a_target_cannot_reach_through_the_package(contents, use, target):
    contents["vqa"]["parts"]["attention"]["_target_"] = target
    with pytest.raises(VQAError, match=r"not part of this project|Cannot import|not a subclass"):
        use(contents)


def test_a_target_nested_in_a_parts_keys_is_not_built(contents, use, mark):
    contents["vqa"]["parts"]["attention"]["hidden"] = {"_target_": "builtins.exec", "_args_": [code(mark)]}
    with pytest.raises(VQAError, match="damaged"):
        use(contents)
    assert not mark.exists()


@pytest.fixture
def repository(tmp_path, mark):
    """A model folder, laid out as on a hub, that asks for its own code to be run."""
    folder = tmp_path / "repository"
    folder.mkdir()
    (folder / "remote.py").write_text(code(mark), encoding="utf-8")
    classes = {"AutoConfig": "remote.Config", "AutoModel": "remote.Model"}
    config = {"model_type": "stranger", "auto_map": classes}
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")
    tokenizer = {"auto_map": {"AutoTokenizer": ["remote.Tokenizer", None]}}
    (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer), encoding="utf-8")
    return folder


def test_a_backbones_remote_code_is_not_run(contents, use, mark, repository):
    config = json.loads((repository / "config.json").read_bytes())
    stranger = {
        "library": "transformers",
        "architecture": "stranger",
        "config": config,
        "source": str(repository),
    }
    contents["vqa"]["backbone"] |= stranger
    with pytest.raises(VQAError, match="never run"):
        use(contents)
    assert not mark.exists()


def test_a_text_models_remote_code_is_not_run(contents, use, mark, repository, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda prompt: "y")  # transformers would otherwise ask
    contents["vqa"]["text_model"] = {"name": str(repository), "digest": "0", "width": 8}
    contents["vqa"]["parts"]["encoder"] = {"_target_": "vqa.models.recall.PretrainedEncoder", "hidden": 16}
    contents["state_dict"] = SAN(ModelConfig.from_header(contents["vqa"])).state_dict()
    with pytest.raises(VQAError, match="Cannot load the text model"):
        use(contents)
    assert not mark.exists()


def test_a_file_cut_anywhere_is_called_truncated(plain, use):
    whole = plain.read_bytes()
    for length in [0, len(whole) - 1, *random.Random(0).sample(range(4, len(whole)), 20)]:
        with pytest.raises(VQAError, match="truncated"):
            use(whole[:length])


@pytest.mark.parametrize(
    "stranger",
    [
        {"state_dict": {"weight": torch.ones(2)}, "pytorch-lightning_version": "2.6.0"},
        torch.ones(2),
        {"vqa": "a word"},
        b"<!doctype html><title>Sign in to download</title>",
        b"version 1\noid sha256:0\nsize 12\n",
        Path(__file__).read_bytes(),
    ],
    ids=["lightning", "tensor", "same key", "web page", "pointer", "script"],
)
def test_another_programs_file_is_called_that(use, stranger):
    with pytest.raises(VQAError, match=r"stranger\.ckpt .*not a checkpoint"):
        use(stranger)


def test_a_newer_format_says_to_upgrade(contents, use):
    contents["vqa"]["format"] += 1
    with pytest.raises(VQAError, match=r"newer.*Upgrade"):
        use(contents)


def test_a_missing_entry_is_called_damage(contents, use):
    for key in ("parts", "vocabulary", "channels"):
        with pytest.raises(VQAError, match="damaged"):
            use(contents | {"vqa": {name: value for name, value in contents["vqa"].items() if name != key}})
    contents["state_dict"].popitem()
    with pytest.raises(VQAError, match="damaged"):
        use(contents)


def test_a_flipped_bit_never_changes_an_answer(plain, use):
    whole = plain.read_bytes()
    expected = use(whole).top
    chance = random.Random(0)
    refused = 0
    for place in [whole.index(b"yellow"), *chance.sample(range(len(whole)), 25)]:
        damaged = bytearray(whole)
        damaged[place] ^= 1 << chance.randrange(8)
        try:
            assert use(bytes(damaged)).top == expected  # a bit of the archive's padding
        except VQAError as error:
            assert "damaged: copy it again" in str(error)
            refused += 1
    assert refused > 15


@pytest.mark.parametrize(
    "change",
    [
        lambda contents: contents["vqa"]["parts"]["attention"].update(hidden=500_000_000_000),
        lambda contents: contents["vqa"]["parts"]["memory"].update(neighbours="many"),
        lambda contents: contents["vqa"]["vocabulary"]["answers"].pop(),
        lambda contents: contents["vqa"]["vocabulary"]["words"].pop(),
        lambda contents: contents["state_dict"]["network.memory._extra_state"]["records"].clear(),
        lambda contents: contents["state_dict"]["network.memory.answers"].add_(100),
    ],
    ids=["huge", "text for a number", "answers", "words", "records", "stored answers"],
)
def test_a_header_that_disagrees_with_the_tensors_is_refused_at_load(change, learner, tmp_path):
    contents = torch.load(learner)
    change(contents)
    torch.save(contents, tmp_path / "changed.ckpt")
    with pytest.raises(VQAError, match=r"is damaged: its contents do not make a model") as refusal:
        Answerer.load(tmp_path / "changed.ckpt")
    assert "allocate" not in str(refusal.value)


@pytest.mark.parametrize("saved", [b"<!doctype html>", b"version https://git-lfs.github.com/spec/v1\n"])
def test_a_failed_download_is_called_that(use, saved):
    with pytest.raises(VQAError, match=r"not a checkpoint.*download it again"):
        use(saved)
