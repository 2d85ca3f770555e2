"""The stored form of grids: one immutable HDF5 file, named by the digest of its own bytes.

Format 1:
    attributes  format; made_by (JSON: network, weights, preprocessing); shape (height, width), if any
    keys        [images]            the digest that names each image
    offsets     [images + 1]        image i owns rows offsets[i]:offsets[i + 1] of the next two
    values      [regions, channels] little-endian float16, contiguous and uncompressed
    boxes       [regions, 4]        float32 fractions (left, top, right, bottom), if any
"""

import io
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from vqa.errors import VQAError
from vqa.features.cache.digests import digest_bytes, digest_file

FORMAT = 1
VALUE_TYPE = np.dtype("<f2")
BOX_TYPE = np.dtype("<f4")
_OPTIONAL_ARRAYS = ("boxes",)


class DamagedShard(VQAError):
    def __init__(self, paths: Sequence[Path], cause: str) -> None:
        super().__init__(
            f"The feature cache is damaged ({cause}):\n"
            + "".join(f"  {path}\n" for path in paths)
            + "To rebuild it, run `vqa-extract repair=true` with the same data= and backbone=."
        )


@dataclass(frozen=True)
class RegionArray:
    """A contiguous array with a row for each region."""

    position: int  # of its first byte in the file
    dtype: np.dtype
    width: int

    @property
    def row_bytes(self) -> int:
        return self.width * self.dtype.itemsize


@dataclass(frozen=True)
class Shard:
    """Where a shard keeps what, so that its grids can be read without HDF5's overhead."""

    path: Path
    shape: tuple[int, int] | None
    arrays: dict[str, RegionArray]


def write_shard(
    folder: Path,
    made_by: Mapping[str, Any],
    keys: Sequence[str],
    grids: Sequence[np.ndarray],  # each [regions, channels]
    shape: Sequence[int] | None = None,
    boxes: Sequence[np.ndarray] | None = None,  # each [regions, 4]
    partial: Path | None = None,
) -> Path:
    """`partial` is its name until it is whole: one that the caller can find and remove after a kill."""
    # Built in memory: HDF5 does not recover from a full disk, and a plain write does.
    buffer = io.BytesIO()
    offsets = np.cumsum([0, *(len(grid) for grid in grids)], dtype=np.int64)
    with h5py.File(buffer, "w") as file:
        file.attrs["format"] = FORMAT
        file.attrs["made_by"] = json.dumps(made_by, sort_keys=True)
        if shape is not None:
            file.attrs["shape"] = shape
        file["keys"] = np.array(keys, dtype="S")
        file["offsets"] = offsets
        if boxes is not None:
            file["boxes"] = np.concatenate(boxes, dtype=BOX_TYPE)
        file["values"] = np.concatenate(grids, dtype=VALUE_TYPE)
    path = folder / f"{digest_bytes(buffer.getbuffer())}.h5"
    partial = partial or path.with_suffix(".partial")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as output:
            output.write(buffer.getbuffer())
            output.flush()
            os.fsync(output.fileno())
        partial.replace(path)
    except OSError as error:
        raise VQAError(
            f"Cannot write features to {folder}: {error.strerror}. Make room or set cache_dir=, "
            "then run the command again: the finished shards are kept."
        ) from error
    finally:
        partial.unlink(missing_ok=True)
    return path


def open_shard(path: Path, made_by: Mapping[str, Any]) -> tuple[Shard, list[str], np.ndarray]:
    """A shard's layout, keys and offsets."""
    try:
        with h5py.File(path, "r", locking=False) as file:
            if (version := int(file.attrs["format"])) > FORMAT:
                raise VQAError(
                    f"{path} has format {version}, and this version reads up to {FORMAT}. "
                    "Upgrade, or set another cache_dir=."
                )
            if json.loads(file.attrs["made_by"]) != made_by:
                raise DamagedShard([path], "this shard was made by another backbone")
            shape = file.attrs.get("shape")
            names = ["values", *(name for name in _OPTIONAL_ARRAYS if name in file)]
            shard = Shard(
                path,
                shape=None if shape is None else (int(shape[0]), int(shape[1])),
                arrays={name: _locate(file[name]) for name in names},
            )
            return shard, list(map(bytes.decode, file["keys"][()].tolist())), file["offsets"][()]
    except PermissionError:
        raise
    except (OSError, KeyError, ValueError, RuntimeError) as error:
        raise DamagedShard([path], "this shard is truncated or unreadable") from error


def _locate(array: h5py.Dataset) -> RegionArray:
    return RegionArray(array.id.get_offset(), array.dtype, array.shape[1])


def is_intact(path: Path) -> bool:
    return digest_file(path) == path.stem
