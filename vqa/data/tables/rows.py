"""A file's records into rows of cells by role, one for each question."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from vqa.data.tables.cells import is_filled, listing
from vqa.data.tables.columns import Cells, Columns, Picker, Record, fold_header
from vqa.data.tables.nesting import Unnester
from vqa.data.tables.records import (
    JSON_SUFFIXES,
    PARQUET_SUFFIXES,
    MissingColumnError,
    naming_row,
    read_records,
    row_error,
)
from vqa.errors import VQAError

_PATIENCE = 1000  # records without an image or a question, after which the column counts as missing


class Row(NamedTuple):
    path: Path
    number: int
    cells: Cells
    typed: bool
    record: Record | None  # only if `Columns.keeps_others`


class RowReader:
    """The rows of one file that hold anything. Once they are read, `taken` has each role's column."""

    def __init__(self, path: Path, columns: Columns, records: Iterator[Record]) -> None:
        self.path = path
        self.columns = columns
        self._records = records
        self._unnester = Unnester(columns)
        self._header: dict[str, None] = {}  # for the message about a missing column

    @property
    def taken(self) -> dict[str, str]:
        """In the order of the roles, which is that of the choices."""
        found = self._unnester.taken
        return {role: found[role] for role in self.columns.names if role in found}

    def __iter__(self) -> Iterator[Row]:
        is_filtered = any(role.startswith("where:") for role in self.columns.names)  # stubs may come first
        for count, record in enumerate(self._records):
            with naming_row(self.path, record.number):
                rows = self._typed_rows(record) if record.typed else self._flat_rows(record)
            if count < _PATIENCE:
                self._header.update(dict.fromkeys(record.header))
            if count == 0 and not record.typed:
                self._require(*self.columns.required)
            elif count == _PATIENCE and not is_filtered:
                self._require("image", "question")
            kept = record if self.columns.keeps_others else None
            yield from (Row(self.path, record.number, cells, record.typed, kept) for cells in rows)
        if self._header:
            self._require(*self.columns.required)

    def _typed_rows(self, record: Record) -> list[Cells]:
        if not any(map(is_filled, record.values)) and not self.columns.keeps_others:
            return []
        return self._unnester.rows(record.header, record.values, record.implied or {})

    def _flat_rows(self, record: Record) -> list[Cells]:
        picker = self._unnester.outer
        cells = picker.pick(record.header, record.values)
        question = cells.get("question", "")
        if len(question) < 40 and "?" not in question:
            # Joined files repeat their header, and a file read by position may have a header or a title.
            if question and all(picker.taken[role] == cell for role, cell in cells.items()):
                return []
            is_title = not question and sum(map(is_filled, record.values)) == 1 and record.number < 4
            if self.columns.by_position and (is_title or fold_header(question) == "question"):
                return []
        used = [cell for role, cell in cells.items() if ":" not in role]
        if not any(map(is_filled, record.values if self.columns.keeps_others else used)):
            return []
        return list(self._unnester.expand(cells)) if "[" in question else [cells]

    def _require(self, *roles: str) -> None:
        for role in roles:
            if role in self.columns.required and role not in self.taken:
                key = role.partition(":")[0]
                usage = "data.where.COLUMN=VALUE" if key == "where" else f"data.columns.{key}=NAME"
                if key != "where" and self.path.suffix.lower() not in JSON_SUFFIXES + PARQUET_SUFFIXES:
                    usage += ", or with its position from 0 if there is no header"
                raise MissingColumnError(
                    f"{self.path} has no column {self.columns.names[role][0]!r}. Its columns: "
                    f"{listing(filter(str.strip, self._header), 30) or 'none'}. Name one with {usage}.",
                    self.path,
                )


def row_readers(paths: Sequence[Path], columns: Columns, **options: Any) -> list[RowReader]:
    """One for each file, unless two hold the questions and their answers, as VQA and RSVQA keep them."""
    records: Callable[[Path], Iterator[Record]] = partial(read_records, columns=columns, **options)
    for questions, answers in (paths, paths[::-1]) if len(paths) == 2 else ():
        if annotations := _annotations(answers, columns, records):
            joined = _joined(questions, records(questions), columns, annotations)
            return [RowReader(questions, columns, joined)]
    return [RowReader(path, columns, records(path)) for path in paths]


def _annotations(
    path: Path, columns: Columns, records: Callable[[Path], Iterator[Record]]
) -> dict[str, Cells]:
    """The fields of each question id; empty unless the file has answers without their questions."""
    # An answer may have an `id` of its own, so `question_id` comes before the name that the questions use.
    ids = ["question_id", *columns.names.get("question_id", ())]
    picker = Picker(Columns({**columns.names, "question_id": ids}))
    annotations: dict[str, Cells] = {}
    for record in records(path):
        cells = picker.pick(record.header, record.values)
        if not annotations and ("question" in cells or (record.implied and "question_id" not in cells)):
            return {}
        if "answer" in cells and is_filled(question_id := cells.get("question_id")):
            if str(question_id) in annotations:
                problem = f"question_id {question_id} has an annotation already. Put its answers in one list."
                raise row_error(path, record.number, problem)
            annotations[str(question_id)] = dict(zip(record.header, record.values, strict=False))
    return annotations


def _joined(
    path: Path, records: Iterator[Record], columns: Columns, annotations: dict[str, Cells]
) -> Iterator[Record]:
    """Each record with its annotation's fields. Its own fields win."""
    picker = Picker(Columns({"question_id": [*columns.names.get("question_id", ()), "question_id"]}))
    empty = dict.fromkeys(next(iter(annotations.values())))
    is_matched = False
    for record in records:
        found = annotations.get(str(picker.pick(record.header, record.values).get("question_id")))
        is_matched = is_matched or found is not None
        fields = (found or empty) | dict.fromkeys(record.header, "")
        fields.update(zip(record.header, record.values, strict=False))
        yield record._replace(header=tuple(fields), values=list(fields.values()))
    if not is_matched:
        advice = "Name the column that its answers refer to with data.columns.question_id=NAME."
        raise VQAError(f"No question of {path} has an id that the file of answers has. {advice}")
