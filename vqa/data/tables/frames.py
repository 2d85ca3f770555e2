"""Tables in memory: a pandas DataFrame, or a Hugging Face Dataset. Neither library is imported."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from vqa.data.tables.cell_images import CellImages, is_decoded_image
from vqa.data.tables.columns import Record
from vqa.data.tables.parquet import BATCH_ROWS, arrow_rows
from vqa.data.tables.records import naming_row
from vqa.digests import digest_bytes
from vqa.files import replacing

NAME = Path("The data frame")  # in messages


def is_frame(table: Any) -> bool:
    return hasattr(type(table), "itertuples") or hasattr(type(table), "with_format")


def frame_records(frame: Any) -> Iterator[Record]:
    return (Record(number, *row, typed=True) for number, row in enumerate(_rows(frame), 1))


def _rows(frame: Any) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(frame, Mapping):  # a DatasetDict
        for split, part in frame.items():
            yield from ((("split", *header), (split, *values)) for header, values in _rows(part))
    elif hasattr(type(frame), "with_format"):
        batches = frame.with_format("arrow").iter(BATCH_ROWS)  # leaves the images encoded
        yield from arrow_rows(batches, frame.features.to_dict() if frame.features else {})
    else:
        frame = frame.reset_index([name for name in frame.index.names if name and name not in frame])
        singles = frame.select_dtypes("float32").columns  # or 0.1 would read as 0.10000000149
        frame = frame.astype(dict.fromkeys(singles, str)).astype(dict.fromkeys(singles, float))
        header = tuple(map(str, frame.columns))
        for values, gaps in zip(frame.itertuples(index=False), frame.isna().to_numpy(), strict=True):
            yield header, [None if gap else _plain(cell) for cell, gap in zip(values, gaps, strict=True)]


def _plain(cell: Any) -> Any:
    if isinstance(cell, float) and cell.is_integer():  # one gap makes a column of integers floats
        return int(cell)
    if isinstance(cell, tuple | np.ndarray) and not is_decoded_image(cell):
        return list(map(_plain, cell))
    return _plain(cell.item()) if isinstance(cell, np.number | np.bool_) else cell


def store_frame(frame: Any, cache_dir: Path | None = None) -> Path:
    """The table as a JSON Lines file in the cache, named by its content, so that settings can name it."""
    cell_images = CellImages(cache_dir)
    encoded: dict[int, str | None] = {}  # rows often share one image object

    def as_text(cell: Any) -> str:
        if is_decoded_image(cell):
            name = encoded[id(cell)] = encoded.get(id(cell)) or cell_images.name_of(cell)
        else:
            name = cell_images.name_of(cell) if isinstance(cell, bytes) else str(cell)
        return str(cell_images.path(name or "") or name)

    content = bytearray()
    for number, header, values, *_ in frame_records(frame):
        with naming_row(NAME, number):
            content += json.dumps(dict(zip(header, values, strict=True)), default=as_text).encode() + b"\n"
    path = cell_images.cache_dir / "tables" / f"frame-{digest_bytes(memoryview(content))}.jsonl"
    with replacing(path) as temporary:
        temporary.write_bytes(content)
    return path


def with_frames_stored(keys: Mapping[str, Any], cache_dir: Path | None = None) -> dict[str, Any]:
    """A data set's keys, with a file for each frame. Its image paths start from the working folder."""
    stored = {key: store_frame(value, cache_dir) for key, value in keys.items() if is_frame(value)}
    return {**keys, **stored, "images": keys.get("images") or Path.cwd()} if stored else dict(keys)
