import functools
import os
import re
from pathlib import Path
from unittest import mock

import pytest
from hydra._internal.hydra import Hydra
from hydra.types import RunMode

from tests import support

SHARED = Path(__file__).resolve().parents[2] / "shared"

os.environ.pop("VQA_DATA_DIR", None)  # keeps the tests away from the user's data
os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests run in several processes
if (SHARED / "nltk_data").is_dir():
    os.environ.setdefault("NLTK_DATA", str(SHARED / "nltk_data"))


@pytest.fixture(scope="session", autouse=True)
def cache_dir(tmp_path_factory):
    """Keeps the tests out of the user's feature cache."""
    folder = tmp_path_factory.mktemp("cache")
    os.environ["VQA_CACHE_DIR"] = str(folder)
    return folder


@pytest.fixture(scope="session", autouse=True)
def hydra_composes_once():
    """Hydra composes a command's config a first time only to read `hydra.mode`, which few commands set.

    That is a third of a tiny run's time.
    """

    def get_mode(self, config_name, overrides, compose=Hydra.get_mode):
        if "hydra.mode=RUN" in overrides:
            return RunMode.RUN
        may_set_mode = re.search("experiment=|hydra.mode=", " ".join(overrides))
        return compose(self, config_name, overrides) if may_set_mode else None

    with mock.patch.object(Hydra, "get_mode", get_mode):
        yield


@pytest.fixture(autouse=True)
def no_wordnet_download(monkeypatch):
    monkeypatch.setattr("nltk.download", lambda *_, **__: False)


@pytest.fixture
def with_wordnet(no_wordnet_download):
    from vqa.metrics import wordnet

    if not wordnet.available():
        pytest.skip("needs WordNet in NLTK_DATA")


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "data").is_dir():
        pytest.skip("needs the real data sets in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """The overrides of a made-up data set: 72 training, 21 validation and 21 test questions."""
    return support.shapes(tmp_path_factory.mktemp("shapes"))


@pytest.fixture(scope="session")
def text_model(tmp_path_factory):
    """The override of a tiny sentence encoder with random weights."""
    from tests import tiny_networks

    return tiny_networks.text_model(tmp_path_factory.mktemp("text_model"))


@pytest.fixture(scope="session")
def fusion_model(tmp_path_factory):
    """The override of a tiny fusion network with random weights."""
    from tests import tiny_networks

    return tiny_networks.fusion_model(tmp_path_factory.mktemp("fusion_model"))


@pytest.fixture(scope="session")
def trained(shapes, cache_dir, tmp_path_factory, request):
    """`trained("model=memvqa")` is the folder of a tiny run on `shapes`, which is trained once a session.

    Tests share it, so one that writes there takes `support.copied(run, tmp_path / "run")`.
    """

    def trained(*overrides):
        return train(*(override for override in overrides if override != "model=san"))  # the default

    @functools.cache
    def train(*overrides):
        reads_text = re.search("recall|ensemble|best|balanced|pretrained", " ".join(overrides))
        text = request.getfixturevalue("text_model") if reads_text else []
        fusion = request.getfixturevalue("fusion_model") if "experiment=best" in overrides else []
        settings = [*shapes, *text, *fusion, f"cache_dir={cache_dir}", "batch_size=16"]
        return support.train(tmp_path_factory.mktemp("trained"), *settings, *overrides)

    return trained


@pytest.fixture(scope="module")
def browser():
    from tests.browser import open_browser  # the other tests need no Playwright

    with open_browser() as browser:
        yield browser


@pytest.fixture
def page(browser):
    from tests.browser import open_tab

    with open_tab(browser) as page:
        yield page
