"""One record into a row for each of its questions: lists of questions, and conversations."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from vqa.data.tables.cells import is_filled, parse_list
from vqa.data.tables.choices import OPTION_LIST
from vqa.data.tables.columns import Cells, Columns, Picker
from vqa.data.tables.conversations import exchanges, turns_of
from vqa.errors import VQAError

_PRINTED_LIST = re.compile(r"""\s*\[\s*['"{\[]""")


class Unnester:
    def __init__(self, columns: Columns) -> None:
        self.outer = Picker(columns)
        # Within a list that `data.columns.question` names, the question goes by its usual name.
        names = {**columns.names, "question": [*columns.names["question"], "question"]}
        self.inner = Picker(Columns(names))
        self._implicit: dict[str, str] = {}  # the roles that no column has

    @property
    def taken(self) -> dict[str, str]:
        return self._implicit | self.inner.taken | self.outer.taken

    def rows(self, header: tuple[str, ...], values: Sequence[Any], implied: Cells) -> list[Cells]:
        self._implicit.update(dict.fromkeys(implied, "key"))
        return list(self.expand(implied | self._cells(self.outer, header, values)))

    def _cells(self, picker: Picker, header: tuple[str, ...], values: Sequence[Any]) -> Cells:
        cells = picker.pick(header, values)
        if "question" in cells:
            return cells
        fields = dict(zip(header, values, strict=False))
        for name, value in fields.items():
            if self._holds_questions(value):
                picker.taken.setdefault("question", name)
                return cells | {"question": value}
        # A picture whose list of questions is empty gives no row.
        lists = [picker.taken["question"]] if "question" in picker.taken else list(fields)
        return cells | {"question": []} if any(fields.get(name) == [] for name in lists) else cells

    def _holds_questions(self, value: Any) -> bool:
        if turns_of(value):
            return True
        if isinstance(value, list):
            return bool(value) and self._holds_questions(value[0])
        return isinstance(value, dict) and "question" in self.inner.places(tuple(value))

    def expand(self, cells: Cells) -> Iterator[Cells]:
        questions = _unprinted(cells.get("question"))
        if questions is not cells.get("question"):
            cells = {role: _unprinted(cell) for role, cell in cells.items()}
        if not isinstance(questions, list | dict):
            yield cells
        elif turns_of(questions):
            rows = exchanges(cells)
            for role in ("image", "answer"):
                if role not in self._implicit and any(row[role] for row in rows):
                    self._implicit[role] = self.taken["question"]
            yield from _numbered(rows, cells)
        elif isinstance(questions, dict) and self._holds_questions(questions):
            inner = self._cells(self.inner, tuple(questions), list(questions.values()))
            yield from self.expand(cells | {"question": None} | inner)
        elif isinstance(questions, dict) and not _is_grouping(questions, cells):
            yield cells  # refused where its text is asked for
        else:
            keys = list(questions) if isinstance(questions, dict) else range(len(questions))
            parallel = {role for role, cell in cells.items() if _is_parallel(role, cell, questions)}
            if len(keys) > 1 and "answer" not in parallel and is_filled(cells.get("answer")):
                raise VQAError(f"it has {len(keys)} questions, but not as many answers.")
            parts = ({r: cell[key] if r in parallel else cell for r, cell in cells.items()} for key in keys)
            yield from _numbered([row for part in parts for row in self.expand(part)], cells)


def _is_grouping(questions: dict[str, Any], cells: Cells) -> bool:
    """Whether an object's values are questions, and not the fields of one."""
    if all(isinstance(value, list | dict) for value in questions.values()):
        return True
    return any(_is_parallel(role, cells.get(role), questions) for role in ("answer", "image"))


def _is_parallel(role: str, cell: Any, questions: list[Any] | dict[str, Any]) -> bool:
    """Whether the cell has an item for each question."""
    if isinstance(questions, dict):
        return isinstance(cell, dict) and cell.keys() == questions.keys()
    if not isinstance(cell, list) or len(cell) != len(questions):
        return False
    return role not in ("choices", OPTION_LIST) or any(isinstance(item, list | dict) for item in cell)


def _numbered(rows: list[Cells], record: Cells) -> list[Cells]:
    """Questions that share their record's id get `ID-0`, `ID-1` and so on."""
    shared = record.get("question_id")
    if len(rows) > 1 and is_filled(shared):
        for position, row in enumerate(rows):
            if row.get("question_id") == shared:
                row["question_id"] = f"{shared}-{position}"
    return rows


def _unprinted(cell: Any) -> Any:
    """A list of texts or objects that a program has printed into a text cell; any other cell as it is."""
    if isinstance(cell, str) and _PRINTED_LIST.match(cell):
        with suppress(VQAError):
            return parse_list(cell.strip(), "question") or cell
    return cell
