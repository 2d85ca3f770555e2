from pathlib import Path

import pytest

from tests.support import best


@pytest.fixture(scope="session")
def pictures(shapes):
    return Path(shapes[-1].removeprefix("data.images="))


@pytest.fixture(scope="session")
def plain(trained):
    """A checkpoint of SAN, which has two layers and cannot be taught."""
    return best(trained())


@pytest.fixture(scope="session")
def learner(trained):
    """A checkpoint that attends to words, gives evidence and can be taught."""
    return best(trained("model=memvqa", "memory=exemplar"))


@pytest.fixture(params=["DESKTOP", "PHONE"], ids=str.lower)
def screen(browser, request):
    """A tab like `page`, at each of the two sizes."""
    from tests import browser as browsing

    with browsing.open_tab(browser, getattr(browsing, request.param)) as page:
        yield page
