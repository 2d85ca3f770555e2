"""The cells of an xlsx workbook, as the text that a spreadsheet shows for them."""

import datetime
import re
import tempfile
import warnings
import zipfile
from array import array
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any

from vqa.data.tables.cells import ErrorCell
from vqa.data.tables.columns import HEADER_ROWS, Columns, Record
from vqa.errors import VQAError

MAX_UNPACKED_BYTES = 2**30

_PLAIN_FORMAT = re.compile(r"(0+)(?:\.(0+))?(%?)")  # 000, 0.0, 0%
_MERGED = re.compile(rb"""mergeCell ref=["']([A-Z]+\d+:[A-Z]+\d+)["']""")
_CHUNK = 2**24


def workbook_records(path: Path, columns: Columns, sheet: str | None) -> Iterator[Record]:
    """A stream of rows. `sheet` chooses where several visible sheets have the columns."""
    try:
        with (
            path.open("rb") as file,
            tempfile.SpooledTemporaryFile(_CHUNK) as spool,
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions that it drops
            if sum(entry.file_size for entry in zipfile.ZipFile(file).infolist()) > MAX_UNPACKED_BYTES:
                raise VQAError(f"{path} unpacks to more than 1 GiB, which is the limit. Save it as CSV.")
            sheets = {s.title: s for s in _open(file, spool).worksheets if s.sheet_state == "visible"}
            headers = {
                name: columns.find_header(list(islice(_rows(s), HEADER_ROWS))) for name, s in sheets.items()
            }
            fitting = [name for name, header in headers.items() if not columns.missing(header.names)]
            if not sheets or (sheet not in sheets and len(fitting) > 1):
                names = ", ".join(map(repr, sheets)) or "none"
                raise VQAError(f"{path}: choose the sheet with data.sheet=NAME. Its visible sheets: {names}.")
            if sheet is None or sheet not in sheets:
                sheet = max(sheets, key=lambda name: headers[name].fit)
            start, header, _ = headers[sheet]
            yield Record(start, header, ())
            for number, row in islice(_with_merged_cells(sheets[sheet]), start, None):
                yield Record(number, header, row)
    except VQAError:
        raise
    except Exception as error:  # a damaged workbook can fail in zip, zlib, XML or openpyxl, in any way
        raise VQAError(
            f"{path} cannot be read as an xlsx workbook ({error}). Save it again as xlsx, with no password."
        ) from None


class _SharedStrings:
    """A workbook keeps the texts of all its cells in one list, which may be too large for memory."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool = spool
        self._offsets = array("q", [0])

    def append(self, text: str) -> None:
        self._offsets.append(self._offsets[-1] + self._spool.write(text.encode("utf-8")))

    def __getitem__(self, index: int) -> str:
        self._spool.seek(self._offsets[index])
        return self._spool.read(self._offsets[index + 1] - self._offsets[index]).decode("utf-8")


def _open(file: IO[bytes], spool: IO[bytes]) -> Any:
    """As `openpyxl.load_workbook`, with the shared strings in `spool`."""
    # Slow to import, and most runs read no workbook.
    from openpyxl.cell.text import Text
    from openpyxl.reader.excel import ExcelReader
    from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
    from openpyxl.xml.functions import iterparse

    class Reader(ExcelReader):
        def read_strings(self) -> None:
            self.shared_strings = _SharedStrings(spool)
            if (part := self.package.find(SHARED_STRINGS)) is None:
                return
            with self.archive.open(part.PartName[1:]) as source:
                events = iterparse(source, events=("start", "end"))
                _, root = next(events)
                for event, node in events:
                    if event == "end" and node.tag == f"{{{SHEET_MAIN_NS}}}si":
                        self.shared_strings.append(Text.from_tree(node).content.replace("x005F_", ""))
                        root.clear()

    reader = Reader(file, read_only=True, data_only=True)
    reader.read()
    return reader.wb


def _rows(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # some programs state a wrong size, which would cut rows off
    for row in sheet.iter_rows():
        yield [ErrorCell(c.value) if c.data_type == "e" else _shown(c.value, c.number_format) for c in row]


def _with_merged_cells(sheet: Any) -> Iterator[tuple[int, list[str]]]:
    """Numbered rows. Of cells that are merged down, only the first holds the value; here all do."""
    starting = defaultdict(list)
    for cells in _merged_ranges(sheet):
        starting[cells.min_row].append(cells)
    carried: dict[int, tuple[int, str]] = {}  # by column, from 0: the last row and the value
    for number, row in enumerate(_rows(sheet), 1):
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
