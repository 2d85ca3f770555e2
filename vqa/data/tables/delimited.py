"""CSV, TSV and the like, read as a stream."""

import csv
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TextIO

from vqa.data.tables.columns import HEADER_ROWS, Columns, Record
from vqa.errors import VQAError

MAX_ROW_CHARACTERS = 2**26  # room for a picture of 48 MiB in base64

_DELIMITERS = "\t|;,"  # of two that fit equally, the one that is rarer in text
_RARELY_QUOTED = "\t|"  # such files are mostly written by joining the cells
_TOP_CHARACTERS = 2**17


def delimited_records(path: Path, file: TextIO, columns: Columns) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    lines = _Lines(path, file)
    top = lines.peek()
    # The delimiter is the one under which the header appears; csv.Sniffer is misled by commas in questions.
    headers = {
        delimiter: columns.find_header(list(islice(_reader(iter(top), delimiter), HEADER_ROWS)))
        for delimiter in _DELIMITERS
    }
    delimiter = max(headers, key=lambda delimiter: headers[delimiter].fit)
    start, header, _ = headers[delimiter]
    for _ in islice(_reader(lines, delimiter), start):
        pass
    yield Record(start, header, ())

    width = len(header)
    first_wide = None
    any_fitting = False
    for number, row in _rows(path, lines, delimiter, start, width):
        if len(row) <= width:
            any_fitting = any_fitting or any(row)
        elif any(row):
            first_wide = first_wide or (number, len(row))
        # Empty cells past the header are harmless only if every row has them; else cells have moved.
        if first_wide and (any_fitting or "".join(row[width:]).strip()):
            raise VQAError(
                f"{path}, row {first_wide[0]}: it has {first_wide[1]} cells and "
                f"{'the header has' if start else 'most rows have'} {width}. "
                f"Put double quotes around a cell that contains {delimiter!r}."
            )
        yield Record(number, header, row)


class _Lines:
    """A file's lines. Those of the current row are remembered, so that they can be read another way."""

    def __init__(self, path: Path, file: TextIO) -> None:
        self.path = path
        self.file = file
        self.current: list[str] = []
        self._ahead: deque[str] = deque()

    def __iter__(self) -> "_Lines":
        return self

    def __next__(self) -> str:
        line = self._ahead.popleft() if self._ahead else self.file.readline(MAX_ROW_CHARACTERS + 1)
        if not line:
            raise StopIteration
        if len(line) > MAX_ROW_CHARACTERS:
            raise VQAError(
                f"{self.path} has a row of more than {MAX_ROW_CHARACTERS:,} characters, which is the limit."
            )
        self.current.append(line)
        return line

    def put_back(self, lines: list[str]) -> None:
        self._ahead.extendleft(reversed(lines))

    def peek(self) -> list[str]:
        """The first lines, without a byte-order mark."""
        size = 0
        while size < _TOP_CHARACTERS and (line := next(self, "")):
            size += len(line)
        top = [line.removeprefix("\ufeff") for line in self.current[:1]] + self.current[1:]
        self.put_back([line for line in top if line])
        return top


def _reader(lines: Iterator[str], delimiter: str, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _rows(
    path: Path, lines: _Lines, delimiter: str, number: int, width: int
) -> Iterator[tuple[int, list[str]]]:
    """Quotes enclose a cell, as in CSV. Where they cannot, and the line is a whole row, they are text."""
    # Strict, because otherwise one stray quote swallows the rows after it without a word.
    reader = _reader(lines, delimiter, strict=True)
    while True:
        number += 1
        lines.current = []
        try:
            row = next(reader)
            is_quoted = not _swallowed_rows(row, lines.current, delimiter, width)
        except StopIteration:
            return
        except csv.Error:
            is_quoted = False
        if not is_quoted:
            row = lines.current[0].rstrip("\n").split(delimiter)
            lines.put_back(lines.current[1:])
            is_open = delimiter not in _RARELY_QUOTED and any(cell.count('"') % 2 for cell in row)
            if len(row) != width or is_open:
                raise VQAError(
                    f"{path}, row {number}: a quoted cell does not end properly. "
                    'Close the quote, and write a quote inside it as "".'
                )
        yield number, row


def _swallowed_rows(row: list[str], lines: list[str], delimiter: str, width: int) -> bool:
    """Whether a cell that spans lines is really whole rows between two stray quotes."""
    if len(lines) < 2 or delimiter not in _RARELY_QUOTED:
        return False
    is_wide = any("\n" in cell and cell.count(delimiter) >= width - 1 for cell in row)
    return is_wide and all(line.count(delimiter) == width - 1 for line in lines if line.strip())
