"""A network cut before its last blocks, and further views of a picture."""

import pickle

import numpy as np
import pytest
import torch
from PIL import Image

from tests.features.helpers import (
    forbid_loading,
    picture,
    prepare,
    stored_keys,
    tiny_backbone,
    write_pictures,
)
from vqa import VQAError
from vqa.features.backbone import Backbone
from vqa.features.networks import build_network
from vqa.features.specs import ALIGNED, NetworkSpec
from vqa.features.tuning import Front, Tail
from vqa.features.views import view_key, view_name, view_of

VIT = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}
VIT |= {"image_size": 32, "patch_size": 8}
RESNET = {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [2, 2]}
# The network, and what the input of its last two blocks holds: rows and channels.
NETWORKS = [
    ("timm", "test_resnet", {}, (16, 48)),
    ("timm", "test_vit", {"reg_tokens": 2}, (4 + 3, 64)),
    ("transformers", "dinov2_with_registers", VIT, (16 + 5, 16)),
    ("transformers", "resnet", RESNET, (64, 16)),
    (ALIGNED, "siglip_vision_model", VIT, (16, 16)),
]


@pytest.mark.slow
@pytest.mark.parametrize(("library", "architecture", "config", "cached_shape"), NETWORKS)
def test_an_untrained_tail_gives_the_frozen_grid(library, architecture, config, cached_shape):
    network = build_network(NetworkSpec(library, architecture, config, size=32), None)
    pixels = torch.from_numpy(np.stack([picture(seed, (32, 32)) for seed in range(3)]))
    front = Front(network, 2, architecture)
    cached = front(pixels).flatten(1, 2)
    assert cached.shape[1:] == cached_shape
    tail = pickle.loads(pickle.dumps(Tail(front)))  # as a spawned rank gets it
    grids = tail.train()(cached)
    torch.testing.assert_close(grids, network(pixels).flatten(1, 2).float(), rtol=5e-3, atol=5e-3)

    grids.square().sum().backward()
    assert all(parameter.grad is not None for parameter in tail.parameters())  # or DDP would refuse
    saved = [key.removeprefix("trunk.") for key in tail.state_dict()]
    whole = list(network.trunk.state_dict())
    first = next(place for place, key in enumerate(whole) if key.startswith(front.first_tuned + "."))
    assert saved[0] == whole[first]
    assert set(saved) <= set(whole[first:])
    assert not any(parameter.requires_grad for parameter in network.parameters())


def test_a_tail_that_reads_no_weights_is_made_whole_by_the_saved_ones():
    backbone = tiny_backbone(tune=1)
    trained = backbone.tail()
    with torch.no_grad():
        for tensor in trained.state_dict().values():
            tensor += 1
    with torch.inference_mode():
        loaded = Backbone.from_description(backbone.describe()).tail(pretrained=False)
    loaded.load_state_dict(trained.state_dict())
    cached = backbone.encode([picture(0)]).values
    assert torch.equal(loaded(cached), trained(cached))
    assert not torch.equal(backbone.tail()(cached), trained(cached))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"tune": 5}, "test_resnet has 4 blocks. Give 4 or fewer"),
        ({"tune": -1}, "backbone.tune is -1"),
        ({"tune": True}, "backbone.tune is True"),
        ({"name": "test_vit", "layer": 2, "tune": 1}, "test_vit cannot be tuned"),
        ({"name": "dinov2_small", "size": 28, "layer": 2, "tune": 1}, "not both"),
        ({"views": 101}, "from 0 to 100"),
        ({"flip": True}, "add backbone.views"),
        ({"views": 1, "flip": "no"}, "true or false"),
    ],
)
def test_what_cannot_be_tuned_or_cropped_is_refused(keys, message):
    with pytest.raises(VQAError, match=message):
        tiny_backbone(**keys).describe()


@pytest.mark.parametrize("key", ["tune", "views"])
def test_imported_features_are_refused(key):
    with pytest.raises(VQAError, match="no tune or views"):
        Backbone("imported", file="features.h5", **{key: 1})


def test_each_cut_has_its_own_store_and_views_share_it(tmp_path):
    images = write_pictures(tmp_path / "pictures", 2)
    for keys in ({}, {"tune": 1}, {"tune": 2}, {"tune": 2, "views": 1}):
        backbone = tiny_backbone(**keys)
        grids = prepare(images, tmp_path, backbone, with_views=images)
        fresh = backbone.encode([picture(0), picture(1)]).values
        torch.testing.assert_close(grids.read([0, 1]).values, fresh, rtol=2e-3, atol=1e-3)
    assert len(list(tmp_path.glob("features/test_resnet-*"))) == 3
    assert not {"tune", "cached", "views", "flip"} & tiny_backbone().describe().keys()


def test_more_views_add_to_those_in_the_cache(tmp_path, monkeypatch):
    images = write_pictures(tmp_path / "pictures", 3)
    training = ["0.png", "1.png"]
    few = prepare(images, tmp_path, tiny_backbone(views=1), with_views=training)
    many = prepare(images, tmp_path, tiny_backbone(views=3), with_views=training)
    assert len(stored_keys(tmp_path)) == len(many) == 3 + 2 * 3
    assert len(many.read(range(len(many))).values.unique(dim=0)) == len(many)
    rows = [many.images.index(name) for name in few.images]
    assert torch.equal(many.read(rows).values, few.read(range(len(few))).values)
    forbid_loading(monkeypatch)
    assert len(prepare(images, tmp_path, tiny_backbone(views=2), with_views=training)) == 3 + 2 * 2


def test_a_bad_picture_is_named_once_and_has_no_views(tmp_path):
    images = write_pictures(tmp_path / "pictures", 3)
    images["1.png"].write_bytes(b"not a picture")
    with pytest.raises(VQAError, match="1 of 3 images"):
        prepare(images, tmp_path, tiny_backbone(views=2), with_views=images)
    images["2.png"].unlink()
    grids = prepare(images, tmp_path, tiny_backbone(views=2), with_views=images, skip_bad_images=True)
    assert grids.images == [view_name("0.png", number) for number in range(3)]
    assert grids.skipped == ["1.png", "2.png"]


@pytest.mark.parametrize("flip", [False, True])
def test_a_view_is_a_large_crop_that_is_mirrored_only_if_asked(flip):
    ramp = Image.fromarray(np.tile(np.arange(200, dtype=np.uint8), (100, 1)))
    for number in range(1, 21):
        key = view_key("digest", number, flip)
        view = np.asarray(view_of(ramp, key))
        assert 75 <= view.shape[0] <= 100 and 150 <= view.shape[1] <= 200
        assert (view[0, 0] > view[0, -1]) == (flip and number % 2 == 1)
        assert view_of(Image.new("RGB", (1, 1)), key).size == (1, 1)
