"""The cells of an xlsx workbook, as the text that a spreadsheet shows for them."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vqa.errors import VQAError

MAX_UNPACKED_BYTES = 2**30

_PLAIN_FORMAT = re.compile(r"(0+)(?:\.(0+))?(%?)")  # 000, 0.0, 0%
_MERGED = re.compile(rb"""mergeCell ref=["']([A-Z]+\d+:[A-Z]+\d+)""")


def read_sheets(path: Path) -> dict[str, list[list[str]]]:
    """The rows of each visible sheet, by its name."""
    import openpyxl  # slow to import, and most runs read no workbook

    try:
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions that it drops
            if sum(entry.file_size for entry in zipfile.ZipFile(file).infolist()) > MAX_UNPACKED_BYTES:
                raise VQAError(f"{path} unpacks to more than 1 GiB, which is the limit. Save it as CSV.")
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            return {sheet.title: _rows(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"}
    except VQAError:
        raise
    except Exception as error:  # a damaged workbook can fail in zip, zlib, XML or openpyxl, in any way
        raise VQAError(
            f"{path} cannot be read as an xlsx workbook ({error}). Save it again as xlsx, with no password."
        ) from None


def _rows(sheet: Any) -> list[list[str]]:
    sheet.reset_dimensions()  # some programs state a wrong size, which would cut rows off
    rows = [[_shown(cell.value, cell.number_format) for cell in row] for row in sheet.iter_rows()]
    for column, top, bottom in _merged_down(sheet):
        if top <= len(rows) and column <= len(rows[top - 1]):
            for row in rows[top:bottom]:
                row.extend([""] * (column - len(row)))
                row[column - 1] = rows[top - 1][column - 1]
    return rows


def _merged_down(sheet: Any) -> Iterator[tuple[int, int, int]]:
    """Column, first row and last row of each merged range, from 1. Only its first cell holds the value."""
    from openpyxl.worksheet.cell_range import CellRange

    with sheet._get_source() as source:  # the streaming reader has no public way to these
        for reference in _MERGED.findall(source.read()):
            cells = CellRange(reference.decode("ascii"))
            yield cells.min_col, cells.min_row, cells.max_row


def _shown(value: object, number_format: str | None) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, int | float):
        return _number(value, number_format or "")
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, datetime.time) and not value.second:
        return value.isoformat("minutes")
    return str(value).replace("_x000D_", "")  # how Excel stores a carriage return


def _number(value: float, number_format: str) -> str:
    """A typed `50%` is stored as 0.5, and `007` or `2.0` often as 7 or 2 with a format that pads them."""
    plain = _PLAIN_FORMAT.fullmatch(number_format)
    digits, decimals, percent = plain.groups("") if plain else ("", "", "")
    value = value * 100 if percent else value
    text = str(abs(value)) if isinstance(value, int) else f"{abs(value):.15g}"
    if "e" not in text:
        whole, _, fraction = text.partition(".")
        fraction = fraction.ljust(len(decimals), "0")  # padded, never rounded
        text = whole.zfill(len(digits)) + ("." + fraction if fraction else "")
    return ("-" if value < 0 else "") + text + percent
