import logging
import os
from unittest.mock import patch

import pytest

from tests.sweeps.wandb_files import serve


@pytest.fixture
def hydra_workspace(tmp_path, monkeypatch):
    """An empty working directory. What Hydra does to logging, and Lightning to the environment, is undone."""
    monkeypatch.chdir(tmp_path)
    root = logging.getLogger()
    handlers, level = root.handlers[:], root.level
    with patch.dict(os.environ, WANDB_MODE="offline", WANDB_ERROR_REPORTING="false"):
        yield tmp_path
    root.handlers[:] = handlers
    root.setLevel(level)


@pytest.fixture
def wandb_client(hydra_workspace):
    """The real client, with no login, nothing of the user's, and a server that is the test's own."""
    import wandb

    for key in [key for key in os.environ if key.startswith("WANDB_")]:
        del os.environ[key]
    home = str(hydra_workspace / "home")
    os.environ.update(dict.fromkeys(("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"), home))
    with serve() as server:
        os.environ.update(NETRC=f"{home}/netrc", WANDB_ERROR_REPORTING="false", WANDB_BASE_URL=server.address)
        wandb.teardown()
        yield server
        wandb.teardown()
