from pathlib import Path

import pytest

from tests.support import train


@pytest.fixture(scope="session")
def pictures(shapes):
    return Path(shapes[-1].removeprefix("data.images="))


@pytest.fixture(scope="session")
def run(shapes, tmp_path_factory):
    """A run that has learned the colours and the sides, and can be taught."""
    overrides = ["memory=exemplar", "trainer.max_epochs=6", "batch_size=12", "optim.lr=2e-2"]
    return train(tmp_path_factory.mktemp("run"), *shapes, *overrides)


@pytest.fixture(scope="session")
def best(run):
    return run / "checkpoints" / "best.ckpt"
