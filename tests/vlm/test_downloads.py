"""The hub's real client, against a repository that answers in this process."""

import hashlib
import shutil

import huggingface_hub
import pytest
from huggingface_hub.utils import _http, httpx

from vqa import VQAError
from vqa.features.vlm import VLMBackbone

pytestmark = pytest.mark.slow

NAME = "owner/model"
COMMIT = "c" * 40


class Repository:
    def __init__(self, folder):
        self.files = {path.name: path.read_bytes() for path in folder.iterdir()}
        self.state = "open"

    def answer(self, request):
        path = request.url.path
        if self.state == "unreachable":
            raise httpx.ConnectError("no network")
        if "/tree/" in path:
            listing = [{"path": name, "size": len(data)} for name, data in self.files.items()]
            return httpx.Response(200, json=[entry | {"type": "file", "oid": "0"} for entry in listing])
        if path.startswith("/api/"):
            return httpx.Response(200, json={"id": NAME, "sha": COMMIT})
        if self.state == "gated":
            return httpx.Response(401, headers={"X-Error-Code": "GatedRepo"})
        data = self.files[path.rpartition("/")[2]]
        headers = {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(data).hexdigest()}
        return httpx.Response(200, headers=headers, content=data)


@pytest.fixture
def repository(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    stand_in = Repository(tiny())
    huggingface_hub.set_client_factory(lambda: httpx.Client(transport=httpx.MockTransport(stand_in.answer)))
    yield stand_in
    huggingface_hub.set_client_factory(_http.default_client_factory)


def cache_all_but(missing, repository):
    """As another program leaves the cache, which fetched only the files that it needed."""
    shutil.rmtree(huggingface_hub.constants.HF_HUB_CACHE)
    for name in repository.files.keys() - {missing}:
        huggingface_hub.hf_hub_download(NAME, name)


@pytest.mark.parametrize("missing", ["tokenizer.json", "generation_config.json"])
def test_a_partial_cache_is_completed(missing, repository, tiny):
    cache_all_but(missing, repository)
    description = VLMBackbone("vlm", weights=NAME).describe()
    assert description["commit"] == COMMIT
    assert description["digest"] == VLMBackbone("vlm", weights=tiny()).describe()["digest"]

    cache_all_but(missing, repository)
    assert (VLMBackbone.from_description(description).folder() / missing).is_file()


def test_a_whole_cache_needs_no_network(repository, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # between the client's attempts
    cache_all_but(None, repository)
    repository.state = "unreachable"
    description = VLMBackbone("vlm", weights=f"{NAME}@{COMMIT}").describe()
    assert VLMBackbone.from_description(description).folder().name == COMMIT


def test_a_gated_repository_gives_the_hubs_reason(repository):
    repository.state = "gated"
    with pytest.raises(VQAError, match=f"licence at https://huggingface.co/{NAME}, and log in"):
        VLMBackbone("vlm", weights=NAME).describe()
