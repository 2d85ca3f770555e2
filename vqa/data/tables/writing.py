"""Writing a user's rows, with added columns, as CSV, xlsx, Parquet or JSON Lines. Text stays text."""

import base64
import csv
import json
import math
import pickle
import re
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from vqa.data.tables.cells import Number
from vqa.errors import VQAError
from vqa.files import replacing

MOST_SHEET_ROWS = 2**20 - 1  # below the header
MOST_CELL_CHARACTERS = 32_767  # in a workbook
ROW_GROUP = 512  # rows of Parquet that are in memory at once; each may hold an image

_FORMULA = re.compile(r"\s*[=+\-@](?![\d.]*\Z)")  # not a lone sign, nor a number
_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,14}|-?(?=.{3,16}\Z)(0|[1-9][0-9]*)\.[0-9]*[1-9]")  # not 007 or 1.10
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")

Rows = Iterator[list[Any]]


def keyed(header: Sequence[str], values: Sequence[Any], added: Collection[str]) -> dict[str, Any]:
    """A row's cells by name. A name that is `added`, or that comes again, gets the prefix `input_`."""
    cells: dict[str, Any] = {}
    for name, value in zip(header, chain(values, [None] * len(header)), strict=False):
        while name in added or name in cells:
            name = f"input_{name}"
        cells[name] = value
    return cells


def header_of(headers: Iterable[tuple[str, ...]], added: Collection[str]) -> list[str]:
    """The names that `keyed` gives for any of these headers, and then the added ones."""
    own = (name for header in dict.fromkeys(headers) for name in keyed(header, (), added))
    return [*dict.fromkeys(own), *added]


def check_format(path: Path, rows: int = 0) -> None:
    if path.suffix.lower() not in _WRITERS:
        raise VQAError(f"{path}: end its name in one of {', '.join(_WRITERS)}.")
    if path.suffix.lower() == ".xlsx" and rows > MOST_SHEET_ROWS:
        raise VQAError(f"A sheet holds {MOST_SHEET_ROWS:,} rows, and there are {rows:,}. Write CSV instead.")


def write_table(path: Path, header: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """The file appears only once it is whole, and one that was at `path` moves to `earlier-N/`."""
    check_format(path)
    with replacing(path, keep=True) as temporary:
        cells = ([_plain(row.get(name)) for name in header] for row in rows)
        _WRITERS[path.suffix.lower()](temporary, list(header), cells)


def without_formula(text: str) -> str:
    """For a CSV file: an apostrophe before what a spreadsheet would run."""
    return f"'{text}" if _FORMULA.match(text) else text


def _plain(cell: Any) -> Any:
    if isinstance(cell, str) and not cell.isascii():
        return cell.encode(errors="backslashreplace").decode()  # a file's name need not be Unicode
    return None if isinstance(cell, float) and not math.isfinite(cell) else cell


def _typed(cell: Any) -> Any:
    """With JSON's numbers as numbers again."""
    if isinstance(cell, list):
        return list(map(_typed, cell))
    if isinstance(cell, dict):
        return {key: _typed(item) for key, item in cell.items()}
    return json.loads(cell) if isinstance(cell, Number) else _plain(cell)


def _text(cell: Any) -> str:
    if isinstance(cell, list | dict):
        return json.dumps(_typed(cell), ensure_ascii=False, default=_text)
    if isinstance(cell, bytes):
        return base64.b64encode(cell).decode()
    return "" if cell is None else str(cell)


def _write_csv(path: Path, header: list[str], rows: Rows) -> None:
    # Excel reads a CSV file as UTF-8 only if it has a byte order mark.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([without_formula(_text(c)) for c in row] for row in chain([header], rows))


def _write_json_lines(path: Path, header: list[str], rows: Rows) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(_text(dict(zip(header, row, strict=True))) + "\n" for row in rows)


def _write_workbook(path: Path, header: list[str], rows: Rows) -> None:
    from openpyxl import Workbook  # slow to import
    from openpyxl.cell import WriteOnlyCell

    def as_cell(value: Any) -> Any:
        if value is None or isinstance(value, bool | float):
            return value
        text = _NOT_IN_XML.sub(" ", _text(value))
        if _NUMBER.fullmatch(text):
            return json.loads(text)
        cell = WriteOnlyCell(sheet, text if len(text) <= MOST_CELL_CHARACTERS else "(too long for a cell)")
        cell.data_type = "s"  # openpyxl takes =A1 for a formula, and #N/A for an error
        return cell if text else None

    book = Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet.freeze_panes = "A2"
    for row in chain([header], rows):
        sheet.append(list(map(as_cell, row)))
    book.save(path)


def _write_parquet(path: Path, header: list[str], rows: Rows) -> None:
    """The rows wait on disk until each column's type is known. A column of mixed types becomes text."""
    import pyarrow as pa  # slow to import
    from pyarrow.parquet import ParquetWriter

    def widened(kind: Any, cells: Sequence[Any]) -> Any:
        try:
            schemas = [pa.schema({"": one}) for one in (kind, pa.array(cells).type)]
            return pa.unify_schemas(schemas, promote_options="permissive").types[0]
        except (pa.ArrowException, OverflowError):
            return pa.string()

    types, groups = [pa.null()] * len(header), 0
    with tempfile.TemporaryFile(dir=path.parent) as waiting:
        while group := _typed(list(islice(rows, ROW_GROUP))):
            columns = list(zip(*group, strict=True))
            pickle.dump(columns, waiting)
            types, groups = list(map(widened, types, columns)), groups + 1
        # Parquet has no object without fields.
        types = [pa.string() if kind == pa.null() or "struct<>" in str(kind) else kind for kind in types]
        waiting.seek(0)
        with ParquetWriter(path, pa.schema(zip(header, types, strict=True))) as writer:
            for _ in range(groups):
                arrays = [
                    [None if cell is None else _text(cell) for cell in cells] if kind == "string" else cells
                    for kind, cells in zip(types, pickle.load(waiting), strict=True)
                ]
                writer.write_table(pa.table(arrays, schema=writer.schema))


_WRITERS = {
    ".csv": _write_csv,
    ".xlsx": _write_workbook,
    ".parquet": _write_parquet,
    ".jsonl": _write_json_lines,
}
