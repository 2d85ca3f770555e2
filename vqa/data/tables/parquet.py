"""Parquet, a few rows at a time and only the columns that are used, as a cell may hold a picture."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vqa.data.tables.columns import Columns, Record
from vqa.errors import VQAError

MAX_ROWS = 10_000_000
MAX_UNPACKED_BYTES = 2**38

_BATCH_ROWS = 32


def parquet_records(path: Path, columns: Columns) -> Iterator[Record]:
    import pyarrow  # slow to import, and most runs read no Parquet
    from pyarrow.parquet import ParquetFile

    try:
        # Without a buffer size, a row group's whole column is read at once.
        with ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            _check_size(path, file.metadata)
            header = _used(file.schema_arrow.names, columns)
            labels = _class_labels(file.schema_arrow.metadata or {})
            number = 0
            for batch in file.iter_batches(_BATCH_ROWS, columns=header, use_threads=False):
                names = tuple(batch.schema.names)
                cells = [_cells(batch.column(i), labels.get(name)) for i, name in enumerate(names)]
                for values in zip(*cells, strict=True):
                    number += 1
                    yield Record(number, names, values, typed=True)
    except (pyarrow.ArrowException, OSError, ValueError, KeyError) as error:
        raise VQAError(
            f"{path} cannot be read as Parquet ({str(error).strip()}). If it is a Git LFS pointer or an "
            "unfinished download, fetch it again."
        ) from None


def _check_size(path: Path, metadata: Any) -> None:
    size = sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups))
    if metadata.num_rows > MAX_ROWS or size > MAX_UNPACKED_BYTES:
        raise VQAError(
            f"{path} has {metadata.num_rows:,} rows and unpacks to {size / 2**30:,.1f} GiB; the limits for "
            f"one file are {MAX_ROWS:,} rows and {MAX_UNPACKED_BYTES // 2**30} GiB. Divide it into several."
        )


def _used(header: list[str], columns: Columns) -> list[str]:
    if columns.missing(header):  # they may be nested in any column
        return header
    positions = {place.position for places in columns.locate(header).values() for place in places}
    return [header[position] for position in sorted(positions)]


def _class_labels(metadata: dict[bytes, bytes]) -> dict[str, list[str]]:
    """Hugging Face stores a `ClassLabel` as a number, and the names beside the table."""
    features = json.loads(metadata.get(b"huggingface", b"{}")).get("info", {}).get("features", {})
    return {
        name: feature["names"]
        for name, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }


def _cells(column: Any, labels: list[str] | None) -> list[Any]:
    values = column.to_pylist(maps_as_pydicts="strict")
    if labels is not None:  # -1 stands for no label
        return [labels[value] if value in range(len(labels)) else None for value in values]
    if column.type == "float32":  # or 0.1 would read as 0.10000000149
        return [None if value is None else float(f"{value:.7g}") for value in values]
    return values
