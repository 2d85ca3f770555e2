"""The stored format of a model.

A checkpoint is a `torch.save` of tensors and plain values: `state_dict`, and under `vqa` a header with the
format's number and the `ModelConfig`. Beside them, a run's `best.ckpt` has the `assessor`, which is its
calibration, and `last.ckpt` has Lightning's training state.
"""

import pickle
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import pydantic
import torch

from vqa.batching.vocabulary import Vocabulary
from vqa.errors import VQAError
from vqa.evaluation.wording import Wordings
from vqa.features.images import Reading
from vqa.files import replacing
from vqa.migrations.checkpoints import CHECKPOINT_FORMAT, upgrade_checkpoint
from vqa.migrations.settings import with_later_keys
from vqa.sharing.download import download_folder, is_hub_name
from vqa.sharing.folder import read_folder

Parts = dict[str, dict[str, Any]]  # the settings of `model` and, if it has them, of its parts

_BACKBONE_KEYS = ("digest", "size", "layer", "precision", "storage")
_OPTIONAL_BACKBONE_KEYS = ("tune", "views", "flip")  # described only where they are used
_ZIP_SIGNATURE = b"PK\x03\x04"


@dataclass
class ModelConfig:
    """All that a model is built from, as plain values."""

    parts: Parts
    vocabulary: Vocabulary
    channels: int  # of the grids; 0 if the model looks at none
    backbone: dict[str, Any] | None = None  # descriptions of the frozen networks
    text_model: dict[str, Any] | None = None
    fusion_model: dict[str, Any] | None = None
    inputs: dict[str, dict[str, Any]] = field(default_factory=dict)  # `Input.describe()` by name
    data: dict[str, Any] | None = None
    data_dir: str | None = None
    epoch: int | None = None  # the one that the weights are from, counted from 1; None if not recorded
    wordings: str | None = None  # training's, from `Wordings.encode`; None if not recorded
    trained_images: str | None = None  # digests of what it was trained on, by `HeldOut`; None if not recorded
    reading: dict[str, Any] = field(default_factory=lambda: asdict(Reading()))  # how it opens images

    def __post_init__(self) -> None:
        Reading(**self.reading)
        Wordings.decode(self.wordings or "")  # so that damage shows as the checkpoint is opened

    @classmethod
    def from_header(cls, header: Mapping[str, Any]) -> "ModelConfig":
        return pydantic.TypeAdapter(cls).validate_python(header)

    def header(self) -> dict[str, Any]:
        vocabulary = {item.name: getattr(self.vocabulary, item.name) for item in fields(Vocabulary)}
        return {"format": CHECKPOINT_FORMAT, **vars(self), "vocabulary": vocabulary}

    @property
    def text_width(self) -> int:
        return self.text_model["width"] if self.text_model else 0

    @property
    def fusion_width(self) -> int:
        return self.fusion_model["width"] if self.fusion_model else 0

    def identity(self) -> dict[str, Any]:
        """What decides the model's meaning, named as a refusal names it. Paths do not count."""
        backbone = self.backbone or {}
        keys = [*_BACKBONE_KEYS, *(key for key in _OPTIONAL_BACKBONE_KEYS if key in backbone)]
        stored = {
            **self.parts,
            "data or answers": self.header()["vocabulary"],
            "backbone": {key: backbone.get(key) for key in keys},
            "text_model": (self.text_model or {}).get("digest"),
            "fusion_model": (self.fusion_model or {}).get("digest"),
            "inputs": self.inputs,
            "reading of images": self.reading,
        }
        completed = with_later_keys(stored)  # so that a key which conf/ has gained makes no other model
        return {name: completed[name] for name in stored}


def refuse_other_file(path: Path) -> None:
    if path.exists() and path.stat().st_size and not _is_torch_archive(path):
        raise VQAError(f"{path} exists and is not a checkpoint, so it is left as it is. Name another file.")


def write_checkpoint(contents: Mapping[str, Any], path: Path, keep: bool = False) -> None:
    """With `keep`, a checkpoint at `path` moves to `earlier-N/`, and any other file there is refused."""
    if keep:
        refuse_other_file(path)
    with replacing(path, keep) as temporary, temporary.open("wb") as file:
        try:
            torch.save(contents, file)
        except RuntimeError as error:  # on a full disk, torch fails again as it closes the archive
            if isinstance(error.__context__, OSError):
                raise error.__context__ from None
            raise


def read_checkpoint(path: Path) -> dict[str, Any]:
    """The contents in the current format, on the CPU. None of the file's code is run.

    `path` may also be a folder that `save_pretrained` wrote, or its name on the hub.
    """
    if is_hub_name(path):
        path = download_folder(path.as_posix())
    if not path.exists():
        raise VQAError(f"There is no checkpoint at {path}. A run keeps its own in checkpoints/best.ckpt.")
    with damage_reported(path):
        contents = read_folder(path) if path.is_dir() else _load(path)
    header = contents.get("vqa") if isinstance(contents, dict) else None
    if not isinstance(header, dict) or not isinstance(header.get("format"), int):
        raise VQAError(f"{path} is not a checkpoint of this project: another program wrote it.")
    if header["format"] > CHECKPOINT_FORMAT:
        raise VQAError(
            f"{path} has format {header['format']}, which is newer than this release reads "
            f"({CHECKPOINT_FORMAT}). Upgrade the package."
        )
    with damage_reported(path):
        upgrade_checkpoint(contents)
    return contents


@contextmanager
def damage_reported(path: Path) -> Iterator[None]:
    """Turns a failure to make sense of a checkpoint's contents into a refusal that names the file."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        reason = " ".join(f"{type(error).__name__}: {error}".split())
        raise VQAError(f"{path} is damaged: its contents do not make a model ({reason:.300}).") from None


def _is_torch_archive(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/data.pkl") for name in archive.namelist())


def _load(path: Path) -> Any:
    with path.open("rb") as file:
        if not _ZIP_SIGNATURE.startswith(file.read(len(_ZIP_SIGNATURE))):
            raise VQAError(
                f"{path} is not a checkpoint, and was not opened. It may be a web page or a Git LFS pointer "
                "that was saved in its place: download it again."
            )
        try:
            # torch writes each entry's CRC, but does not check it when it reads.
            if entry := zipfile.ZipFile(file).testzip():
                raise zipfile.BadZipFile(entry)
            file.seek(0)
            return torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            raise VQAError(
                f"{path} is not a checkpoint of this project: it holds more than tensors and plain "
                "values, so it was not opened."
            ) from None
        except Exception:  # a damaged archive fails in many ways
            raise VQAError(f"{path} is truncated or damaged: copy it again.") from None
