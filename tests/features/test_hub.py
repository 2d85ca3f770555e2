"""The hub's real client, against a stand-in that answers in this process."""

import hashlib
import io
import re
from types import SimpleNamespace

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
from vqa.features.frozen import FrozenNetworks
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
        self.refusal = None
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
        if self.refusal:
            return httpx.Response(401, headers=self.refusal)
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


def test_weights_may_name_a_commit(hub, cache):
    commit = hub.publish(write_siglip, seed=0)
    first = Backbone("siglip_base", 32).describe()
    hub.publish(write_siglip, seed=1)
    hub.move_to_a_new_machine()
    for name in ("siglip_base", "hf-hub:owner/name"):
        keys = {"name": name, "size": 32, "weights": f"hf-hub:owner/name@{commit}"}
        found = FrozenNetworks.named(keys, None, cache).backbone.describe()
        assert (found["digest"], found["commit"]) == (first["digest"], commit)


@pytest.mark.parametrize(
    ("write", "keys", "text"),
    [(write_siglip, {"name": "hf-hub:owner/name", "size": 32}, None), (write_bert, None, "owner/name")],
)
def test_a_resumed_run_gets_the_commit_that_it_stored(hub, cache, write, keys, text):
    def opened(cache_dir, keys, resumed=None):
        networks = FrozenNetworks.named(keys, text, cache_dir, resumed)
        backbone = networks.backbone and networks.backbone.describe()
        values = networks.embed_texts(WORDS) if text else networks.backbone.encode([picture(0)]).values
        return SimpleNamespace(backbone=backbone, text_model=networks.text_description, reading={}), values

    hub.publish(write, seed=0)
    stored, expected = opened(cache, keys)
    hub.publish(write, seed=1)
    hub.move_to_a_new_machine()
    resumed, values = opened(cache / "new", keys, stored)
    assert resumed == stored
    np.testing.assert_array_equal(values, expected)
    if keys:  # a changed key is not overruled, so that the run can refuse it
        assert opened(cache / "new", keys | {"size": 16}, stored)[0].backbone["size"] == 16


@pytest.mark.parametrize("network", ["text model", "backbone"])
@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("GatedRepo", r"Access is restricted\. Accept its licence.*hf auth login"),
        ("RepoNotFound", "no such rep"),
    ],
)
def test_a_refusal_gives_the_hubs_reason(hub, cache, network, code, advice):
    hub.refusal = {"X-Error-Code": code, "X-Error-Message": "Access is restricted."}
    with pytest.raises(VQAError, match=advice):
        NETWORKS[network][1](cache)


@pytest.mark.parametrize("network", NETWORKS)
def test_a_partial_download_is_completed(hub, cache, network):
    write, describe, run = NETWORKS[network]
    commit = hub.publish(write, seed=0)
    description = describe(cache)
    expected = run(description)
    for path in list(hub.folder.glob(f"machine1/*/snapshots/{commit}/*")):
        path.unlink()
        assert describe(cache / path.name) == description
        np.testing.assert_array_equal(run(description), expected)
        assert path.exists()


def test_a_text_model_without_its_tokeniser_is_refused(tmp_path, cache):
    transformers.BertModel(transformers.BertConfig(vocab_size=9, **SIZES)).save_pretrained(tmp_path)
    with pytest.raises(VQAError, match="Cannot load the text model"):
        TextModel(str(tmp_path)).describe(cache)
