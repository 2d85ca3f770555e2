import json
import os
from pathlib import Path

import huggingface_hub
import pytest
import timm
import torch
import torchvision
import transformers
import yaml
from PIL import Image
from safetensors.torch import save_file

from tests.features.helpers import forbid_loading, picture, tiny_backbone
from vqa.errors import VQAError
from vqa.features import specs
from vqa.features.backbone import Backbone

CONF = Path(__file__).parents[2] / "conf" / "backbone"
SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
PICTURE = picture(0)


def configured(name, **keys):
    return Backbone(**yaml.safe_load((CONF / f"{name}.yaml").read_text(encoding="utf-8")) | keys)


def normalised(backbone):
    description = backbone.describe()
    pixels = torch.tensor(backbone.pixels(PICTURE)) / 255
    return ((pixels - torch.tensor(description["mean"])) / torch.tensor(description["std"])).permute(2, 0, 1)[
        None
    ]


def assert_grid(backbone, expected):
    """`expected`: [1, regions, channels], or a CNN's [1, channels, height, width]."""
    expected = expected.flatten(2).transpose(1, 2) if expected.ndim == 4 else expected
    torch.testing.assert_close(backbone.encode([PICTURE]).values.float(), expected, rtol=2e-3, atol=2e-3)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A hub whose repositories are the folders in `tmp_path`."""

    def download(repository, name, revision=None):
        if not (tmp_path / repository / name).exists():
            raise ConnectionError("the hub is out of reach")
        return str(tmp_path / repository / name)

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return tmp_path


@pytest.fixture
def dino_folder(tmp_path):
    """A transformer with a class token and four registers, as `save_pretrained` leaves it."""
    config = transformers.Dinov2WithRegistersConfig(
        **SMALL, patch_size=4, image_size=32, num_register_tokens=4
    )
    model, folder = transformers.Dinov2WithRegistersModel(config).eval(), tmp_path / "owner" / "dino"
    model.save_pretrained(folder)
    processor = {"image_mean": [0.2, 0.3, 0.4], "image_std": [0.5, 0.6, 0.7], "resample": 2}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor), encoding="utf-8")
    return model.requires_grad_(False), folder


@pytest.mark.parametrize(("name", "channels"), [("vgg16", 512), ("resnet101", 2048), ("dinov2_small", 384)])
def test_the_papers_backbones_give_14_by_14_regions(name, channels, monkeypatch):
    monkeypatch.setattr("vqa.features.networks._randomise", lambda _: None)
    with torch.device("meta"):  # shapes need no weights
        network = configured(name, weights="random").load("meta")
    assert (network.shape, network.channels) == ((14, 14), channels)


@pytest.mark.parametrize(
    ("name", "size", "source"),
    [
        ("vgg16", 448, "timm/vgg16.tv_in1k"),
        ("vgg19", 448, "timm/vgg19.tv_in1k"),
        ("resnet101", 448, "timm/resnet101.tv_in1k"),
        ("resnet50", 448, "timm/resnet50.a1_in1k"),
        ("resnet18", 448, "timm/resnet18.a1_in1k"),
        ("dinov2_small", 196, "facebook/dinov2-small"),
    ],
)
def test_each_name_has_its_published_weights_and_size(hub, name, size, source):
    (hub / source).mkdir(parents=True)
    (hub / source / "model.safetensors").touch()
    spec, found = specs.resolve(configured(name).name, None, None, None)
    assert (spec.size, configured(name).size, found) == (size, size, f"hf-hub:{source}")


def test_building_one_loads_nothing(monkeypatch):
    forbid_loading(monkeypatch)
    assert configured("vgg16").needs_images
    assert not configured("imported", file="features.h5").needs_images


@pytest.mark.slow
def test_a_torchvision_file_gives_torchvisions_features(tmp_path):
    model = torchvision.models.resnet18(num_classes=3).eval().requires_grad_(False)
    path = tmp_path / "resnet18-f37072fd.pth"
    torch.save(model.state_dict(), path)
    stages = torch.nn.Sequential(*model.children())
    for backbone, depth in [
        (Backbone(str(path), size=64), 8),
        (Backbone("resnet18", size=64, weights=str(path), layer=2), 6),
    ]:
        assert_grid(backbone, stages[:depth](normalised(backbone)))


def test_a_timm_transformer_loses_its_class_token_at_any_size(tmp_path):
    model = timm.create_model("test_vit").eval().requires_grad_(False)
    save_file(model.state_dict(), tmp_path / "vit.safetensors")
    backbone = Backbone("test_vit", weights=str(tmp_path / "vit.safetensors"))
    assert_grid(backbone, model.forward_features(normalised(backbone))[:, 1:])
    assert Backbone("test_vit", 48, str(tmp_path / "vit.safetensors")).encode([PICTURE]).shape == (3, 3)


@pytest.mark.parametrize("size", [None, 16])
def test_a_hub_transformer_loses_its_class_and_register_tokens(hub, dino_folder, size):
    model, folder = dino_folder
    backbones = [
        Backbone("hf-hub:owner/dino", size),
        Backbone("hf-hub:owner/out-of-reach", size, weights=str(folder)),
        Backbone(str(folder), size),
    ]
    for backbone in backbones:
        assert backbone.describe()["shape"] == ([4, 4] if size else [14, 14])
        assert backbone.describe()["mean"] == [0.2, 0.3, 0.4]
        assert backbone.identity() == backbones[0].identity()
        assert_grid(backbone, model(normalised(backbone)).last_hidden_state[:, 5:])


def test_a_two_tower_model_gives_its_vision_tower(tmp_path):
    vision = SMALL | {"patch_size": 4, "image_size": 56}
    model = transformers.SiglipModel(
        transformers.SiglipConfig(text_config=SMALL, vision_config=vision)
    ).eval()
    model.requires_grad_(False).save_pretrained(tmp_path)
    backbone = Backbone(str(tmp_path))
    assert_grid(backbone, model.vision_model(normalised(backbone)).last_hidden_state)


def test_a_patch_size_that_the_config_leaves_out_is_its_classs_default(tmp_path):
    config = {"model_type": "siglip", "vision_config": {"model_type": "siglip_vision_model"}}
    (tmp_path / "config.json").write_text(json.dumps(config), encoding="utf-8")
    assert specs.resolve(str(tmp_path), None, None, "random")[0].size == 14 * 16


def test_swin_v2_gives_the_librarys_output_and_a_released_description_its_old_one(tmp_path):
    sizes = {"image_size": 32, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "window_size": 4}
    model = transformers.Swinv2Model(transformers.Swinv2Config(**sizes, pretrained_window_sizes=[2, 2]))
    for parameter in model.eval().requires_grad_(False).parameters():
        parameter.normal_(0, 0.3, generator=torch.Generator().manual_seed(0))
    model.save_pretrained(tmp_path)
    backbone = Backbone(str(tmp_path), 32)
    expected = model(normalised(backbone)).last_hidden_state
    assert_grid(backbone, expected)
    assert_grid(Backbone.from_description(backbone.describe()), expected)

    released = Backbone.from_description(backbone.describe() | {"format": 1})
    assert released.identity() != backbone.identity()
    without = transformers.Swinv2Model(transformers.Swinv2Config(**sizes)).eval().requires_grad_(False)
    without.load_state_dict(model.state_dict())
    assert_grid(released, old := without(normalised(backbone)).last_hidden_state)
    assert (old - expected).abs().max() > 0.01


def test_pictures_are_resized_whole():
    wide = Image.new("RGB", (600, 100))
    wide.paste("red", (0, 0, 30, 100))
    wide.paste("blue", (570, 0, 600, 100))
    backbone = tiny_backbone()
    backbone.load()
    pixels = backbone.pixels(wide)
    assert (pixels[0, 0].tolist(), pixels[-1, -1].tolist()) == ([255, 0, 0], [0, 0, 255])


def test_loading_leaves_the_random_state_alone():
    before = torch.get_rng_state()
    tiny_backbone().load()
    assert torch.equal(torch.get_rng_state(), before)


def test_weights_that_cannot_be_had_stop_the_run(hub):
    with pytest.raises(VQAError, match=r"(?s)timm/resnet18.a1_in1k.*out of reach.*backbone.weights="):
        Backbone("resnet18").load()


def test_weights_that_do_not_fit_are_never_filled_in_at_random(tmp_path, dino_folder):
    model, folder = dino_folder
    partial = {key: value for key, value in model.state_dict().items() if "layer.1." not in key}
    save_file(partial, folder / "model.safetensors")
    with pytest.raises(VQAError, match=r"lacks \d+ of the network's weights"):
        Backbone(str(folder)).load()
    with pytest.raises(VQAError, match=r"lacks \d+ of the network's weights"):
        tiny_backbone(weights=str(folder / "model.safetensors")).load()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"name": "resnet_50"}, "no timm model"),
        ({"name": "resnet50.no_such_tag"}, "no timm model"),
        ({"name": "facebook/dinov2-base"}, "write hf-hub:facebook/dinov2-base"),
        ({"name": __file__}, "does not say which network"),
        ({"weights": "nowhere.pth"}, "not at nowhere.pth"),
        ({"weights": __file__}, "Give a state dict"),
        ({"size": 100_000}, "from 16 to 2048"),
        ({"size": "large"}, "from 16 to 2048"),
        ({"precision": "bf16"}, "auto, float32 or bfloat16"),
        ({"storage": 8}, "float16 or int8"),
        ({"layer": 9}, "backbone.layer=9"),
        ({"file": "features.h5"}, "need both"),
        ({"name": "imported"}, "need both"),
    ],
)
def test_a_wrong_setting_is_explained(keys, message):
    with pytest.raises(VQAError, match=message):
        tiny_backbone(**keys).load()


def test_a_description_is_plain_and_checks_moved_weights(dino_folder, tmp_path):
    model, folder = dino_folder
    original = Backbone(str(folder), 16)
    description = original.describe()
    assert json.loads(json.dumps(description)) == description
    moved = (folder / "model.safetensors").rename(tmp_path / "moved.safetensors")
    with pytest.raises(VQAError, match=r"no model\.safetensors"):
        Backbone.from_description(description).load()
    restored = Backbone.from_description(description, weights=str(moved))
    assert torch.equal(restored.encode([PICTURE]).values, original.encode([PICTURE]).values)

    save_file({key: value + 1 for key, value in model.state_dict().items()}, tmp_path / "other.safetensors")
    with pytest.raises(VQAError, match="that this model was trained on"):
        Backbone.from_description(description, weights=str(tmp_path / "other.safetensors")).load()
    with pytest.raises(VQAError, match="newer format"):
        Backbone.from_description(description | {"format": 3})
    with pytest.raises(VQAError, match="damaged"):
        Backbone.from_description({"format": 1, "name": "resnet18", "source": "random"})


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_pickle_in_a_weights_file_is_not_run(tmp_path):
    torch.save({"weight": MakesFolder(tmp_path / "ran")}, tmp_path / "weights.pth")
    with pytest.raises(VQAError, match="more than tensors"):
        tiny_backbone(weights=str(tmp_path / "weights.pth")).load()
    assert not (tmp_path / "ran").exists()


def test_a_repositorys_own_code_is_not_run(dino_folder, tmp_path):
    _, folder = dino_folder
    (folder / "custom.py").write_text(f"import os; os.mkdir({str(tmp_path / 'ran')!r})", encoding="utf-8")
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    config["auto_map"] = {"AutoConfig": "custom.Config", "AutoModel": "custom.Model"}
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")
    description = Backbone(str(folder), 16).describe()
    (folder / "config.json").write_text(json.dumps(config | {"model_type": "own"}), encoding="utf-8")
    with pytest.raises(VQAError, match="never run"):
        Backbone(str(folder), 16).load()
    assert not (tmp_path / "ran").exists()

    # transformers takes an attention implementation's name for a repository to fetch kernels from.
    for key in ("attn_implementation", "_attn_implementation_internal"):
        description["config"][key] = "not-a-built-in"
    model = Backbone.from_description(description).load().trunk.model
    assert model.config._attn_implementation in ("sdpa", "eager")
    assert not hasattr(model.config, "auto_map")


def test_a_description_cannot_point_timm_at_a_folder_or_file(tmp_path):
    description = tiny_backbone().describe()
    with pytest.raises(VQAError, match="has no architecture"):
        Backbone.from_description(description | {"architecture": f"local-dir:{tmp_path}"}).load()
    ignored = Backbone.from_description(
        description | {"config": {"checkpoint_path": str(tmp_path / "absent")}}
    )
    assert torch.equal(ignored.encode([PICTURE]).values, tiny_backbone().encode([PICTURE]).values)
