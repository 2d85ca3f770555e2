"""Reads feature files that other programs wrote: HDF5, npz and bottom-up attention's TSV."""

import base64
import binascii
import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from vqa.digests import digest_bytes
from vqa.errors import VQAError
from vqa.features.cache.shards import BOX_TYPE, VALUE_TYPE

MAX_REGIONS, MAX_CHANNELS = 16_384, 16_384

_HDF5 = (".h5", ".hdf5", ".hdf")
_SUFFIXES = (*_HDF5, ".npz", ".npy", ".tsv")
# What the public code bases call each array.
_VALUES = ("features", "image_features", "feats", "feat", "x")
_NAMES = ("ids", "image_ids", "image_id", "img_ids", "img_id", "names", "images")
_BOXES = ("boxes", "image_bb", "bboxes", "bbox")
_COUNTS = ("num_boxes", "num_bbox", "num_regions")
_WIDTHS, _HEIGHTS = ("image_w", "img_w", "widths"), ("image_h", "img_h", "heights")
_TSV_COLUMNS = {
    6: ["image_id", "image_w", "image_h", "num_boxes", "boxes", "features"],  # Anderson et al.
    10: ["img_id", "img_h", "img_w", "", "", "", "", "num_boxes", "boxes", "features"],  # LXMERT
}

Arrays = Mapping[str, Any]  # an HDF5 group, an npz file's arrays, or a row of a TSV file


@dataclass(frozen=True)
class Features:
    name: str
    values: np.ndarray  # [regions, channels] float16
    shape: tuple[int, int] | None
    boxes: np.ndarray | None  # [regions, 4] fractions

    @property
    def layout(self) -> str:
        grid = f" on a {self.shape[0]} x {self.shape[1]} grid" if self.shape else ""
        return f"{self.values.shape[1]} channels{grid}{'' if self.boxes is None else ' with boxes'}"

    def digest(self) -> str:
        return digest_bytes(self.values.data)


def list_files(paths: Sequence[Path]) -> list[Path]:
    """The paths, with each folder replaced by the feature files in it."""
    files: list[Path] = []
    for path in paths:
        found = [path] if path.is_file() else [file for file in sorted(path.rglob("[!.]*")) if _suffix(file)]
        if not found:
            raise VQAError(f"There are no features at {path}. Set backbone.file to their file or folder.")
        if not _suffix(found[0]):
            raise VQAError(f"{path} is none of {', '.join(_SUFFIXES)}. Unpack or convert it.")
        files += found
    return files


def stored_size(path: Path) -> int:
    """About how many bytes the file's features take as float16."""
    if _suffix(path) == ".tsv":
        return path.stat().st_size * 3 // 8  # base64 of float32
    try:
        if _suffix(path) == ".npz":
            with zipfile.ZipFile(path) as archive:
                return sum(entry.file_size for entry in archive.infolist()) // 2
        if _suffix(path) in _HDF5:
            with h5py.File(path, "r", locking=False) as file:
                if (values := _pick(file, _VALUES)) is not None and isinstance(values, h5py.Dataset):
                    return values.size * VALUE_TYPE.itemsize
    except (OSError, zipfile.BadZipFile):
        return 0  # reading it will say what is wrong
    return path.stat().st_size // 2


def read_features(path: Path) -> Iterator[Features]:
    """The file's images, one at a time."""
    try:
        if _suffix(path) == ".tsv":
            yield from _read_tsv(path)
        elif _suffix(path) == ".npy":
            yield _features(path.stem, np.load(path, allow_pickle=False))
        elif _suffix(path) == ".npz":
            with np.load(path, allow_pickle=False) as archive:
                yield from _read_arrays(archive, path.stem)
        else:
            with h5py.File(path, "r", locking=False) as file:
                yield from _read_arrays(file, path.stem)
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise VQAError(f"Cannot import {path}: {error}") from error


def _suffix(path: Path) -> str | None:
    """The file's kind. Bottom-up's own downloads end in `.tsv.0`, `.tsv.1` and so on."""
    suffix = (path.with_suffix("") if path.suffix[1:].isdecimal() else path).suffix.lower()
    return suffix if suffix in _SUFFIXES else None


def _pick(arrays: Arrays, names: Sequence[str]) -> Any:
    return next((arrays[name] for name in names if name in arrays), None)


def _read_arrays(arrays: Arrays, own_name: str, prefix: str = "") -> Iterator[Features]:
    values = _pick(arrays, _VALUES)
    if values is None or isinstance(values, h5py.Group):  # an entry per image, perhaps in groups
        for name, entry in arrays.items():
            if isinstance(entry, h5py.Group):
                yield from _read_arrays(entry, prefix + name, f"{prefix}{name}/")
            else:
                yield _features(prefix + name, entry)
        return
    names = _pick(arrays, _NAMES)
    extras = [_pick(arrays, aliases) for aliases in (_BOXES, _COUNTS, _WIDTHS, _HEIGHTS)]
    if names is not None and names.ndim > 0:
        yield from _read_table(names, values, extras, arrays.get("pos_boxes"))
    elif values.ndim == 2 or values.shape[:1] == (1,) or _is_square_grid(values.shape):
        yield _features(own_name if names is None else _text(names[()]), values, *extras)
    else:
        raise ValueError(
            f"its features {values.shape} do not say which images they are of. Add an array `ids` "
            "with a name or number for each."
        )


def _is_square_grid(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[1] in (shape[0], shape[2])


def _read_table(names: Any, values: Any, extras: list[Any], spans: Any) -> Iterator[Features]:
    """Arrays with a row per image or, with `spans`, a row per region."""
    boxes, *numbers = extras
    per_image = [*numbers, *((values, boxes) if spans is None else (spans,))]
    if any(array is not None and array.ndim > 0 and len(array) != len(names) for array in per_image):
        raise ValueError(f"it has {len(names)} ids, but not that many rows in each of its other arrays.")
    numbers = [None if array is None else np.broadcast_to(array[()], len(names)) for array in numbers]
    for row, name in enumerate(names[()]):
        part = row if spans is None else slice(*spans[row])
        yield _features(
            _text(name),
            values[part],
            None if boxes is None else boxes[part],
            *(None if array is None else array[row] for array in numbers),
        )


def _text(name: Any) -> str:
    if isinstance(name, bytes):
        return name.decode("utf-8")
    return str(int(name)) if isinstance(name, np.floating) and name.is_integer() else str(name)


def _read_tsv(path: Path) -> Iterator[Features]:
    columns: list[str] | None = None
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, start=1):
            # Not the csv module: a field is megabytes of base64, which holds no tab or quote.
            cells = [cell.strip().strip('"') for cell in line.rstrip().split("\t")]
            if not any(cells):
                continue
            if "features" in (header := [cell.lower() for cell in cells]):
                columns = header
                continue
            try:
                yield _tsv_row(cells, columns or _TSV_COLUMNS.get(len(cells), []))
            except (ValueError, binascii.Error) as error:
                raise ValueError(f"line {number}: {error}") from error


def _tsv_row(cells: list[str], columns: list[str]) -> Features:
    row = dict(zip(columns, cells, strict=False))
    name, count = _pick(row, _NAMES), _pick(row, _COUNTS)
    if len(cells) != len(columns) or not name or count is None:
        raise ValueError(
            f"expected {', '.join(_TSV_COLUMNS[6])}, with tabs between; found {len(cells)} cells."
        )

    name, count = (cell.removesuffix(".0") for cell in (name, count))  # as pandas may write whole numbers

    def floats(text: str, what: str) -> np.ndarray:
        # Python 3 ports of the original script write the repr of bytes: b'...'.
        data = base64.b64decode(text.removeprefix("b'").removesuffix("'"), validate=True)
        if int(count) < 1 or len(data) % (4 * int(count)):
            raise ValueError(f"its {what} are not float32 values for {count} boxes. Is the file cut short?")
        return np.frombuffer(data, "<f4").reshape(int(count), -1)

    boxes = _pick(row, _BOXES)
    width, height = (
        None if (cell := _pick(row, side)) is None else float(cell) for side in (_WIDTHS, _HEIGHTS)
    )
    return _features(
        name, floats(row["features"], "features"), boxes and floats(boxes, "boxes"), None, width, height
    )


def _features(
    name: str, values: Any, boxes: Any = None, count: Any = None, width: Any = None, height: Any = None
) -> Features:
    """One image's arrays, checked and brought to the store's layout."""
    if values.ndim not in (1, 2, 3, 4) or math.prod(values.shape) > MAX_REGIONS * MAX_CHANNELS:
        raise ValueError(f"{name} has the shape {values.shape}, which is not that of an image's features.")
    if values.dtype.kind != "f":
        raise ValueError(f"{name} holds {values.dtype} values. Expected floats, as in an array `features`.")
    values = np.atleast_2d(values[()])
    if values.ndim > 2 and len(values) == 1:  # saved as a batch of one
        values = values[0]
    shape = None
    if values.ndim == 3:
        values = _channels_last(values)
        shape = (values.shape[0], values.shape[1])
        values = values.reshape(-1, values.shape[2])
    if values.ndim != 2:
        raise ValueError(
            f"{name} has the shape {values.shape}. If these are many images, add an array `ids`."
        )

    if boxes is not None:
        boxes = np.asarray(boxes, dtype=np.float64)
        boxes = boxes.T if boxes.ndim == 2 and boxes.shape[0] == 4 != boxes.shape[1] else boxes
        if boxes.ndim != 2 or boxes.shape[1] != 4 or len(boxes) not in values.shape:
            raise ValueError(f"{name} has features {values.shape} but boxes {boxes.shape}.")
        values = values if len(boxes) == len(values) else values.T  # [channels, regions], as MCAN saves them
    if shape is None:
        # Without a count, rows of zeros at the end are padding.
        real = np.flatnonzero(values.any(axis=1))
        regions = int(np.asarray(count).item()) if count is not None else real[-1] + 1 if len(real) else 1
        if not 1 <= regions <= len(values):
            raise ValueError(f"{name} is said to have {regions} regions, and has features for {len(values)}.")
        values, boxes = values[:regions], None if boxes is None else boxes[:regions]
    if not (1 <= len(values) <= MAX_REGIONS and 1 <= values.shape[1] <= MAX_CHANNELS):
        raise ValueError(
            f"{name} has {values.shape}; the limits are {MAX_REGIONS} regions, {MAX_CHANNELS} channels."
        )
    if not np.abs(values).max() <= np.finfo(VALUE_TYPE).max:  # also true of NaN
        raise ValueError(f"{name} has values that are NaN or beyond float16's 65504. Mend or rescale them.")
    fractions = None if boxes is None else _fractions(name, boxes, width, height)
    return Features(name, np.ascontiguousarray(values, dtype=VALUE_TYPE), shape, fractions)


def _channels_last(grid: np.ndarray) -> np.ndarray:
    """The channels are the axis that is not a side of a square grid, or else the longer outer one."""
    first, middle, last = grid.shape
    channels_first = middle == last != first or (first != middle and first > last)
    return grid.transpose(1, 2, 0) if channels_first else grid


def _fractions(name: str, boxes: np.ndarray, width: Any, height: Any) -> np.ndarray:
    if not np.isfinite(boxes).all():
        raise ValueError(f"{name} has boxes that are not numbers.")
    if boxes.max() > 1.5:  # pixels; a detector's fractions can pass 1 a little
        if width is None or height is None:
            raise ValueError(f"{name} has boxes in pixels. Add `image_w` and `image_h`, or give fractions.")
        size = np.array(
            [np.asarray(side).item() for side in (width, height, width, height)], dtype=np.float64
        )
        if not 0 < size.min() <= size.max() < math.inf:
            raise ValueError(f"{name} is said to be {size[0]:g} x {size[1]:g} pixels.")
        boxes = boxes / size
    return boxes.clip(0, 1).astype(BOX_TYPE)
