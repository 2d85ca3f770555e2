import pytest
import torch

from tests import tiny_networks

PRETEND = "tests.gpu.pretend.plugin"


def pytest_ignore_collect(collection_path, config):
    """Without a card, `test_without_a_card.py` runs these files in a process with a pretend one."""
    is_pretend = config.pluginmanager.has_plugin(PRETEND)
    applies = {
        "test_gpu.py": torch.cuda.is_available(),
        "test_pretend_device.py": is_pretend,
        "test_without_a_card.py": not is_pretend,
    }
    return None if applies.get(collection_path.name, True) else True


@pytest.fixture(scope="session")
def frozen_networks(tmp_path_factory):
    """The overrides that give `model=recall` tiny networks."""
    text_model = tiny_networks.text_model(tmp_path_factory.mktemp("text-model"))
    return [*text_model, *tiny_networks.two_tower_backbone(tmp_path_factory.mktemp("two-towers"))]
