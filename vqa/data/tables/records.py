"""CSV, TSV, JSON, JSON Lines and xlsx files into rows of named cells. No cell is taken for a number."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from vqa.data.tables.spreadsheet import read_sheets
from vqa.errors import VQAError

MAX_BYTES = 2**30
HEADER_ROWS = 100  # how far down a header is looked for

# The row's number as an editor shows it, and its cells by role. Only JSON has cells that are not text.
Row = tuple[int, dict[str, Any]]

# Numbers stay as they are written, so that 2.0 is not 2. NaN is how pandas writes a missing value.
JSON_AS_TEXT = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)

_DELIMITERS = ",;\t|"
_NOT_SPACE = re.compile(r"[^\s\ufeff]")


@dataclass(frozen=True)
class Columns:
    names: Mapping[str, Sequence[str]]  # for each role, the headers that may hold it, best first
    required: Sequence[str]  # roles

    def locate(self, header: Sequence[str]) -> dict[str, list[int]]:
        """For each role that the header has, the positions that claim it."""
        folded = [_fold(name) for name in header]
        found = {}
        for role, names in self.names.items():
            for name in names:
                wanted = _fold(name)
                if positions := [i for i, candidate in enumerate(folded) if candidate == wanted]:
                    found[role] = [i for i in positions if header[i] == name] or positions
                    break
        return found

    def missing(self, header: Sequence[str]) -> list[str]:
        found = self.locate(header)
        return [role for role in self.required if role not in found]

    def positions(self, header: Sequence[str], path: Path) -> dict[str, int]:
        if missing := self.missing(header):
            present = ", ".join(repr(name[:40]) for name in header[:30] if name.strip()) or "none"
            raise VQAError(
                f"{path} has no column {self.names[missing[0]][0]!r}. Its columns: {present}. "
                f"Rename one in the header, or name it with data.columns.{missing[0]}=NAME."
            )
        found = self.locate(header)
        for first, *others in found.values():
            if others:
                raise VQAError(f"{path} has more than one column {header[first]!r}. Rename all but one.")
        return {role: positions[0] for role, positions in found.items()}


def read_table(
    path: Path, columns: Columns, encoding: str = "utf-8", sheet: str | None = None
) -> Iterator[Row]:
    """The rows that hold anything. `sheet` chooses where several of a workbook's sheets have the columns."""
    if not path.is_file():
        raise VQAError(f"{path} is a folder, not a table." if path.is_dir() else f"{path} does not exist.")
    if path.stat().st_size > MAX_BYTES:
        raise VQAError(
            f"{path} is larger than 1 GiB, which is the limit. Remove the columns that are not used."
        )
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        return _workbook_rows(path, columns, sheet)
    if suffix in (".json", ".jsonl", ".ndjson"):
        return _json_rows(path, _read_text(path, encoding), columns)
    if suffix in (".csv", ".tsv", ".tab", ".txt", ""):
        return _delimited_rows(path, _read_text(path, encoding), columns)
    raise VQAError(f"{path}: {suffix} files are not read. Save it as CSV, TSV, JSON, JSON Lines or xlsx.")


def _fold(name: str) -> str:
    return re.sub(r"[\s_\-\ufeff\u200b]+", "", unicodedata.normalize("NFKC", name).casefold())


def _read_text(path: Path, encoding: str) -> str:
    try:
        return path.read_text(encoding=encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        raise VQAError(
            f"{path} is not {encoding} text ({error}). Save it as UTF-8, or name its encoding: "
            "data.encoding=cp1252 for Excel's plain CSV, data.encoding=utf-16 for its Unicode Text."
        ) from None
    except LookupError:
        raise VQAError(f"data.encoding={encoding} is not an encoding. Try utf-8, cp1252 or utf-16.") from None
    except OSError as error:
        raise VQAError(f"{path} cannot be opened: {error.strerror}.") from None


def _likeliest_header(rows: Iterable[list[str]], columns: Columns) -> tuple[int, list[str]]:
    """The first row with the required columns, and its number; else the one to show in the message."""
    top = list(enumerate(islice(rows, HEADER_ROWS), 1))
    for number, row in top:
        if not columns.missing(row):
            return number, row
    return max(top, key=lambda candidate: _likeness(candidate[1], columns), default=(0, []))


def _likeness(header: list[str], columns: Columns) -> tuple[int, int]:
    return -len(columns.missing(header)), min(sum(map(bool, header)), 3)


def _workbook_rows(path: Path, columns: Columns, sheet: str | None) -> Iterator[Row]:
    sheets = read_sheets(path)
    headers = {name: _likeliest_header(rows, columns) for name, rows in sheets.items()}
    fitting = [name for name, (_, header) in headers.items() if not columns.missing(header)]
    if not sheets or (sheet not in sheets and len(fitting) > 1):
        names = ", ".join(map(repr, sheets)) or "none"
        raise VQAError(f"{path}: choose the sheet with data.sheet=NAME. Its visible sheets: {names}.")
    if sheet is None or sheet not in sheets:
        sheet = max(sheets, key=lambda name: _likeness(headers[name][1], columns))
    start, header = headers[sheet]
    return _named(path, enumerate(sheets[sheet][start:], start + 1), header, columns)


def _delimited_rows(path: Path, text: str, columns: Columns) -> Iterator[Row]:
    # The delimiter is the one under which the header appears; csv.Sniffer is misled by commas in questions.
    top = text[: csv.field_size_limit()]
    headers = {
        delimiter: _likeliest_header(_split(top, delimiter, strict=False), columns)
        for delimiter in _DELIMITERS
    }
    delimiter = max(headers, key=lambda delimiter: _likeness(headers[delimiter][1], columns))
    start, header = headers[delimiter]
    return _named(path, _checked_rows(path, text, delimiter, start, len(header)), header, columns)


def _split(text: str | io.StringIO, delimiter: str, strict: bool) -> Iterator[list[str]]:
    lines = io.StringIO(text) if isinstance(text, str) else text
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _checked_rows(
    path: Path, text: str, delimiter: str, start: int, width: int
) -> Iterator[tuple[int, list[str]]]:
    lines = io.StringIO(text)
    number = len(list(islice(_split(lines, delimiter, strict=False), start)))
    wide, fitting = None, False
    try:
        # Strict, because otherwise one stray quote swallows the rows after it without a word.
        for number, row in enumerate(_split(lines, delimiter, strict=True), start + 1):
            if len(row) <= width:
                fitting = fitting or any(row)
            elif any(row):
                wide = wide or (number, len(row))
            # Empty cells past the header are harmless only if every row has them; else cells have moved.
            if wide and (fitting or "".join(row[width:]).strip()):
                raise VQAError(
                    f"{path}, row {wide[0]}: it has {wide[1]} cells and the header has {width}. "
                    f"Put double quotes around a cell that contains {delimiter!r}."
                )
            yield number, row
    except csv.Error as error:
        raise VQAError(
            f"{path}, row {number + 1}: a quoted cell does not end properly, or is too long ({error}). "
            'Close the quote, and write a quote inside it as "".'
        ) from None


def _named(
    path: Path, rows: Iterable[tuple[int, list[str]]], header: list[str], columns: Columns
) -> Iterator[Row]:
    positions = columns.positions(header, path)
    titles = {role: header[i] for role, i in positions.items()}
    for number, row in rows:
        cells = {role: row[i] if i < len(row) else "" for role, i in positions.items()}
        if cells != titles and "".join(cells.values()).strip():  # joined files repeat their header
            yield number, cells


def _json_rows(path: Path, text: str, columns: Columns) -> Iterator[Row]:
    records = _json_records(path, text, columns)
    keys: dict[str, None] = {}
    for number, record in records:
        if not isinstance(record, dict):
            raise VQAError(
                f'{path}, row {number}: expected an object, as in {{"image": ..., "question": ...}}.'
            )
        keys.update(dict.fromkeys(record))
    if records and columns.missing(list(keys)):
        columns.positions(list(keys), path)
    # Records may each spell or leave out keys in their own way, so each layout is matched by itself.
    optional = Columns(columns.names, required=())
    layouts: dict[tuple[str, ...], dict[str, str]] = {}
    blank = dict.fromkeys(columns.locate(list(keys)))
    for number, record in records:
        layout = tuple(record)
        if layout not in layouts:
            layouts[layout] = {role: layout[i] for role, i in optional.positions(layout, path).items()}
        cells = {role: record[key] for role, key in layouts[layout].items()}
        if any(value not in (None, "") for value in record.values()):
            yield number, blank | cells


def _json_records(path: Path, text: str, columns: Columns) -> list[tuple[int, Any]]:
    """JSON and JSON Lines are told apart by content, as both are often named `.json`."""
    values = []
    line, start, end = 1, 0, 0
    try:
        while found := _NOT_SPACE.search(text, end):
            line += text.count("\n", start, found.start())
            start = found.start()
            value, end = JSON_AS_TEXT.raw_decode(text, start)
            values.append((line, value))
    except json.JSONDecodeError as error:
        raise VQAError(
            f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg})."
        ) from None
    except RecursionError:
        raise VQAError(f"{path}, line {line}: the JSON is nested too deeply.") from None
    return list(enumerate(_unwrap(path, values[0][1], columns), 1)) if len(values) == 1 else values


def _unwrap(path: Path, document: Any, columns: Columns) -> list[Any]:
    """The records of a JSON document: a list, or an object around one list of them."""
    if isinstance(document, list):
        return document
    if not isinstance(document, dict) or not columns.missing(list(document)):
        return [document]
    lists = {
        key: value
        for key, value in document.items()
        if isinstance(value, list) and value and isinstance(value[0], dict)
    }
    fitting = [key for key, value in lists.items() if not columns.missing(list(value[0]))]
    if len(fitting) > 1:
        raise VQAError(
            f"{path} holds several lists of questions: {', '.join(fitting[:9])}. "
            "Make them one list with a split column, or give each its own file."
        )
    return lists[fitting[0]] if fitting else max(lists.values(), key=len, default=[document])
