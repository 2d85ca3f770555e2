"""A checkpoint's contents as safetensors and JSON.

config.json        the checkpoint's header under `vqa`, and the digest of every other file
model.safetensors  the tensors
state.json         all else, with {"$tensor": NAME} in each tensor's place
README.md          the model card
backbone/, text_model/, fusion_model/    frozen networks that are not on the hub
about.json, examples/     the author's description and example questions, if any were given
"""

import filecmp
import json
import logging
import re
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from vqa.digests import digest_file
from vqa.errors import VQAError
from vqa.files import new_earlier_folder, replacing
from vqa.sharing.paths import NETWORKS, with_networks_in

CONFIG = "config.json"
TENSORS = "model.safetensors"
STATE = "state.json"
CARD = "README.md"
EXAMPLES = "examples"
_TENSOR = "$tensor"
_FILE_NAME = re.compile(rf"(?:(?:{'|'.join([*NETWORKS, EXAMPLES])})/)?[^./\\:][^/\\:]*")

log = logging.getLogger(__name__)


def write_folder(
    folder: Path, contents: Mapping[str, Any], card: str, files: Mapping[str, Path | bytes]
) -> None:
    """`files` are further files by their names in the folder. A card that someone has edited is kept.

    All is written before anything in `folder` changes, so a failure leaves an earlier model there whole.
    """
    earlier = _earlier_config(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".saving-", dir=folder) as temporary:
        staged = Path(temporary)
        config = _stage(staged, contents, card, files)
        names = [*config["files"], CONFIG]
        if (folder / CARD).exists() and digest_file(folder / CARD) != earlier.get("card"):
            log.warning("%s has been edited, so it is kept. Remove it to get a new card.", folder / CARD)
        else:
            names.insert(0, CARD)
        earlier_names = [CARD, *earlier["files"], CONFIG] if earlier else []
        replaced = [name for name in dict.fromkeys([*earlier_names, *names]) if (folder / name).exists()]
        if replaced and not all(
            _is_same_file(staged / name, folder / name) for name in {*names, *replaced} - {CARD}
        ):
            _set_aside_beside(folder, replaced, copied={CARD} - set(names))
        for name in names:
            _move(staged / name, folder / name)


def _stage(
    folder: Path, contents: Mapping[str, Any], card: str, files: Mapping[str, Path | bytes]
) -> dict[str, Any]:
    """Writes every file into an empty folder, and returns the config."""
    tensors: dict[str, Tensor] = {}
    state = {
        key: _without_tensors(value, [] if key == "state_dict" else [key], tensors)
        for key, value in contents.items()
        if key != "vqa"
    }
    files = {
        TENSORS: safetensors.torch.save(tensors, {"format": "pt"}),
        STATE: json.dumps(state).encode(),
        **files,
    }
    for name, source in {**files, CARD: card.encode()}.items():
        _write(folder / name, source)
    config = {
        "files": {name: digest_file(folder / name) for name in files},
        "card": digest_file(folder / CARD),
        "vqa": contents["vqa"],
    }
    _write(folder / CONFIG, json.dumps(config, indent=1).encode())
    return config


def _set_aside_beside(folder: Path, names: list[str], copied: set[str]) -> None:
    """`earlier-N/` lies outside the folder, so that uploading the folder does not upload earlier models."""
    folder = folder.resolve()
    earlier = new_earlier_folder(folder.parent) / folder.name
    for name in names:
        if name in copied:
            _write(earlier / name, folder / name)
        else:
            _move(folder / name, earlier / name)
    log.warning("The model that was in %s is now in %s", folder, earlier)


def _is_same_file(first: Path, second: Path) -> bool:
    return first.exists() and second.exists() and filecmp.cmp(first, second, shallow=False)


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(source, target)


def read_folder(folder: Path) -> dict[str, Any]:
    """The contents as they were written, with the frozen networks' paths leading into `folder`."""
    config = read_config(folder)
    for name, digest in config["files"].items():
        if not (folder / name).is_file() or digest_file(folder / name) != digest:
            raise VQAError(
                f"{folder / name} is missing, or is not the file that was saved. It may be a Git LFS "
                "pointer, or cut short: copy the whole folder again."
            )
    try:
        tensors = safetensors.torch.load_file(folder / TENSORS)
    except SafetensorError as error:
        raise ValueError(error) from None
    state = json.loads(
        (folder / STATE).read_bytes(),
        object_hook=lambda value: tensors[value[_TENSOR]] if _TENSOR in value else value,
    )
    return state | {"vqa": with_networks_in(folder, config["vqa"])}


def read_config(folder: Path) -> dict[str, Any]:
    try:
        config = json.loads((folder / CONFIG).read_bytes())
        names = config["files"].keys()
        if "vqa" in config and names >= {TENSORS, STATE} and all(map(_FILE_NAME.fullmatch, names)):
            return config
    except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
        pass
    raise VQAError(
        f"There is no checkpoint at {folder}: it has no {CONFIG} that save_pretrained wrote. "
        "A run keeps its own in checkpoints/best.ckpt."
    )


def _earlier_config(folder: Path) -> dict[str, Any]:
    """That of a model which was saved here before. Another program's files are not overwritten."""
    if folder.is_file():
        raise VQAError(f"{folder} is a file. Name a folder to save the model in.")
    try:
        return read_config(folder)
    except VQAError:
        if taken := [name for name in (CONFIG, TENSORS, STATE, *NETWORKS) if (folder / name).exists()]:
            raise VQAError(
                f"{folder} already holds something else's {taken[0]}. Name a new folder."
            ) from None
        return {}


def _without_tensors(value: Any, place: list[str], tensors: dict[str, Tensor]) -> Any:
    """Moves the tensors out of nested dictionaries and into `tensors`, each named by its place."""
    if isinstance(value, Tensor):
        name = "/".join(place)
        tensors[name] = value.detach().cpu().contiguous().clone()  # safetensors refuses shared storage
        return {_TENSOR: name}
    if isinstance(value, Mapping):
        return {key: _without_tensors(item, [*place, str(key)], tensors) for key, item in value.items()}
    return value


def _write(path: Path, source: Path | bytes) -> None:
    with replacing(path) as temporary:
        if isinstance(source, Path):
            shutil.copyfile(source, temporary)
        else:
            temporary.write_bytes(source)
