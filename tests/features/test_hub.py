"""The hub's real client, against a stand-in that answers in this process."""

import hashlib
import io
import re

import huggingface_hub
import numpy as np
import pytest
import sentencepiece
import torch
import transformers
from huggingface_hub.utils import _http, httpx

from tests.features.helpers import picture
from vqa.errors import VQAError
from vqa.features.backbone import Backbone
from vqa.features.captions import TextTower
from vqa.features.text_model import TextModel

pytestmark = pytest.mark.slow

SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
WORDS = ["a red box", "a blue photo of it"]


class Hub:
    """One repository, under any name."""

    def __init__(self, folder, monkeypatch):
        self.folder = folder
        self.monkeypatch = monkeypatch
        self.commits = {}
        self.requests = 0
        self.machines = 0
        self.move_to_a_new_machine()

    def move_to_a_new_machine(self):
        self.machines += 1
        cache = self.folder / f"machine{self.machines}"
        self.monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(cache))

    def publish(self, write, seed):
        self.head = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        folder = self.folder / self.head
        folder.mkdir()
        torch.manual_seed(seed)
        write(folder)
        self.commits[self.head] = {path.name: path.read_bytes() for path in folder.iterdir()}
        return self.head

    def answer(self, request):
        self.requests += 1
        asked = re.search(r"/resolve/(\w+)/(.+)", request.url.path)
        if asked is None:
            return httpx.Response(404, headers={"X-Error-Code": "EntryNotFound"})
        commit = self.head if asked[1] == "main" else asked[1]
        if commit not in self.commits:
            return httpx.Response(404, headers={"X-Error-Code": "RevisionNotFound"})
        if (data := self.commits[commit].get(asked[2])) is None:
            return httpx.Response(404, headers={"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha1(data).hexdigest()}
        return httpx.Response(200, headers=headers, content=data)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    stand_in = Hub(tmp_path, monkeypatch)
    huggingface_hub.set_client_factory(lambda: httpx.Client(transport=httpx.MockTransport(stand_in.answer)))
    yield stand_in
    huggingface_hub.set_client_factory(_http.default_client_factory)


def write_bert(folder):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "red", "blue", "box"]
    transformers.BertTokenizer(vocab={word: index for index, word in enumerate(words)}).save_pretrained(
        folder
    )
    transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **SIZES)).save_pretrained(folder)


def write_siglip(folder):
    pieces = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(WORDS), model_writer=pieces, model_type="char", minloglevel=2
    )
    (folder / "spiece.model").write_bytes(pieces.getvalue())
    transformers.SiglipTokenizer(str(folder / "spiece.model")).save_pretrained(folder)
    vision = SIZES | {"image_size": 32, "patch_size": 8}
    config = transformers.SiglipConfig(text_config=SIZES | {"vocab_size": 40}, vision_config=vision)
    transformers.SiglipModel(config).save_pretrained(folder)


NETWORKS = {  # how each is published, described, and run from its description
    "text model": (
        write_bert,
        lambda cache: TextModel("owner/name").describe(cache),
        lambda description: TextModel.from_description(description).vectors(WORDS),
    ),
    "backbone": (
        write_siglip,
        lambda _: Backbone("hf-hub:owner/name", 32).describe(),
        lambda description: Backbone.from_description(description).encode([picture(0)]).values.numpy(),
    ),
    "text tower": (
        write_siglip,
        lambda _: Backbone("siglip_base", 32).describe(),
        lambda description: TextTower(description).vectors(WORDS),
    ),
}


@pytest.mark.parametrize("network", NETWORKS)
def test_a_description_gets_its_own_weights_and_asks_the_hub_only_for_what_is_missing(hub, cache, network):
    write, describe, run = NETWORKS[network]
    commit = hub.publish(write, seed=0)
    description = describe(cache)
    assert description["commit"] == commit
    expected = run(description)

    def run_without_the_hub(description):
        before = hub.requests
        np.testing.assert_array_equal(run(description), expected)
        assert hub.requests == before

    assert describe(cache / "another") == description
    run_without_the_hub(description)
    run_without_the_hub(description | {"commit": "f" * 40})  # another commit of the same weights

    hub.publish(write, seed=1)
    hub.move_to_a_new_machine()
    assert describe(cache / "later")["digest"] != description["digest"]
    np.testing.assert_array_equal(run(description), expected)
    run_without_the_hub(description)

    without_commit = {key: value for key, value in description.items() if key != "commit"}
    with pytest.raises(VQAError, match="@COMMIT"):
        run(without_commit)
    where = "name" if network == "text model" else "source"
    run_without_the_hub(without_commit | {where: f"{description[where]}@{commit}"})

    hub.publish(write, seed=0)
    del hub.commits[commit]  # its history was squashed
    hub.move_to_a_new_machine()
    np.testing.assert_array_equal(run(description), expected)


def test_a_text_model_without_its_tokeniser_is_refused(tmp_path, cache):
    transformers.BertModel(transformers.BertConfig(vocab_size=9, **SIZES)).save_pretrained(tmp_path)
    with pytest.raises(VQAError, match="Cannot load the text model"):
        TextModel(str(tmp_path)).describe(cache)
