"""Parquet, a few rows at a time and only the columns that are used, as a cell may hold an image."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from vqa.data.tables.columns import Columns, Record
from vqa.errors import VQAError

MAX_ROWS = 10_000_000
MAX_UNPACKED_BYTES = 2**38
BATCH_ROWS = 32


def parquet_records(path: Path, columns: Columns, nested_labels: bool) -> Iterator[Record]:
    import pyarrow  # slow to import, and most runs read no Parquet
    from pyarrow.parquet import ParquetFile

    try:
        # Without a buffer size, a row group's whole column is read at once.
        with ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            _check_size(path, file.metadata)
            header = _used(file.schema_arrow.names, columns)
            about = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", b"{}"))
            features = about.get("info", {}).get("features", {})
            if not nested_labels:
                features = {name: feature for name, feature in features.items() if "names" in feature}
            batches = file.iter_batches(BATCH_ROWS, columns=header, use_threads=False)
            for number, (names, values) in enumerate(arrow_rows(batches, features), 1):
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
    if columns.keeps_others or columns.missing(header):  # they may be nested in any column
        return header
    positions = {place.position for places in columns.locate(header).values() for place in places}
    return [header[position] for position in sorted(positions)]


def arrow_rows(batches: Iterable[Any], features: Mapping[str, Any]) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each row's header and cells. `features` are Hugging Face's, which hold the names of class labels."""
    labelled = {name: feature for name, feature in features.items() if "ClassLabel" in str(feature)}
    for batch in batches:
        names = tuple(batch.schema.names)
        cells = [_cells(batch.column(i), labelled.get(name)) for i, name in enumerate(names)]
        yield from ((names, values) for values in zip(*cells, strict=True))


def _cells(column: Any, feature: Any) -> list[Any]:
    values = column.to_pylist(maps_as_pydicts="strict")
    if column.type == "float32":  # or 0.1 would read as 0.10000000149
        return [None if value is None else float(f"{value:.7g}") for value in values]
    return values if feature is None else _with_label_names(values, feature)


def _with_label_names(value: Any, feature: Any) -> Any:
    """A `ClassLabel` is stored as a number, at any depth of lists and structs. -1 stands for no label."""
    match feature:
        case _ if isinstance(value, list):
            return [_with_label_names(item, feature) for item in value]
        case {"_type": "ClassLabel", "names": names}:
            return names[value] if value in range(len(names)) else None
        case [inner] | {"_type": str(), "feature": inner}:
            return _with_label_names(value, inner)
        case dict() if isinstance(value, dict):
            return {key: _with_label_names(item, feature.get(key)) for key, item in value.items()}
    return value
