from pathlib import Path

import pytest

from tests.support import train


@pytest.fixture(scope="session")
def pictures(shapes):
    return Path(shapes[-1].removeprefix("data.images="))


@pytest.fixture(scope="session")
def plain(shapes, tmp_path_factory):
    """A checkpoint of SAN, which has two layers and cannot be taught."""
    return train(tmp_path_factory.mktemp("plain"), *shapes) / "checkpoints" / "best.ckpt"


@pytest.fixture(scope="session")
def learner(shapes, tmp_path_factory):
    """A checkpoint that attends to words, gives evidence and can be taught."""
    run = train(tmp_path_factory.mktemp("learner"), *shapes, "model=memvqa", "memory=exemplar")
    return run / "checkpoints" / "best.ckpt"


@pytest.fixture(params=["DESKTOP", "PHONE"], ids=str.lower)
def screen(browser, request):
    """A tab like `page`, at each of the two sizes."""
    from tests import browser as browsing

    with browsing.open_tab(browser, getattr(browsing, request.param)) as page:
        yield page
