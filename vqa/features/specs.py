"""From a backbone's name to its spec (architecture and preprocessing) and its weights file."""

import contextlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from vqa.digests import digest_file
from vqa.errors import VQAError
from vqa.features import hub

RANDOM = "random"
HUB = "hf-hub:"
ALIGNED = "siglip_patches"  # a library whose regions lie in the space of the model's own text tower
SIGLIP = HUB + "google/siglip-base-patch16-224"
CNN_SIZE = 448  # both papers; 14 x 14 regions at a stride of 32
GRID_SIDE = 14
IMAGENET_MEAN, IMAGENET_STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
CONFIG_FILES = ("config.json", "preprocessor_config.json")

_TIMM_NAMES = {
    "vgg16": "vgg16.tv_in1k",
    "vgg19": "vgg19.tv_in1k",
    "resnet101": "resnet101.tv_in1k",
    "resnet50": "resnet50.a1_in1k",
    "resnet18": "resnet18.a1_in1k",
}
# Settings that would make timm or transformers fetch or load something. Swin V2's window sizes only look so.
_LOADER_KEY = re.compile(
    r"^_|auto_map|implementation|kernels|quantiz|pretrained(?!_window_sizes$)|backbone|checkpoint|cache_dir"
    r"|remote|custom|weights"
)
# These say nothing about the image network; labels alone can be megabytes.
_IRRELEVANT = {"id2label", "label2id", "text_config", "architectures", "transformers_version", "model_type"}


@dataclass(frozen=True)
class NetworkSpec:
    """All that decides a grid's values besides the image. Plain data: checkpoints and shards hold it."""

    library: str  # "timm", "transformers" or ALIGNED
    architecture: str
    config: dict[str, Any] = field(default_factory=dict)
    size: int = CNN_SIZE
    layer: int | None = None
    mean: list[float] = field(default_factory=lambda: IMAGENET_MEAN)
    std: list[float] = field(default_factory=lambda: IMAGENET_STD)
    interpolation: str = "bicubic"
    digest: str = RANDOM  # of the weights file


_DINOV2_SMALL = NetworkSpec(
    "transformers",
    "dinov2",
    {
        "hidden_size": 384,
        "num_hidden_layers": 12,
        "num_attention_heads": 6,
        "patch_size": 14,
        "image_size": 518,
    },
    size=196,
)


def resolve(name: str, size: int | None, layer: int | None, weights: str | None) -> tuple[NetworkSpec, str]:
    """The spec, and the source of its weights: `random`, `hf-hub:OWNER/NAME` or a local path."""
    if weights is not None and weights != RANDOM and not weights.startswith(HUB):
        weights_file(weights)  # a mistyped path is reported before anything is fetched
        weights = str(Path(weights).expanduser().absolute())

    def described_at(default: str) -> NetworkSpec:
        return _from_config(
            weights if weights and weights != RANDOM and _find(weights, "config.json") else default
        )

    source: str | None
    if name == "dinov2_small":
        spec, source = _DINOV2_SMALL, HUB + "facebook/dinov2-small"
    elif name == "siglip_base":
        spec, source = replace(described_at(SIGLIP), library=ALIGNED), SIGLIP
    elif name.startswith(HUB):
        spec, source = described_at(name), name
    elif is_local(name):
        path = Path(name).expanduser().absolute()
        spec, source = _from_local(path), str(path)
    else:
        spec, source = _from_timm(_TIMM_NAMES.get(name, name))

    source = weights or source
    if source is None:
        raise VQAError(f"timm has no pretrained weights for {name} on the hub. Give backbone.weights=FILE.")
    digest = RANDOM if source == RANDOM else digest_file(weights_file(source))
    return replace(spec, size=size or spec.size, layer=layer, digest=digest), source


def is_local(name: str) -> bool:
    """Whether a name is a path. A stray folder that is called `resnet50` does not replace the network."""
    if name.startswith(HUB) or name in _TIMM_NAMES or name in ("dinov2_small", "siglip_base"):
        return False
    return Path(name).expanduser().exists()


def local_files(name: str, weights: str | None) -> list[Path]:
    """The files on this machine, outside the hub's cache, that a backbone depends on."""
    sources = [name] if is_local(name) else []
    sources += [] if weights is None or weights == RANDOM or weights.startswith(HUB) else [weights]
    files = [weights_file(source).absolute() for source in sources]
    return [path for file in files for path in (file, *map(file.with_name, CONFIG_FILES)) if path.is_file()]


def strip_loader_keys(value: Any) -> Any:
    """A copy of a stranger's settings that is safe to build a network from."""
    if isinstance(value, dict):
        return {
            key: strip_loader_keys(item) for key, item in value.items() if not _LOADER_KEY.search(str(key))
        }
    return [strip_loader_keys(item) for item in value] if isinstance(value, list) else value


def weights_file(source: str) -> Path:
    path = Path(source).expanduser()
    if not source.startswith(HUB) and not path.is_dir():
        if not path.is_file():
            raise VQAError(f"The backbone's weights are not at {path}. Give their file or folder.")
        return path
    if (found := _find(source, *WEIGHT_FILES)) is None:
        raise VQAError(
            f"Found no {' or '.join(WEIGHT_FILES)} at {source}. Check the name, or give the weights "
            "with backbone.weights=FILE."
        )
    return found


def described_weights(description: Mapping[str, Any]) -> Path:
    """The very file that a description was made from, whatever its publisher has done since."""
    source = str(description["source"])
    if repository := repository_of(source):
        for path in hub.versions(repository, description.get("commit"), WEIGHT_FILES):
            if digest_file(path) == description["digest"]:
                return path
    path = weights_file(source)
    if (found := digest_file(path)) != description["digest"]:
        earlier = f", or their commit as {source.partition('@')[0]}@COMMIT" if repository else ""
        raise VQAError(
            f"{path} is not the {description['name']} that this model was trained on: its SHA-256 begins "
            f"{found}, not {description['digest']}. Give the original weights' file or folder{earlier}."
        )
    return path


def repository_of(source: str) -> str | None:
    return source.removeprefix(HUB) if source.startswith(HUB) else None


def _find(source: str, *names: str) -> Path | None:
    """The first of these files that a folder or a hub repository has."""
    if (repository := repository_of(source)) is not None:
        return hub.find(repository, names)
    path = Path(source).expanduser()
    folder = path if path.is_dir() else path.parent
    return next((folder / name for name in names if (folder / name).is_file()), None)


def _read_config(source: str, name: str) -> dict[str, Any]:
    path = _find(source, name)
    try:
        return {} if path is None else dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise VQAError(f"{path} is not a JSON object ({error}). Download it again.") from error


def _from_timm(name: str) -> tuple[NetworkSpec, str | None]:
    import timm

    try:
        settings = timm.get_pretrained_cfg(name)
    except RuntimeError:  # a known architecture with an unknown tag
        settings = None
    if settings is None:
        hint = f" For a model on the hub, write {HUB}{name}." if name.count("/") == 1 else ""
        raise VQAError(
            f"backbone={name} is no file, no timm model and none of "
            f"{', '.join(_TIMM_NAMES)}, dinov2_small, siglip_base, imported.{hint}"
        )
    source = HUB + settings.hf_hub_id if settings.hf_hub_id else None
    return _timm_spec(name.partition(".")[0], settings.to_dict(), {}), source


def _timm_spec(architecture: str, settings: dict[str, Any], arguments: dict[str, Any]) -> NetworkSpec:
    return NetworkSpec(
        "timm",
        architecture,
        arguments,
        size=settings["input_size"][-1] if settings.get("fixed_input_size") else CNN_SIZE,
        mean=list(settings.get("mean", IMAGENET_MEAN)),
        std=list(settings.get("std", IMAGENET_STD)),
        interpolation="bilinear" if settings.get("interpolation") == "bilinear" else "bicubic",
    )


def _from_local(path: Path) -> NetworkSpec:
    if path.is_dir() or (path.parent / "config.json").is_file():
        return _from_config(str(path))
    architecture = re.split(r"[-.]", path.name)[0]  # torchvision saves resnet50-0676ba61.pth
    try:
        return _from_timm(_TIMM_NAMES.get(architecture, architecture))[0]
    except VQAError:
        raise VQAError(
            f"{path} does not say which network it is for. Name both, as in "
            f"backbone=resnet50 backbone.weights={path}"
        ) from None


def _from_config(source: str) -> NetworkSpec:
    config = _read_config(source, "config.json")
    if "architecture" in config:
        settings = config.get("pretrained_cfg", config)
        return _timm_spec(config["architecture"], settings, config.get("model_args") or {})
    if "model_type" not in config:
        raise VQAError(f"Found no config.json of timm or transformers at {source}. Check the name.")
    processor = _read_config(source, "preprocessor_config.json")
    patch = _patch_size(config)
    return NetworkSpec(
        "transformers",
        config["model_type"],
        {key: value for key, value in config.items() if key not in _IRRELEVANT and not key.startswith("_")},
        size=GRID_SIDE * patch if isinstance(patch, int) else CNN_SIZE,
        mean=processor.get("image_mean") or IMAGENET_MEAN,
        std=processor.get("image_std") or IMAGENET_STD,
        interpolation="bilinear" if processor.get("resample") == 2 else "bicubic",
    )


def _patch_size(config: dict[str, Any]) -> Any:
    """None for a staged network, whose stride is 32. A config.json may leave out its class's defaults."""
    from transformers import CONFIG_MAPPING

    vision = config.get("vision_config", config)
    with contextlib.suppress(Exception):  # building the network says what is wrong with its class
        kind: Any = CONFIG_MAPPING[config["model_type"]]
        vision = vars(kind.sub_configs.get("vision_config", kind)()) | vision
    return None if "depths" in vision else vision.get("patch_size")
