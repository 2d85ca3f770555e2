import os
from pathlib import Path

import pytest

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
