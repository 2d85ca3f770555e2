"""The cells of an xlsx workbook, as the text that a spreadsheet shows for them."""

import datetime
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from vqa.data.tables.cells import ErrorCell
from vqa.data.tables.columns import HEADER_ROWS, Columns, Record
from vqa.errors import VQAError

MAX_UNPACKED_BYTES = 2**30

_PLAIN_FORMAT = re.compile(r"(0+)(?:\.(0+))?(%?)")  # 000, 0.0, 0%
_MERGED = re.compile(rb"""mergeCell ref=["']([A-Z]+\d+:[A-Z]+\d+)["']""")
_CHUNK = 2**24


def workbook_records(
    path: Path, columns: Columns, sheet: str | None, pads_whole_numbers: bool
) -> Iterator[Record]:
    """A stream of rows. `sheet` chooses where several visible sheets have the columns."""
    import openpyxl  # slow to import, and most runs read no workbook

    def rows(sheet: Any) -> Iterator[list[str]]:
        sheet.reset_dimensions()  # some programs state a wrong size, which would cut rows off
        return ([_shown(cell, pads_whole_numbers) for cell in row] for row in sheet.iter_rows())

    try:
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions that it drops
            if sum(entry.file_size for entry in zipfile.ZipFile(file).infolist()) > MAX_UNPACKED_BYTES:
                raise VQAError(f"{path} unpacks to more than 1 GiB, which is the limit. Save it as CSV.")
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheets = {s.title: s for s in book.worksheets if s.sheet_state == "visible"}
            headers = {
                name: columns.find_header(list(islice(rows(s), HEADER_ROWS))) for name, s in sheets.items()
            }
            fitting = [name for name, header in headers.items() if not columns.missing(header.names)]
            if not sheets or (sheet not in sheets and len(fitting) > 1):
                names = ", ".join(map(repr, sheets)) or "none"
                raise VQAError(f"{path}: choose the sheet with data.sheet=NAME. Its visible sheets: {names}.")
            if sheet is None or sheet not in sheets:
                sheet = max(sheets, key=lambda name: headers[name].fit)
            start, header, _ = headers[sheet]
            yield Record(start, header, ())
            for number, row in islice(_with_merged_cells(sheets[sheet], rows(sheets[sheet])), start, None):
                yield Record(number, header, row)
    except VQAError:
        raise
    except Exception as error:  # a damaged workbook can fail in zip, zlib, XML or openpyxl, in any way
        raise VQAError(
            f"{path} cannot be read as an xlsx workbook ({error}). Save it again as xlsx, with no password."
        ) from None


def _with_merged_cells(sheet: Any, rows: Iterator[list[str]]) -> Iterator[tuple[int, list[str]]]:
    """Numbered rows. Of cells that are merged down, only the first holds the value; here all do."""
    starting = defaultdict(list)
    for cells in _merged_ranges(sheet):
        starting[cells.min_row].append(cells)
    carried: dict[int, tuple[int, str]] = {}  # by column, from 0: the last row and the value
    for number, row in enumerate(rows, 1):
        for column, (last, value) in carried.items():
            if number <= last:
                row.extend([""] * (column + 1 - len(row)))
                row[column] = value
        for cells in starting.get(number, ()):
            if cells.min_col <= len(row):
                carried[cells.min_col - 1] = (cells.max_row, row[cells.min_col - 1])
        yield number, row


def _merged_ranges(sheet: Any) -> Iterator[Any]:
    from openpyxl.worksheet.cell_range import CellRange

    with sheet._get_source() as source:  # the streaming reader has no public way to these
        text = b""
        while chunk := source.read(_CHUNK):
            text = text[-64:] + chunk  # a range may straddle two chunks; finding it twice does no harm
            yield from (CellRange(reference.decode("ascii")) for reference in _MERGED.findall(text))


def _shown(cell: Any, pads_whole_numbers: bool) -> str:
    if (value := cell.value) is None:
        return ""
    if cell.data_type == "e":
        return ErrorCell(value)
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, int | float):
        return _number(value, cell.number_format or "", pads_whole_numbers)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, datetime.time) and not value.second:
        return value.isoformat("minutes")
    return str(value).replace("_x000D_", "")  # how Excel stores a carriage return


def _number(value: float, number_format: str, pads_whole_numbers: bool) -> str:
    """A typed `50%` is stored as 0.5, and `007` or `1.10` often as 7 or 1.1 with a format that pads them."""
    plain = _PLAIN_FORMAT.fullmatch(number_format)
    digits, decimals, percent = plain.groups("") if plain else ("", "", "")
    value = value * 100 if percent else value
    text = str(abs(value)) if isinstance(value, int) else f"{abs(value):.15g}"
    if "e" not in text:
        whole, _, fraction = text.partition(".")
        if fraction or pads_whole_numbers:  # a count is one answer, however its cell is formatted
            fraction = fraction.ljust(len(decimals), "0")  # padded, never rounded
        text = whole.zfill(len(digits)) + ("." + fraction if fraction else "")
    return ("-" if value < 0 else "") + text + percent
