"""What the columns of a user's table mean: each row becomes an `Example`."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from vqa.data.example import Example, QuestionId
from vqa.data.tables.answer_cells import ANSWER_KINDS, AnswerCells
from vqa.data.tables.cell_pictures import CellPictures, is_in_cell
from vqa.data.tables.cells import flattened, is_filled, required_text, text_of
from vqa.data.tables.choices import OPTION_COLUMNS
from vqa.data.tables.columns import Cells, Columns
from vqa.data.tables.records import Row, row_error, row_readers
from vqa.data.tables.selection import Filter, SplitNames
from vqa.errors import VQAError
from vqa.text import MAX_WORDS, tokenize

ROLES = ("image", "question", "answer", "split", "group", "question_id", "type", "choices", "choice")

_USUAL_NAMES = {"image": ["image", "file_name", "images", "image_file_name"], "answer": ["answer", "answers"]}
_INDEX = "optional:index"
_MAY_BE_SEVERAL = ("type", "choices")
_INTEGER = re.compile(r"0|[1-9][0-9]{0,17}")


class Entry(NamedTuple):
    example: Example
    path: Path
    row: int
    position: int  # among all rows of the table's files
    split: str | None
    group: str | None


@dataclass
class Table:
    entries: list[Entry] = field(default_factory=list)
    columns: dict[str, str] = field(default_factory=dict)  # each role's header
    remarks: list[str] = field(default_factory=list)  # how ambiguous cells were read
    left_out: Counter[str] = field(default_factory=Counter)  # rows, by the key that leaves them out


@dataclass(frozen=True)
class TableFormat:
    renamed: Mapping[str, str | list[str]]  # role -> header
    separator: str | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    answer_kind: str = "auto"
    where: Mapping[str, Any] = field(default_factory=dict)
    splits: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for role, name in self.renamed.items():
            if role not in ROLES:
                raise VQAError(f"data.columns.{role} is not known. The columns are {', '.join(ROLES)}.")
            if isinstance(name, list) and role not in _MAY_BE_SEVERAL:
                raise VQAError(f"data.columns.{role} takes one column, not a list.")
        if self.answer_kind not in ANSWER_KINDS:
            raise VQAError(
                f"data.answer_kind={self.answer_kind} is not known. Use {', '.join(ANSWER_KINDS)}."
            )
        for key, setting in {"where.COLUMN": self.where, "splits.test": self.splits}.items():
            if not isinstance(setting, Mapping):
                raise VQAError(f"Write data.{key}=VALUE, or data.{key}=[A,B] for several values.")
        SplitNames(self.splits)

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
        required = ["image", "question", *([*single, *several, *conditions] if strict else ())]
        return Columns(names | several | conditions | OPTION_COLUMNS | {_INDEX: ["index"]}, required)

    def read(
        self, paths: Sequence[Path], pictures: CellPictures, *, strict: bool = True, divided: bool = False
    ) -> Table:
        """The files as one table. Splits and groups are read only for one that is to be `divided`."""
        table = Table()
        rows = dict(self._kept_rows(paths, pictures, strict, table))
        _share_pictures(rows.values())
        answer_cells = AnswerCells(list(rows.values()), list(table.columns), self.answer_kind, self.separator)
        examples = _Examples(list(rows.values()), table.columns, answer_cells)
        # A template's column that nobody filled in is no column.
        has_split = divided and any(is_filled(row.cells.get("split")) for row in rows.values())
        has_group = divided and any(is_filled(row.cells.get("group")) for row in rows.values())
        splits = self._splits(rows, table) if has_split else {}
        for position in list(rows):
            row = rows.pop(position)
            if has_split and splits[position] is None:
                table.left_out["data.splits"] += 1
                continue
            try:
                example = examples.of(row, position)
                group = required_text(row.cells.get("group"), "group").casefold() if has_group else None
            except VQAError as error:
                raise row_error(row.path, row.number, error) from None
            table.entries.append(Entry(example, row.path, row.number, position, splits.get(position), group))
        unused = OPTION_COLUMNS.keys() - answer_cells.choice_columns
        table.columns = {role: name for role, name in table.columns.items() if role not in unused}
        table.remarks += answer_cells.remarks()
        return table

    def _kept_rows(
        self, paths: Sequence[Path], pictures: CellPictures, strict: bool, table: Table
    ) -> Iterator[tuple[int, Row]]:
        """Each with its position, which `data.where` does not change. A picture in a cell is not kept."""
        row_filter = Filter(self.where)
        position = 0
        for reader in row_readers(paths, self.columns(strict), self.encoding, self.sheet):
            path = reader.path
            for row in reader:
                columns = [name for name in row_filter.wanted if strict or f"where:{name}" in reader.taken]
                try:
                    is_kept = row_filter.keeps(row.cells, columns)
                    if is_kept and "image" in row.cells:
                        row.cells["image"] = pictures.name_of(row.cells["image"])
                except VQAError as error:
                    raise row_error(path, row.number, error) from None
                if is_kept:
                    yield position, row
                else:
                    table.left_out["data.where"] += 1
                position += 1
            table.columns = reader.taken | table.columns
            table.remarks += [
                f"{path.name} has no column {name!r}, so data.where does not apply to it."
                for name in row_filter.wanted
                if f"where:{name}" not in reader.taken
            ]
        if not position:
            raise VQAError(f"{paths[0]} has no questions.")
        if position == table.left_out["data.where"]:
            raise VQAError(
                f"data.where leaves no row of {paths[0]}: {row_filter.values_met()}. "
                "For several values, write [A,B]."
            )

    def _splits(self, rows: Mapping[int, Row], table: Table) -> dict[int, str | None]:
        names = SplitNames(self.splits)
        values = {}
        for position, row in rows.items():
            try:
                values[position] = required_text(row.cells.get("split"), "split")
            except VQAError as error:
                raise row_error(row.path, row.number, error) from None
        for position, value in values.items():
            if not names.is_known(value):
                problem = (
                    f"the split {value[:60]!r} is not train, val or test. {names.advice(values.values())}"
                )
                raise row_error(rows[position].path, rows[position].number, problem)
        names.check(values.values())
        meanings = {value: names.of(value) for value in dict.fromkeys(values.values())}
        if names.given:
            told = [f"{value[:40]!r} is {split or 'left out'}" for value, split in meanings.items()]
            table.remarks.append(f"In the split column, {', '.join(told[:12])}.")
        return {position: meanings[value] for position, value in values.items()}


def _share_pictures(rows: Collection[Row]) -> None:
    """MMBench holds a picture once: its other rows have the `index` of the row that holds it."""
    held = {
        (row.path, str(row.cells[_INDEX])): row.cells["image"]
        for row in rows
        if _INDEX in row.cells and is_in_cell(row.cells.get("image", ""))
    }
    for row in rows if held else ():
        if picture := held.get((row.path, row.cells.get("image", ""))):
            row.cells["image"] = picture


class _Examples:
    def __init__(self, rows: Sequence[Row], roles: Mapping[str, str], answer_cells: AnswerCells) -> None:
        self.answer_cells = answer_cells
        self.has_id = any(is_filled(row.cells.get("question_id")) for row in rows)
        # pandas writes whole numbers as 7.0 once a column has had a gap.
        self.id_suffix = ".0" if all(str(row.cells.get("question_id")).endswith(".0") for row in rows) else ""
        self.type_columns = [role.removeprefix("type:") for role in roles if role.startswith("type:")]
        self._spellings: dict[tuple[str, str], str] = {}  # each type's first

    def of(self, row: Row, position: int) -> Example:
        cells = row.cells
        question = required_text(cells.get("question"), "question")
        if len(question) > MAX_WORDS:
            tokenize(question)  # refuses a long question here, where its row is known
        types = {name: label for name in self.type_columns if (label := self._type(cells, f"type:{name}"))}
        first_type = types.get(self.type_columns[0]) if self.type_columns else self._type(cells, "type")
        answer, answers, choices, choice = self.answer_cells.read(row)
        return Example(
            question_id=self._question_id(cells) if self.has_id else position,
            image=cells["image"] if "image" in cells else required_text(None, "image"),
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
