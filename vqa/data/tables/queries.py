"""A table's questions to be answered: every row in order, with the user's own columns and no answer."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from vqa.data.tables import frames, layout
from vqa.data.tables.answer_cells import AnswerCells
from vqa.data.tables.cell_images import is_decoded_image, is_in_cell
from vqa.data.tables.cells import listing, required_text
from vqa.data.tables.image_finder import ImageFinder
from vqa.data.tables.question_table import INDEX, TableFormat, pop_further_images, question_of
from vqa.data.tables.rows import Row, RowReader
from vqa.data.tables.selection import Filter
from vqa.data.tables.suggestion import suggesting_columns
from vqa.errors import VQAError
from vqa.text import require_words


@dataclass
class Query:
    row: int  # as an editor shows it; of a frame, the position from 1
    header: tuple[str, ...]  # records of JSON may each have their own
    values: tuple[Any, ...]  # a record with several questions gives each the same
    question: str = ""
    image: Path | None = None
    choices: tuple[str, ...] = ()
    warning: str | None = None
    error: str | None = None  # why the row cannot be answered


def read_queries(
    table: Any,
    images: str | Path | None = None,
    columns: Mapping[str, Any] | None = None,
    cache_dir: Path | None = None,
    trained_on: Mapping[str, Any] | None = None,
    **keys: Any,
) -> Iterator[Query]:
    """A stream. A row's fault fills its `error`; a fault of the whole table raises `VQAError`.

    Args:
        table: Files, as `data.questions` names them, or a DataFrame or a Hugging Face Dataset.
        cache_dir: Where the images that cells hold are written.
        trained_on: A model's data settings. Its headers, task and separator serve where none are given.
        **keys: Those of `TableFormat`, such as `encoding` and `where`.
    """
    trained_on = trained_on or {}
    settings: dict[str, Any] = {key: trained_on.get(key) for key in ("task", "separator")}
    settings = {key: value for key, value in [*settings.items(), *keys.items()] if value is not None}
    headers = {role: (trained_on.get("columns") or {}).get(role) for role in ("image", "question", "choices")}
    table_format = TableFormat(columns or headers, **settings)
    is_strict = bool(columns) or not table_format.renamed  # training's headers, or else the usual ones
    roles = replace(table_format.columns(is_strict), keeps_others=True)
    if frames.is_frame(table):
        readers = [RowReader(frames.NAME, roles, frames.frame_records(table))]
    else:
        readers = table_format.readers(layout.tables_of(table, table_format.split_names), roles)
    row_filter = Filter(table_format.where)
    for reader in readers:
        queries = _Queries(reader, table_format, ImageFinder(images, reader.path.parent, cache_dir))
        with suggesting_columns(table_format):
            yield from (queries.of(row) for row in reader if row_filter.keeps(row.cells, row_filter.wanted))


@dataclass
class _Queries:
    reader: RowReader
    table: TableFormat
    finder: ImageFinder
    held: dict[str, str] = field(default_factory=dict)  # images by their row's `index`, for later rows
    encoded: dict[int, tuple[Any, str | None]] = field(default_factory=dict)  # a frame's rows share images

    def of(self, row: Row) -> Query:
        assert row.record is not None
        header = row.record.header
        query = Query(row.number, header, (*row.record.values, *[""] * len(header))[: len(header)])
        try:
            query.question = question_of(row)
            require_words(query.question)
            name = required_text(self._name_of(row.cells.get("image")), "image")
            if INDEX in row.cells and is_in_cell(name):
                self.held[str(row.cells[INDEX])] = name
            query.image = self.finder.find(self.held.get(name, name))
            if further := pop_further_images(row, self.reader):
                query.warning = f"A question takes one picture, so {listing(further)} is not seen."
            # Without answers, only the task says whether columns such as A and B hold choices.
            is_choosing = self.table.task == "multiple_choice"
            roles = [role for role in self.reader.taken if is_choosing or "option:" not in role]
            row.cells.update(answer=None, choice=None)
            query.choices = AnswerCells([row], roles, "text", self.table.separator).read(row).choices
        except VQAError as error:
            query.error = str(error)
        return query

    def _name_of(self, cell: Any) -> str | None:
        if not is_decoded_image(cell):
            return self.finder.cells.name_of(cell)
        if id(cell) not in self.encoded:
            # The cell is kept, so that no other object takes its id.
            self.encoded[id(cell)] = (cell, self.finder.cells.name_of(cell))
        return self.encoded[id(cell)][1]
