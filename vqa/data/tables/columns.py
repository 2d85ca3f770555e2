"""Which column plays which role: by its header, by a path to a nested field, or by its position."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from vqa.errors import VQAError

HEADER_ROWS = 100  # how far down a header is looked for
ABSENT: Any = object()  # a field that a record lacks, as opposed to an empty one

Cells = dict[str, Any]  # by role


class Record(NamedTuple):
    """What every format is read into."""

    number: int  # as an editor shows it
    header: tuple[str, ...]
    values: Sequence[Any]
    typed: bool = False  # whether the format has lists and objects of its own, as JSON and Parquet do
    implied: Cells | None = None  # what the record's key says, for roles that no column has


class Place(NamedTuple):
    name: str
    position: int
    path: tuple[str, ...] = ()  # on from that cell, to a nested field


class Header(NamedTuple):
    row: int  # from 1; 0 if the file has none
    names: tuple[str, ...]
    fit: tuple[int, int, int]  # for choosing among delimiters or sheets: larger is better


@dataclass(frozen=True)
class Columns:
    names: Mapping[str, Sequence[str]]  # for each role, the headers that may hold it, best first
    required: Sequence[str] = ()  # roles
    keeps_others: bool = False  # whether the columns without a role are read too

    @property
    def by_position(self) -> bool:
        return any(name.isdecimal() for name in self.names.get("question", ()))

    def locate(self, header: Sequence[str]) -> dict[str, list[Place]]:
        """For each role that the header may have, the places to try."""
        positions = defaultdict(list)
        for position, title in enumerate(header):
            positions[fold_header(title)].append(position)
        found: dict[str, list[Place]] = defaultdict(list)
        for role, names in self.names.items():
            for name in dict.fromkeys(names):
                parts = name.split(".")
                for length in range(len(parts), 0, -1):  # a header may itself have dots
                    title = ".".join(parts[:length])
                    if claims := positions.get(fold_header(title)):
                        exact = [position for position in claims if header[position] == title]
                        found[role] += [Place(name, i, tuple(parts[length:])) for i in exact or claims]
                        break
        return dict(found)

    def missing(self, header: Sequence[str]) -> list[str]:
        found = Columns({role: self.names[role] for role in self.required}).locate(header)
        return [role for role in self.required if role not in found]

    def find_header(self, top: Sequence[Sequence[str]]) -> Header:
        """The first of the rows with the required columns; else the one to show in the message."""
        widths = Counter(len(row) for row in top if sum(map(bool, row)) > 1)

        def header(number: int, names: Sequence[str]) -> Header:
            fit = -len(self.missing(names)), min(sum(map(bool, names)), 3), widths[len(names)]
            return Header(number, tuple(names), fit)

        candidates = []
        for number, row in enumerate(top, 1):
            if not self._is_data(row):
                candidates.append(header(number, row))
                if not self.missing(row):
                    return candidates[-1]
        if self.by_position and widths:
            return header(0, positions_as_header(widths.most_common(1)[0][0]))
        return max(candidates, key=lambda candidate: candidate.fit[:2], default=header(0, ()))

    def _is_data(self, row: Sequence[str]) -> bool:
        """Whether the row has words at the question's position, so that its numbers are no headers."""
        if not self.by_position or "question" in map(fold_header, row):
            return False
        position = int(next(name for name in self.names["question"] if name.isdecimal()))
        return position < len(row) and any(map(str.isalpha, row[position]))


class Picker:
    """Takes each role's cell from a record. Records may each spell or leave out keys in their own way."""

    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self.taken: dict[str, str] = {}  # each role that was found, and under which name
        self._layouts: dict[tuple[str, ...], dict[str, list[Place]]] = {}

    def places(self, header: tuple[str, ...]) -> dict[str, list[Place]]:
        if header not in self._layouts:
            found = self.columns.locate(header)
            for role, (first, *others) in found.items():
                if others and others[0].name == first.name and not role.startswith(("option:", "optional:")):
                    raise VQAError(
                        f"it has more than one column {header[first.position]!r}. Rename all but one."
                    )
            self._layouts[header] = found
        return self._layouts[header]

    def pick(self, header: tuple[str, ...], values: Sequence[Any]) -> Cells:
        cells = {}
        for role, places in self.places(header).items():
            for name, position, path in places:
                cell = values[position] if position < len(values) else ""
                if path:
                    cell = descend(cell, path)
                if cell is not ABSENT:
                    cells[role] = cell
                    self.taken.setdefault(role, name if path else header[position])
                    break
        return cells


def descend(value: Any, path: Sequence[str]) -> Any:
    """A nested field. In a list, a number picks one item, and a name picks that field of every item."""
    if not path:
        return value
    if isinstance(value, dict):
        wanted = fold_header(path[0])
        key = path[0] if path[0] in value else next((k for k in value if fold_header(k) == wanted), None)
        return ABSENT if key is None else descend(value[key], path[1:])
    if not isinstance(value, list):
        return ABSENT
    if path[0].isdecimal():
        return descend(value[int(path[0])], path[1:]) if int(path[0]) < len(value) else ABSENT
    fields = [descend(item, path) for item in value]
    if fields and all(field is ABSENT for field in fields):
        return ABSENT
    return [None if field is ABSENT else field for field in fields]


def positions_as_header(width: int) -> tuple[str, ...]:
    return tuple(map(str, range(width)))


def fold_header(name: str) -> str:
    return re.sub(r"[\s_\-\ufeff\u200b]+", "", unicodedata.normalize("NFKC", name).casefold())
