"""A saved folder from the Hugging Face hub, written `OWNER/NAME` or `OWNER/NAME@REVISION`."""

import re
from pathlib import Path

from vqa.errors import VQAError
from vqa.sharing.folder import CONFIG, read_config

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(@\S+)?", re.ASCII)
_CHECKPOINT_SUFFIXES = (".ckpt", ".pt", ".pth", ".safetensors")


def is_hub_name(path: Path) -> bool:
    """What looks more like a mistyped path is not sent to the hub."""
    if not _HUB_NAME.fullmatch(path.as_posix()) or path.suffix in _CHECKPOINT_SUFFIXES:
        return False
    return not path.exists() and ("@" in path.name or not path.parent.is_dir())


def download_folder(name: str) -> Path:
    """Its place in the hub's cache, where an earlier download serves if the hub cannot be reached."""
    folder = _download(name, CONFIG, name.partition("@")[2] or None).parent
    for file in read_config(folder)["files"]:
        _download(name, file, revision=folder.name)  # the folder is snapshots/COMMIT
    return folder


def _download(name: str, file: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name.partition("@")[0], file, revision=revision))
    except Exception as error:  # the hub's client raises its HTTP library's errors as well as its own
        reason = str(error).strip().partition("\n")[0]
        raise VQAError(
            f"There is no checkpoint at {name}, and the Hugging Face hub gave no {file} for it: {reason}\n"
            "Check the name and the connection. A private model needs `hf auth login`."
        ) from None
