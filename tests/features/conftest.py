import pytest

from tests.features.helpers import write_pictures
from vqa.features.cache import store


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr(store, "SHARD_IMAGES", 4)


@pytest.fixture
def images(tmp_path):
    return write_pictures(tmp_path / "images", 10)


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"
