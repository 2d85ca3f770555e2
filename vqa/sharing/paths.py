"""Keeps the owner's paths out of a saved folder. A frozen network that has only a path is copied into it."""

import json
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

from vqa.errors import VQAError
from vqa.features import specs
from vqa.features.backbone import Backbone
from vqa.features.captions import has_text_tower
from vqa.features.frozen import FrozenNetworks
from vqa.features.pretrained import PretrainedBackbone
from vqa.sharing.privacy import is_path

# The key of each description that says where the network is.
NETWORKS = {"backbone": "source", "text_model": "name", "fusion_model": "source"}
_INSIDE = "./"  # begins a path within the saved folder
_SETTINGS = ("config.json", "tokenizer_config.json", "special_tokens_map.json")  # which may hold paths
_VOCABULARIES = ("tokenizer.json", "added_tokens.json", "vocab.txt", "vocab.json", "merges.txt", "*.model")


def portable(
    contents: Mapping[str, Any], networks: FrozenNetworks
) -> tuple[dict[str, Any], dict[str, Path | bytes]]:
    """A checkpoint's contents with no path, and the networks' files by their names in the folder.

    `networks` knows where those are now.
    """
    header = contents["vqa"]
    shared = _without_paths(contents)
    shared["vqa"] |= {"vocabulary": header["vocabulary"], "data_dir": None}  # an answer may look like a path
    files: dict[str, Path | bytes] = {}
    if networks.backbone and is_path(header["backbone"]["source"]):
        name, files = _backbone_files(networks.backbone)
        shared["vqa"]["backbone"]["source"] = _INSIDE + name
        if not header["backbone"]["name"].startswith(specs.HUB):
            shared["vqa"]["backbone"]["name"] = Path(header["backbone"]["name"]).name
    if networks.text_description and is_path(header["text_model"]["name"]):
        folder = Path(networks.text_description["name"])
        if not (found := sorted(folder.glob("model*.safetensors*"))):
            raise VQAError(f"The text model's weights are not at {folder}. Load with encoder_weights=PATH.")
        files |= {f"text_model/{path.name}": path for path in found} | _beside_weights(folder, "text_model")
        shared["vqa"]["text_model"]["name"] = _INSIDE + "text_model"
    if networks.fusion_description and is_path(header["fusion_model"]["source"]):
        found_files = networks.fusion_model.files.portable_files()
        files |= {f"fusion_model/{name}": file for name, file in found_files.items()}
        shared["vqa"]["fusion_model"]["source"] = _INSIDE + "fusion_model"
    return shared, files


def with_networks_in(folder: Path, header: dict[str, Any]) -> dict[str, Any]:
    for network, key in NETWORKS.items():
        place = (header.get(network) or {}).get(key)
        if isinstance(place, str) and place.startswith(_INSIDE):
            header[network][key] = str(folder.absolute() / place)
    return header


def _backbone_files(backbone: Backbone) -> tuple[str, dict[str, Path | bytes]]:
    """Its source within the saved folder, and its files."""
    if isinstance(backbone, PretrainedBackbone):
        return "backbone", {f"backbone/{name}": file for name, file in backbone.portable_files().items()}
    weights = specs.described_weights(backbone.describe())
    source = f"backbone/{weights.name}"
    beside = _beside_weights(weights.parent, "backbone") if has_text_tower(backbone.describe()) else {}
    return source, {source: weights, **beside}


def _beside_weights(source: Path, network: str) -> dict[str, Path | bytes]:
    """What transformers needs to read text, and nothing else that may lie in the owner's folder."""
    files: dict[str, Path | bytes] = {path.name: path for name in _VOCABULARIES for path in source.glob(name)}
    for name in _SETTINGS:
        if (source / name).is_file():
            files[name] = json.dumps(_without_paths(json.loads((source / name).read_bytes()))).encode()
    return {f"{network}/{name}": file for name, file in files.items()}


def _without_paths(value: Any) -> Any:
    """A copy in which each path is cut down to its last name."""
    if isinstance(value, Mapping):
        return {key: _without_paths(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_paths(item) for item in value]
    return PureWindowsPath(value).name if is_path(value) else value  # it splits at either kind of slash
