"""A `Dataset` from outside the package."""

import importlib
import os
import sys
from pathlib import Path

import pytest

from tests import support
from vqa.batching.parsed import SplitCache
from vqa.data.dataset import Dataset
from vqa.data.example import Example
from vqa.data.opening import open_dataset
from vqa.errors import VQAError
from vqa.metrics import Scoring

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_metric"


class Listed(Dataset):
    splits = ("train",)

    def __init__(self, data_dir, ids=(0, 1), scoring="exact"):
        self.ids = ids
        self.scoring = scoring

    def files(self, split):
        return []

    def read(self, split):
        return [Example(n, "a", "what?", answer) for n, answer in zip(self.ids, ("Red.", "red"), strict=True)]

    def image_path(self, image):
        return Path(image)


@pytest.mark.slow
def test_the_example_brings_its_own_metric(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("PYTHONPATH", os.environ.get("PYTHONPATH", ""))
    (tmp_path / "readings").mkdir()
    for split, readings in {"train": [100], "val": [100, 104, 110, "off"]}.items():
        rows = "".join(f"a.png,How many bar?,{reading}\n" for reading in readings)
        (tmp_path / "readings" / f"{split}.csv").write_text("gauge,question,reading\n" + rows)
    keys = ["--config-dir", EXAMPLE, "data=readings", "model=guess", f"data_dir={tmp_path}"]
    scores = support.metrics(support.train(tmp_path / "run", *keys))["val"]
    assert (scores["accuracy"], scores["exact_match"]) == (50, 25)


def test_an_unknown_scoring_is_refused_when_the_data_set_is_opened(tmp_path):
    with pytest.raises(VQAError, match=r"Listed.scoring is 'bleu'.*exact, wups.*vqa.metrics.Scoring"):
        open_dataset({"_target_": f"{__name__}.Listed", "scoring": "bleu"}, tmp_path)


def test_a_scoring_needs_a_known_rule_and_a_headline():
    with pytest.raises(VQAError, match="key 'lower' is not known"):
        Scoring("lower", {"accuracy": max})
    with pytest.raises(VQAError, match="named 'accuracy'"):
        Scoring("text", {"bleu": max})


@pytest.mark.parametrize("ids", [(7, 7), (7, "7")])
def test_a_repeated_question_id_is_refused(tmp_path, ids):
    with pytest.raises(VQAError, match="train split has the question id 7 more than once"):
        _ = SplitCache(Listed(tmp_path, ids), {}, "train", tmp_path).parsed


def test_a_checkpoints_rule_replaces_the_data_sets(tmp_path):
    def answers(key):
        return SplitCache(Listed(tmp_path), {}, "train", tmp_path, key).parsed.answers

    assert [answers(None), answers("custom"), answers(None)] == [["Red."], ["Red.", "red"], ["Red."]]


def test_an_edit_to_its_source_is_noticed(tmp_path, monkeypatch):
    source = tmp_path / "edited_dataset.py"
    source.write_text(f"from {__name__} import Listed\nclass Edited(Listed): pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    dataset = importlib.import_module("edited_dataset").Edited(tmp_path)
    before = SplitCache(dataset, {}, "train", tmp_path).path
    assert SplitCache(dataset, {}, "train", tmp_path).path == before
    source.write_text(source.read_text() + "# edited\n")
    assert SplitCache(dataset, {}, "train", tmp_path).path != before


def test_a_class_typed_at_a_prompt_is_never_stale(tmp_path):
    typed = type("Typed", (Listed,), {"__module__": "a_prompt"})
    caches = [SplitCache(typed(tmp_path, ids), {}, "train", tmp_path) for ids in [(0, 1), (2, 3)]]
    assert [cache.examples()[0].question_id for cache in caches] == [0, 2]
