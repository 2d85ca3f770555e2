"""What the columns of a user's table mean: each row becomes an `Example`."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from vqa.data.dataset import Task, check_option
from vqa.data.example import Example, QuestionId
from vqa.data.tables.answer_cells import ANSWER_KINDS, AnswerCells
from vqa.data.tables.cell_images import CellImages, is_in_cell
from vqa.data.tables.cells import flattened, is_filled, listing, required_text, text_of
from vqa.data.tables.choices import OPTION_COLUMNS
from vqa.data.tables.columns import Cells, Columns, fold_header
from vqa.data.tables.records import READER_VERSION, naming_row, row_error
from vqa.data.tables.rows import Row, RowReader, row_readers
from vqa.data.tables.selection import Filter, SplitNames
from vqa.digests import digest_value
from vqa.errors import VQAError
from vqa.files import replacing
from vqa.text import MAX_WORDS, tokenize

ROLES = ("image", "question", "answer", "split", "group", "question_id", "type", "choices", "choice")
INDEX = "optional:index"
LARGE_BYTES = 16 * 2**20  # a larger table is cached once it has been read

_CACHE_VERSION = 3  # raise it whenever a table would be read differently
_USUAL_NAMES = {"image": ["image", "file_name", "images", "image_file_name"], "answer": ["answer", "answers"]}
_FURTHER_IMAGE = "optional:image:"
_MAY_BE_SEVERAL = ("type", "choices")
_INTEGER = re.compile(r"0|[1-9][0-9]{0,17}")
_PAIRED = ("left", "right", "before", "after", "first", "second")
_COUNTER = re.compile(rf"(.*)(?:[0-9]|(?<=[ _-])[a-d]$|(?<=[a-z])(?-i:[A-D])$|{'|'.join(_PAIRED)})(.*)", re.I)


class Entry(NamedTuple):
    example: Example
    file: str
    row: int
    split: str | None
    group: str | None
    is_blank: bool  # whether its image cell is empty but not null, which often means "as above"


@dataclass
class Table:
    entries: list[Entry] = field(default_factory=list)
    columns: dict[str, str] = field(default_factory=dict)  # each role's header
    remarks: list[str] = field(default_factory=list)  # how ambiguous cells were read
    warnings: list[str] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)  # rows, by the key that leaves them out


@dataclass
class TableFormat:
    renamed: Mapping[str, Any]  # role -> header, or a list of headers
    separator: str | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    answer_kind: str = "auto"
    where: Mapping[str, Any] = field(default_factory=dict)
    splits: Mapping[str, Any] = field(default_factory=dict)
    task: Task = "open_ended"
    version: int = READER_VERSION

    def __post_init__(self) -> None:
        # Hydra reads a header or a sheet named 2024 as a number.
        self.renamed = {role: _as_text(name) for role, name in self.renamed.items() if name is not None}
        self.separator, self.encoding, self.sheet = map(_as_text, (self.separator, self.encoding, self.sheet))
        for role, name in self.renamed.items():
            if role not in ROLES:
                raise VQAError(f"data.columns.{role} is not known. The columns are {', '.join(ROLES)}.")
            if isinstance(name, list) and role not in _MAY_BE_SEVERAL:
                raise VQAError(f"data.columns.{role} takes one column, not a list.")
        check_option("answer_kind", self.answer_kind, ANSWER_KINDS)
        check_option("reader_version", self.version, (1, READER_VERSION))
        for key, setting in {"where.COLUMN": self.where, "splits.test": self.splits}.items():
            if not isinstance(setting, Mapping):
                raise VQAError(f"Write data.{key}=VALUE, or data.{key}=[A,B] for several values.")
        self.split_names = SplitNames(self.splits)

    def columns(self, strict: bool = True) -> Columns:
        """If not `strict`, a renamed column may go by its usual name, or be absent if it is optional."""
        single = {role: name for role, name in self.renamed.items() if isinstance(name, str)}
        # With `image=question_id`, that column is no longer the question's id.
        claimed = {name.casefold() for name in single.values()}
        names = {role: [n for n in _USUAL_NAMES.get(role, [role]) if n not in claimed] for role in ROLES}
        for role in ("image", "question"):  # these may serve twice, as in `group=image`
            names[role] = list(_USUAL_NAMES.get(role, [role]))
        if parent := single.get("question", "").rpartition(".")[0]:
            for role in ("answer", "choices", "question_id"):  # they may lie beside a nested question
                names[role] += [f"{parent}.{name}" for name in names[role]]
        for role, name in single.items():
            names[role] = [name] if strict else [name, *names[role]]
        names = {role: found for role, found in names.items() if found}
        several = {
            f"{role}:{name}": [name]
            for role in _MAY_BE_SEVERAL
            if isinstance(listed := self.renamed.get(role), list)
            for name in listed
        }
        conditions = Filter(self.where).roles
        further = {_FURTHER_IMAGE + name: [name] for name in _siblings(names["image"][0])}
        required = ["image", "question", *([*single, *several, *conditions] if strict else ())]
        return Columns(names | several | conditions | OPTION_COLUMNS | further | {INDEX: ["index"]}, required)

    def readers(self, paths: Sequence[Path], columns: Columns) -> list[RowReader]:
        return row_readers(paths, columns, encoding=self.encoding, sheet=self.sheet, version=self.version)

    def read(
        self, paths: Sequence[Path], cache_dir: Path | None = None, strict: bool = True, divided: bool = False
    ) -> Table:
        """The files as one table. Splits and groups are read only for one that is to be `divided`."""
        cell_images = CellImages(cache_dir)
        statuses = [path.stat() for path in paths if path.is_file()]
        if cache_dir is None or sum(status.st_size for status in statuses) <= LARGE_BYTES:
            return self._read(paths, cell_images, strict, divided)
        stamps = [(status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in statuses]
        name = digest_value(ascii([_CACHE_VERSION, paths, stamps, self, strict, divided]))
        cached = cache_dir / "questions" / f"{name}.json"
        adapter = TypeAdapter(Table)
        with suppress(OSError, ValueError):  # absent or damaged
            table = adapter.validate_json(cached.read_bytes())
            in_cells = filter(None, map(cell_images.path, {entry.example.image for entry in table.entries}))
            if all(map(Path.is_file, in_cells)):
                return table
        table = self._read(paths, cell_images, strict, divided)
        # The cache only saves work, so a failure to write it is no error.
        with suppress(OSError, ValueError, RuntimeError), replacing(cached) as temporary:
            temporary.write_bytes(adapter.dump_json(table))
        return table

    def _read(self, paths: Sequence[Path], cell_images: CellImages, strict: bool, divided: bool) -> Table:
        table = Table()
        rows = dict(self._kept_rows(paths, cell_images, strict, table))
        _share_images(rows.values())
        examples = _Examples(list(rows.values()), list(table.columns), self)
        # A template's column that nobody filled in is no column.
        has_split = divided and any(is_filled(row.cells.get("split")) for row in rows.values())
        has_group = divided and any(is_filled(row.cells.get("group")) for row in rows.values())
        splits = self._splits(rows, table) if has_split else {}
        for position in list(rows):
            row = rows.pop(position)
            if has_split and splits[position] is None:
                table.left_out["data.splits"] += 1
                continue
            with naming_row(row.path, row.number):
                example = examples.of(row, position)
                group = required_text(row.cells.get("group"), "group").casefold() if has_group else None
            is_blank = row.cells.get("image", "") == ""
            entry = Entry(example, str(row.path), row.number, splits.get(position), group, is_blank)
            table.entries.append(entry)
        unused = OPTION_COLUMNS.keys() - examples.answer_cells.choice_columns
        table.columns = {role: name for role, name in table.columns.items() if role not in unused}
        table.remarks += examples.answer_cells.remarks()
        return table

    def _kept_rows(
        self, paths: Sequence[Path], cell_images: CellImages, strict: bool, table: Table
    ) -> Iterator[tuple[int, Row]]:
        """Each with its position, which `data.where` does not change. An image in a cell is not kept."""
        row_filter = Filter(self.where)
        position = 0
        for reader in self.readers(paths, self.columns(strict)):
            further: dict[int, list[str]] = {}  # by row
            for row in reader:
                columns = [name for name in row_filter.wanted if strict or f"where:{name}" in reader.taken]
                with naming_row(row.path, row.number):
                    is_kept = row_filter.keeps(row.cells, columns)
                    if is_kept and (headers := pop_further_images(row, reader)):
                        further[row.number] = headers
                    if is_kept and "image" in row.cells:
                        row.cells["image"] = cell_images.name_of(row.cells["image"])
                if is_kept:
                    yield position, row
                else:
                    table.left_out["data.where"] += 1
                position += 1
            table.columns = reader.taken | table.columns
            table.remarks += [
                f"{reader.path.name} has no column {name!r}, so data.where does not apply to it."
                for name in row_filter.wanted
                if f"where:{name}" not in reader.taken
            ]
            if further:
                table.warnings.append(
                    f"{reader.path}: a question takes one picture, so no model sees those in "
                    f"{listing(flattened([*further.values()]))}, which {len(further):,} rows fill "
                    f"(row {listing(further)}). Remove the rows whose questions need them."
                )
        if not position:
            raise VQAError(f"{paths[0]} has no questions.")
        if position == table.left_out["data.where"]:
            advice = "For several values, write [A,B]."
            raise VQAError(f"data.where leaves no row of {paths[0]}: {row_filter.values_met()}. {advice}")

    def _splits(self, rows: Mapping[int, Row], table: Table) -> dict[int, str | None]:
        names = self.split_names
        values = {}
        for position, row in rows.items():
            with naming_row(row.path, row.number):
                values[position] = required_text(row.cells.get("split"), "split")
        for position, value in values.items():
            if not names.is_known(value):
                problem = (
                    f"the split {value[:60]!r} is not train, val or test. Say what the values mean, as in "
                    "data.splits.test=[A,B] data.splits.val=C; the others are then for training. "
                    f"They are {listing(values.values())}."
                )
                raise row_error(rows[position].path, rows[position].number, problem)
        names.check(values.values())
        meanings = {value: names.of(value) for value in dict.fromkeys(values.values())}
        if names.given:
            told = [f"{value[:40]!r} is {split or 'left out'}" for value, split in meanings.items()]
            table.remarks.append(f"In the split column, {', '.join(told[:12])}.")
        return {position: meanings[value] for position, value in values.items()}


def question_of(row: Row) -> str:
    question = required_text(row.cells.get("question"), "question")
    if len(question) > MAX_WORDS:
        tokenize(question)  # refuses a long question here, where its row is known
    return question


def pop_further_images(row: Row, reader: RowReader) -> list[str]:
    """The headers of the row's other images, such as `image_2`. Their cells are dropped, to save memory."""
    others = {role: row.cells.pop(role) for role in list(row.cells) if role.startswith(_FURTHER_IMAGE)}
    image = row.cells.get("image")
    return [
        reader.taken[role] for role, cell in others.items() if is_filled(cell) and str(cell) != str(image)
    ]


def _siblings(header: str) -> list[str]:
    """The headers that differ from this one in a counter: `image_2` from `image_1` or from `image`."""
    start, end = counted.groups() if (counted := _COUNTER.fullmatch(header)) else (header, "")
    names = [start + mark + end for mark in (*"0123456789abcd", *_PAIRED)]
    return [] if header.isdecimal() else [name for name in names if fold_header(name) != fold_header(header)]


def _share_images(rows: Collection[Row]) -> None:
    """MMBench holds an image once: its other rows have the `index` of the row that holds it."""
    held = {
        (row.path, str(row.cells[INDEX])): row.cells["image"]
        for row in rows
        if INDEX in row.cells and is_in_cell(row.cells.get("image") or "")
    }
    for row in rows if held else ():
        if image := held.get((row.path, row.cells.get("image", ""))):
            row.cells["image"] = image


def _as_text(setting: Any) -> Any:
    if isinstance(setting, Sequence) and not isinstance(setting, str):
        return [str(item) for item in setting]
    return None if setting is None else str(setting)


class _Examples:
    def __init__(self, rows: Sequence[Row], roles: Sequence[str], table: TableFormat) -> None:
        self.answer_cells = AnswerCells(rows, roles, table.answer_kind, table.separator, table.task)
        self.has_id = any(is_filled(row.cells.get("question_id")) for row in rows)
        # pandas writes whole numbers as 7.0 once a column has had a gap.
        self.id_suffix = ".0" if all(str(row.cells.get("question_id")).endswith(".0") for row in rows) else ""
        self.type_columns = [role.removeprefix("type:") for role in roles if role.startswith("type:")]
        self._spellings: dict[tuple[str, str], str] = {}  # each type's first

    def of(self, row: Row, position: int) -> Example:
        cells = row.cells
        question = question_of(row)
        types = {name: label for name in self.type_columns if (label := self._type(cells, f"type:{name}"))}
        first_type = types.get(self.type_columns[0]) if self.type_columns else self._type(cells, "type")
        answer, answers, choices, choice = self.answer_cells.read(row)
        return Example(
            question_id=self._question_id(cells) if self.has_id else position,
            image=cells.get("image") or "",
            question=question,
            answer=answer,
            answers=answers,
            choices=choices,
            question_type=types.get("question_type", first_type),
            answer_type=types.get("answer_type"),
            choice=choice,
            types=tuple(types.items()),
        )

    def _type(self, cells: Cells, role: str) -> str | None:
        if role not in cells:
            return None
        label = ", ".join(text_of(item, "type") for item in flattened(cells[role]))
        return self._spellings.setdefault((role, label.casefold()), label) or None

    def _question_id(self, cells: Cells) -> QuestionId:
        text = required_text(cells.get("question_id"), "question_id").removesuffix(self.id_suffix)
        return int(text) if _INTEGER.fullmatch(text) else text
