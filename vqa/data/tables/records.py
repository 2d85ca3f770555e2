"""A file of any format into records."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vqa.data.tables.columns import Columns, Record
from vqa.data.tables.delimited import delimited_records
from vqa.data.tables.json_records import json_records
from vqa.data.tables.parquet import parquet_records
from vqa.data.tables.spreadsheet import workbook_records
from vqa.errors import VQAError

# Version 1, which released checkpoints keep, divides a table by its images' names, leaves a nested
# ClassLabel a number, and reads a workbook's 2 as 2.0 where it is formatted so.
READER_VERSION = 2
MAX_BYTES = 2**30

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
DELIMITED_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
SUFFIXES = JSON_SUFFIXES + PARQUET_SUFFIXES + WORKBOOK_SUFFIXES + DELIMITED_SUFFIXES


class MissingColumnError(VQAError):
    def __init__(self, message: str, path: Path = Path()) -> None:
        super().__init__(message)
        self.path = path


def row_error(path: Path | str, number: int, error: object) -> VQAError:
    return VQAError(f"{path}, row {number}: {error}")


@contextmanager
def naming_row(path: Path, number: int) -> Iterator[None]:
    try:
        yield
    except VQAError as error:
        raise row_error(path, number, error) from None
    except RecursionError:
        raise row_error(path, number, "it is nested too deeply.") from None


def read_records(
    path: Path,
    columns: Columns,
    encoding: str = "utf-8",
    sheet: str | None = None,
    version: int = READER_VERSION,
) -> Iterator[Record]:
    """`columns` serve to find the header, the delimiter, the sheet or the list of records."""
    if not path.is_file():
        raise VQAError(f"{path} is a folder, not a table." if path.is_dir() else f"{path} does not exist.")
    suffix = path.suffix.lower()
    if suffix and suffix not in SUFFIXES:
        raise VQAError(
            f"{path}: {suffix} files are not read. Save it as CSV, TSV, JSON, JSON Lines, Parquet or xlsx."
        )
    if suffix in PARQUET_SUFFIXES:
        return parquet_records(path, columns, nested_labels=version > 1)
    if path.stat().st_size > MAX_BYTES:
        raise VQAError(f"{path} is larger than 1 GiB, which is the limit. Divide it, or save it as Parquet.")
    if suffix in WORKBOOK_SUFFIXES:
        return workbook_records(path, columns, sheet, pads_whole_numbers=version == 1)
    return _text_records(path, columns, encoding)


def _text_records(path: Path, columns: Columns, encoding: str) -> Iterator[Record]:
    try:
        file = path.open(encoding=encoding)
    except LookupError:
        raise VQAError(f"data.encoding={encoding} is not an encoding. Try utf-8, cp1252 or utf-16.") from None
    except OSError as error:
        raise VQAError(f"{path} cannot be opened: {error.strerror}.") from None
    with file:
        try:
            if path.suffix.lower() in JSON_SUFFIXES:
                yield from json_records(path, file, columns)
            else:
                yield from delimited_records(path, file, columns)
        except UnicodeError as error:
            raise VQAError(
                f"{path} is not {encoding} text ({error}). Save it as UTF-8, or name its encoding: "
                "data.encoding=cp1252 for Excel's plain CSV, data.encoding=utf-16 for its Unicode Text."
            ) from None
