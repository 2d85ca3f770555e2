"""CSV, TSV and the like, read as a stream."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import TextIO

from vqa.data.tables.columns import HEADER_ROWS, Columns, Record
from vqa.errors import VQAError

MAX_ROW_CHARACTERS = 2**26  # room for an image of 48 MiB in base64

_DELIMITERS = "\t|;,"  # of two that fit equally, the one that is rarer in text
_RARELY_QUOTED = "\t|"  # such files are mostly written by joining the cells
_TOP_CHARACTERS = 2**17


def delimited_records(path: Path, file: TextIO, columns: Columns) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    top = [line.removeprefix("\ufeff") for line in file.readlines(1)] + file.readlines(_TOP_CHARACTERS)
    lines = _Lines(path, file, deque(top))
    # The delimiter is the one under which the header appears; csv.Sniffer is misled by commas in questions.
    headers = {
        delimiter: columns.find_header(list(islice(_reader(top, delimiter), HEADER_ROWS)))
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
    for number, row in enumerate(_rows(lines, delimiter, width), start + 1):
        if row is None:
            raise VQAError(
                f"{path}, row {number}: a quoted cell does not end properly. "
                'Close the quote, and write a quote inside it as "".'
            )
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


@dataclass
class _Lines:
    """A file's lines. Those of the current row are remembered, so that they can be read another way."""

    path: Path
    file: TextIO
    ahead: deque[str]  # come before the rest of the file
    current: list[str] = field(default_factory=list)

    def __iter__(self) -> Iterator[str]:
        self.current = []
        while line := self.ahead.popleft() if self.ahead else self.file.readline(MAX_ROW_CHARACTERS + 1):
            if len(line) > MAX_ROW_CHARACTERS:
                raise VQAError(
                    f"{self.path} has a row of more than {MAX_ROW_CHARACTERS:,} characters, the limit."
                )
            self.current.append(line)
            yield line


def _reader(lines: Iterable[str], delimiter: str, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _rows(lines: _Lines, delimiter: str, width: int) -> Iterator[list[str] | None]:
    """Quotes enclose a cell, as in CSV. Where they cannot, they are text if the line is a whole row."""
    while True:
        try:
            # Strict, because otherwise one stray quote swallows the rows after it without a word.
            row = next(_reader(lines, delimiter, strict=True))
            if not _swallowed_rows(row, lines.current, delimiter, width):
                yield row
                continue
        except StopIteration:
            return
        except csv.Error:
            pass
        row = lines.current[0].rstrip("\n").split(delimiter)
        lines.ahead.extendleft(reversed(lines.current[1:]))
        is_open = delimiter not in _RARELY_QUOTED and any(cell.count('"') % 2 for cell in row)
        yield None if len(row) != width or is_open else row


def _swallowed_rows(row: list[str], lines: list[str], delimiter: str, width: int) -> bool:
    """Whether a cell that spans lines is really whole rows between two stray quotes."""
    if len(lines) < 2 or delimiter not in _RARELY_QUOTED:
        return False
    is_wide = any("\n" in cell and cell.count(delimiter) >= width - 1 for cell in row)
    return is_wide and all(line.count(delimiter) == width - 1 for line in lines if line.strip())
