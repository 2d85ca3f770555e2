import pytest

from vqa.features import specs
from vqa.features.captions import has_text_tower

SIGLIP = {"library": specs.ALIGNED, "layer": None, "digest": "0" * 32}


@pytest.mark.parametrize(
    ("description", "expected"),
    [
        (SIGLIP, True),
        (SIGLIP | {"layer": 0}, False),
        (SIGLIP | {"digest": specs.RANDOM}, False),
        (SIGLIP | {"library": "transformers"}, False),
        ({"name": "imported", "digest": "0" * 32}, False),
        (None, False),
    ],
)
def test_only_the_last_layer_of_trained_weights_lies_in_the_text_towers_space(description, expected):
    assert has_text_tower(description) is expected
