from functools import cache

import pytest


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Gives the folder of a family's tiny model."""
    from tests.vlm import families

    return cache(lambda family="idefics3": families.write(family, tmp_path_factory.mktemp(family)))
