"""A review's findings, and its files: three tables and one page."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from vqa.data.custom import CustomDataset
from vqa.data.tables.cell_images import holds_image, is_in_cell
from vqa.data.tables.writing import header_of, keyed, write_table
from vqa.errors import VQAError
from vqa.files import replacing
from vqa.reporting.figures import fit, jpeg_address
from vqa.reporting.rendering import render_in_pieces
from vqa.reporting.subject import size_in_words
from vqa.reviewing import findings
from vqa.reviewing.folds import CrossValidation, Pool

FILES = ("suspects.csv", "spellings.csv", "conflicts.csv", "review.html")
_IMAGE_PIXELS = 448

log = logging.getLogger(__name__)


class OwnRow(NamedTuple):
    """A question's row as the user wrote it."""

    file: str  # the split, for a data set that is no table
    number: int  # as an editor shows it
    header: tuple[str, ...]
    values: Sequence[Any]


class Review:
    def __init__(self, validation: CrossValidation) -> None:
        """Trains the folds. The table is read first, as its user may edit it meanwhile."""
        self.validation = validation
        self.examples = validation.pool.examples
        self.rows = _own_rows(validation.pool)
        self.spellings = findings.spellings(validation.split)
        self.conflicts = findings.conflicts(validation.split, validation.images)
        self.suspects = findings.suspects(validation.opinions())
        places = Counter((row.file, row.number) for row in self.rows)
        self._names_file = len({file for file, _ in places}) > 1
        self._names_question = len(places) < len(self.rows)  # a record of JSON may hold several

    def write(self, folder: Path, shown: int) -> None:
        suspects = [(s.position, (s.suggested, round(s.confidence, 4))) for s in self.suspects]
        self._write_rows(folder / "suspects.csv", ["suggested", "confidence"], suspects)
        conflicts = [(at, (number,)) for number, group in enumerate(self.conflicts, 1) for at in group]
        self._write_rows(folder / "conflicts.csv", ["conflict"], conflicts)
        pairs = (pair._asdict() for pair in self.spellings)
        write_table(folder / "spellings.csv", list(findings.Spelling._fields), pairs)
        self._write_page(folder / "review.html", shown)
        log.info(f"Suspects: {len(self.suspects):,} of {len(self.examples):,} labels, likeliest wrong first.")
        log.info(f"Answers that may be spelled twice: {len(self.spellings):,}.")
        log.info(f"Questions with two answers on one picture: {len(self.conflicts):,}.")
        log.info(f"Wrote {', '.join(FILES)} in {folder}")

    def _write_rows(self, path: Path, columns: list[str], entries: Sequence[tuple[int, tuple]]) -> None:
        """Each entry is a question's position, and its cells for `columns`."""
        added = [*["file"] * self._names_file, "row", *["asked", "label"] * self._names_question, *columns]

        def cells(position: int, values: tuple) -> dict[str, Any]:
            row, example = self.rows[position], self.examples[position]
            ours = {"file": row.file, "row": row.number, "asked": example.question, "label": example.answer}
            ours.update(zip(columns, values, strict=True))
            return keyed(row.header, row.values, added) | {name: ours[name] for name in added}

        header = header_of((row.header for row in self.rows), added)
        write_table(path, header, (cells(*entry) for entry in entries))

    def _write_page(self, path: Path, shown: int) -> None:
        settings = self.validation.settings
        facts = {
            "Reviewed": size_in_words(len(self.examples), int(self.validation.images.max()) + 1),
            "Model": f"{settings.model.get('name')}, in {self.validation.folds} folds",
        }
        pieces = render_in_pieces(
            "review.html.jinja",
            review=self,
            facts=facts,
            shown=shown,
            place=self._place,
            image_address=self._image,
        )
        with replacing(path) as temporary, temporary.open("w", encoding="utf-8", errors="replace") as file:
            file.writelines(pieces)

    def _place(self, position: int) -> str:
        row = self.rows[position]
        return f"row {row.number}" + f" of {row.file}" * self._names_file

    def _image(self, position: int) -> str | None:
        try:
            path = self.validation.pool.image_path(self.examples[position].image)
            image = self.validation.data.networks.reading.open(path, _IMAGE_PIXELS)
        except VQAError:  # blind models and imported features need no image files
            return None
        return jpeg_address(fit(image, _IMAGE_PIXELS))


def _own_rows(pool: Pool) -> list[OwnRow]:
    """One for each question. A data set that is no table gets its examples' fields."""
    source = pool.source
    if not isinstance(source, CustomDataset):
        header = ("question_id", "image", "question", "answer")
        return [
            OwnRow(split, position + 1, header, [getattr(example, name) for name in header])
            for (split, position), example in zip(pool.origins, pool.examples, strict=True)
        ]
    entries = [source.entries(split)[position] for split, position in pool.origins]
    images = {(entry.file, entry.row): entry.example.image for entry in entries}
    folder = os.path.commonpath({Path(file).parent for file, _ in images})
    rows = {}
    for split in {tuple(source.files(split)): split for split in pool.source_splits}.values():
        for row in source.own_rows(split):
            if row.record and (image := images.get((str(row.path), row.number))):
                # An image in a cell may take megabytes, so its file in the cache stands for it.
                in_cache = str(source.image_path(image)) if is_in_cell(image) else None
                values = [in_cache if in_cache and holds_image(cell) else cell for cell in row.record.values]
                name = str(row.path.relative_to(folder))
                rows[str(row.path), row.number] = OwnRow(name, row.number, row.record.header, values)
    return [rows[entry.file, entry.row] for entry in entries]
