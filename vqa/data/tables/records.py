"""A file of any format into rows of cells by role."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from vqa.data.tables.cells import is_filled
from vqa.data.tables.columns import Cells, Columns, Record, fold_header
from vqa.data.tables.delimited import delimited_records
from vqa.data.tables.json_records import json_records
from vqa.data.tables.nesting import Unnester
from vqa.data.tables.parquet import parquet_records
from vqa.data.tables.spreadsheet import workbook_records
from vqa.errors import VQAError

MAX_BYTES = 2**30

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
DELIMITED_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
SUFFIXES = JSON_SUFFIXES + PARQUET_SUFFIXES + WORKBOOK_SUFFIXES + DELIMITED_SUFFIXES

_PATIENCE = 1000  # records without a picture or a question, after which the column counts as missing


class Row(NamedTuple):
    path: Path
    number: int
    cells: Cells
    typed: bool


class MissingColumnError(VQAError):
    def __init__(self, message: str, path: Path | None = None) -> None:
        super().__init__(message)
        self.path = path


def row_error(path: Path, number: int, error: object) -> VQAError:
    return VQAError(f"{path}, row {number}: {error}")


def read_records(
    path: Path, columns: Columns, encoding: str = "utf-8", sheet: str | None = None
) -> Iterator[Record]:
    """`columns` serve to find the header, the delimiter, the sheet or the list of records."""
    if not path.is_file():
        raise VQAError(f"{path} is a folder, not a table." if path.is_dir() else f"{path} does not exist.")
    suffix = path.suffix.lower()
    if suffix and suffix not in SUFFIXES:
        raise VQAError(
            f"{path}: {suffix} files are not read. Save it as CSV, TSV, JSON, JSON Lines, Parquet or xlsx."
        )
    if suffix in PARQUET_SUFFIXES:
        return parquet_records(path, columns)
    if path.stat().st_size > MAX_BYTES:
        raise VQAError(f"{path} is larger than 1 GiB, which is the limit. Divide it, or save it as Parquet.")
    if suffix in WORKBOOK_SUFFIXES:
        return workbook_records(path, columns, sheet)
    return _text_records(path, columns, encoding)


def _text_records(path: Path, columns: Columns, encoding: str) -> Iterator[Record]:
    try:
        file = path.open(encoding=encoding)
    except LookupError:
        raise VQAError(f"data.encoding={encoding} is not an encoding. Try utf-8, cp1252 or utf-16.") from None
    except OSError as error:
        raise VQAError(f"{path} cannot be opened: {error.strerror}.") from None
    with file:
        try:
            if path.suffix.lower() in JSON_SUFFIXES:
                yield from json_records(path, file, columns)
            else:
                yield from delimited_records(path, file, columns)
        except UnicodeError as error:
            raise VQAError(
                f"{path} is not {encoding} text ({error}). Save it as UTF-8, or name its encoding: "
                "data.encoding=cp1252 for Excel's plain CSV, data.encoding=utf-16 for its Unicode Text."
            ) from None


def row_readers(
    paths: Sequence[Path], columns: Columns, encoding: str, sheet: str | None
) -> list["RowReader"]:
    """One for each file, unless two hold the questions and the annotations, as VQA and OK-VQA keep them."""
    if len(paths) == 2 and all(path.suffix.lower() in JSON_SUFFIXES for path in paths):
        for questions, other in (paths, paths[::-1]):
            if annotations := _annotations(other, columns, encoding):
                return [RowReader(questions, columns, encoding, sheet, annotations)]
    return [RowReader(path, columns, encoding, sheet, {}) for path in paths]


def _annotations(path: Path, columns: Columns, encoding: str) -> dict[str, dict[str, Any]]:
    """The fields of each question id; empty unless the file has answers without their questions."""
    annotations: dict[str, dict[str, Any]] = {}
    for record in read_records(path, columns, encoding):
        if not annotations:
            roles = columns.locate(record.header)
            if "question" in roles or "answer" not in roles or "question_id" not in record.header:
                return {}
        if _id_of(record) in annotations:
            raise row_error(path, record.number, f"question_id {_id_of(record)} has an annotation already.")
        annotations[_id_of(record)] = dict(zip(record.header, record.values, strict=True))
    return annotations


def _id_of(record: Record) -> str:
    return str(dict(zip(record.header, record.values, strict=True)).get("question_id"))


class RowReader:
    """The rows of one file that hold anything. Once they are read, `taken` has each role's column."""

    def __init__(
        self,
        path: Path,
        columns: Columns,
        encoding: str,
        sheet: str | None,
        annotations: Mapping[str, dict[str, Any]],
    ) -> None:
        self.path = path
        self.columns = columns
        self._annotations = annotations
        self._is_typed = path.suffix.lower() in JSON_SUFFIXES + PARQUET_SUFFIXES
        self._records = read_records(path, columns, encoding, sheet)
        self._unnester = Unnester(columns)
        self._header: dict[str, None] = {}  # for the message about a missing column

    @property
    def taken(self) -> dict[str, str]:
        """In the order of the roles, which is that of the choices."""
        found = self._unnester.taken
        return {role: found[role] for role in self.columns.names if role in found}

    def __iter__(self) -> Iterator[Row]:
        for count, record in enumerate(self._records):
            try:
                rows = self._typed_rows(record) if record.typed else self._flat_rows(record)
            except VQAError as error:
                raise row_error(self.path, record.number, error) from None
            except RecursionError:
                raise row_error(self.path, record.number, "it is nested too deeply.") from None
            if count < _PATIENCE:
                self._header.update(dict.fromkeys(record.header))
            if count == 0 and not record.typed:
                self._require(*self.columns.required)
            elif count == _PATIENCE:
                self._require("image", "question")
            yield from (Row(self.path, record.number, cells, record.typed) for cells in rows)
        if self._header:
            self._require(*self.columns.required)

    def _typed_rows(self, record: Record) -> list[Cells]:
        if not any(map(is_filled, record.values)):
            return []
        header, values = record.header, record.values
        if self._annotations:
            fields = dict(zip(header, values, strict=True))
            fields = self._annotations.get(_id_of(record), {}) | fields
            header, values = tuple(fields), list(fields.values())
        return self._unnester.rows(header, values, record.implied or {})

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
        if not any(cell.strip() for role, cell in cells.items() if ":" not in role):
            return []
        return list(self._unnester.expand(cells)) if "[" in question else [cells]

    def _require(self, *roles: str) -> None:
        for role in roles:
            if role in self.columns.required and role not in self.taken:
                present = ", ".join([repr(name[:40]) for name in self._header if name.strip()][:30]) or "none"
                key = role.partition(":")[0]
                usage = "data.where.COLUMN=VALUE" if key == "where" else f"data.columns.{key}=NAME"
                if not self._is_typed and key != "where":
                    usage += ", or with its position from 0 if there is no header"
                raise MissingColumnError(
                    f"{self.path} has no column {self.columns.names[role][0]!r}. Its columns: {present}. "
                    f"Name one with {usage}.",
                    self.path,
                )
