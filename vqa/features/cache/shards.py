"""The stored form of grids: one immutable HDF5 file, named by the digest of its own bytes.

Format 1:
    attributes  format; made_by (JSON: network, weights, preprocessing); shape (height, width), if any
    keys        [images]            the digest that names each image
    offsets     [images + 1]        image i owns rows offsets[i]:offsets[i + 1] of the next two
    values      [regions, channels] little-endian float16, contiguous and uncompressed
    boxes       [regions, 4]        float32 fractions (left, top, right, bottom), if any

Format 2 is written only where made_by has "storage": "int8". It is format 1, but for:
    values      [regions, channels] int8
    scales      [regions, 1]        float16; a region is its values times its scale
"""

import hashlib
import io
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch

from vqa.digests import DIGEST_LENGTH, digest_file, read_or_recall
from vqa.errors import VQAError
from vqa.features.cache.quantisation import quantise

FLOAT16 = "float16"
INT8 = "int8"
FORMATS = {FLOAT16: 1, INT8: 2}  # by storage
NEWEST_FORMAT = max(FORMATS.values())
VALUE_TYPE = np.dtype("<f2")
BOX_TYPE = np.dtype("<f4")
_OPTIONAL_ARRAYS = ("scales", "boxes")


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


def region_bytes(channels: int, storage: str) -> int:
    return channels + VALUE_TYPE.itemsize if storage == INT8 else channels * VALUE_TYPE.itemsize


def write_shard(
    folder: Path,
    made_by: Mapping[str, Any],
    keys: Sequence[str],
    grids: Sequence[np.ndarray],  # each [regions, channels], float16
    shape: Sequence[int] | None = None,
    boxes: Sequence[np.ndarray] | None = None,  # each [regions, 4]
    partial: Path | None = None,
) -> Path:
    """`partial` is its name until it is whole: one that the caller can find and remove after a kill."""
    storage = made_by.get("storage", FLOAT16)
    attributes: dict[str, Any] = {"format": FORMATS[storage], "made_by": json.dumps(made_by, sort_keys=True)}
    if shape is not None:
        attributes["shape"] = shape
    arrays = {
        "keys": np.array(keys, dtype="S"),
        "offsets": np.cumsum([0, *(len(grid) for grid in grids)], dtype=np.int64),
    }
    if boxes is not None:
        arrays["boxes"] = np.concatenate(boxes, dtype=BOX_TYPE)
    values = [np.ascontiguousarray(grid, VALUE_TYPE) for grid in grids]
    if storage == INT8:
        quantised = [quantise(torch.tensor(grid)) for grid in values]
        values = [codes.numpy() for codes, _ in quantised]
        arrays["scales"] = np.concatenate([scales.numpy() for _, scales in quantised], dtype=VALUE_TYPE)
    return _write_pieces(folder, _lay_out(attributes, arrays, values), partial)


def _lay_out(
    attributes: Mapping[str, Any], arrays: Mapping[str, np.ndarray], values: Sequence[np.ndarray]
) -> list[bytes | memoryview]:
    """The file's bytes, in pieces. HDF5 only makes the records around `values`, and does so in memory: it
    does not recover from a full disk, and it would hold up every other thread while it copied."""
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        file.attrs.update(attributes)
        for name, array in arrays.items():
            file[name] = array
        shape = (int(arrays["offsets"][-1]), values[0].shape[1])
        reserved = file.create_dataset("values", shape, values[0].dtype)
        reserved[0, 0] = 0  # the first write gives the array its place
        start = reserved.id.get_offset()
        end = start + reserved.nbytes
    records = buffer.getvalue()
    return [records[:start], *(grid.data for grid in values), records[end:]]


def _write_pieces(folder: Path, pieces: Sequence[bytes | memoryview], partial: Path | None) -> Path:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    path = folder / f"{digest.hexdigest()[:DIGEST_LENGTH]}.h5"
    partial = partial or path.with_suffix(".partial")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as output:
            output.writelines(pieces)
            output.flush()
            os.fsync(output.fileno())
        partial.replace(path)
    except OSError as error:
        if isinstance(error, FileNotFoundError):
            cause = "another process removed a shard as it was being written. See that none clears the cache"
        else:
            cause = f"{error.strerror}. Make room or set cache_dir="
        raise VQAError(
            f"Cannot write features to {folder}: {cause}, then run the command again: the finished shards "
            "are kept."
        ) from error
    finally:
        partial.unlink(missing_ok=True)
    return path


def open_shard(path: Path, made_by: Mapping[str, Any]) -> tuple[Shard, list[str], np.ndarray]:
    """A shard's layout, keys and offsets."""
    try:
        with h5py.File(path, "r", locking=False) as file:
            if (version := int(file.attrs["format"])) > NEWEST_FORMAT:
                raise VQAError(
                    f"{path} has format {version}, and this version reads up to {NEWEST_FORMAT}. "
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


def open_shards(
    paths: Sequence[Path], made_by: Mapping[str, Any], cache_dir: Path
) -> Iterator[tuple[Shard, list[str], np.ndarray]]:
    """`open_shard` for each, from a note if the file is unchanged: HDF5 takes milliseconds a file."""

    def describe(name: str) -> str:
        shard, keys, offsets = open_shard(Path(name), made_by)
        arrays = {key: (array.position, array.dtype.str, array.width) for key, array in shard.arrays.items()}
        return json.dumps([shard.shape, arrays, keys, offsets.tolist()])

    notes = read_or_recall(paths, cache_dir, lambda names: map(describe, names), f"shards {NEWEST_FORMAT}")
    for path, note in zip(paths, notes, strict=True):
        shape, arrays, keys, offsets = json.loads(note if isinstance(note, str) else describe(str(path)))
        located = {key: RegionArray(at, np.dtype(kind), width) for key, (at, kind, width) in arrays.items()}
        yield Shard(path, tuple(shape) if shape else None, located), keys, np.array(offsets)


def _locate(array: h5py.Dataset) -> RegionArray:
    return RegionArray(array.id.get_offset(), array.dtype, array.shape[1])


def is_intact(path: Path) -> bool:
    return digest_file(path) == path.stem
