"""The user's own questions and pictures. The steps from a file to its examples are in `tables/`."""

import hashlib
import json
import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from vqa.data.dataset import TASKS, Dataset, Task
from vqa.data.example import Example
from vqa.data.tables import layout
from vqa.data.tables.cell_pictures import CellPictures
from vqa.data.tables.division import Division, has_answers
from vqa.data.tables.inspection import Inspection, remembered
from vqa.data.tables.layout import Setting
from vqa.data.tables.overview import overview, shared_pictures
from vqa.data.tables.pictures import Pictures
from vqa.data.tables.question_table import Entry, Table, TableFormat
from vqa.data.tables.records import MissingColumnError, row_error
from vqa.data.tables.selection import SPLITS, SplitNames
from vqa.data.tables.suggestion import command_with, guess_columns
from vqa.errors import VQAError
from vqa.metrics.scoring import TableScoring, table_scoring

log = logging.getLogger(__name__)


def read_examples(
    path: str | Path,
    columns: Mapping[str, str] | None = None,
    encoding: str = "utf-8",
    separator: str | None = None,
    sheet: str | None = None,
    answer_kind: str = "auto",
) -> list[Example]:
    """Every row of a table, whatever its split. `Pictures.find` gives the file of each image."""
    table = TableFormat(columns or {}, separator, encoding, sheet, answer_kind)
    entries = table.read([Path(path)], CellPictures()).entries
    for entry in entries:
        if not entry.example.image:
            raise row_error(entry.path, entry.row, "'image' is empty. Fill it in, or remove the row.")
    return [entry.example for entry in entries]


class CustomDataset(Dataset):
    """One main table (`questions` or `train`) is divided; a `val` or `test` table replaces that split."""

    scoring: TableScoring
    ordered_choices = True
    path_keys: tuple[str, ...] = ("questions", "images", "train", "val", "test")

    def __init__(
        self,
        data_dir: Path,
        questions: Setting | None = None,
        images: str | Path | None = None,
        train: Setting | None = None,
        val: Setting | None = None,
        test: Setting | None = None,
        columns: Mapping[str, Any] | None = None,
        task: Task = "open_ended",
        separator: str | None = None,
        encoding: str = "utf-8",
        sheet: str | None = None,
        val_fraction: float = 0.1,
        test_fraction: float = 0.1,
        fold: int | None = None,
        folds: int = 5,
        where: Mapping[str, Any] | None = None,
        splits: Mapping[str, Any] | None = None,
        answer_kind: str = "auto",
    ) -> None:
        if questions is not None and train is not None:
            raise VQAError("data.questions and data.train both name the training questions. Set one to null.")
        if task not in TASKS:
            raise VQAError(f"data.task={task} is not known. Use open_ended or multiple_choice.")
        self.task = task
        self._images = None if images is None else Path(str(images)).expanduser()
        self._separate = {split: name for split, name in (("val", val), ("test", test)) if name is not None}
        if questions is None and train is None and not self._separate:
            if images is None:
                raise VQAError("data=custom needs your files: add data.questions=FILE data.images=DIR.")
            questions = images  # a folder that holds its own tables
        self._main = train if questions is None else questions
        self._holds_out_test = questions is not None
        self._division = Division(val_fraction, test_fraction, fold, folds)
        renamed = {role: _headers(name) for role, name in (columns or {}).items() if name is not None}
        self._format = TableFormat(
            renamed, _string(separator), str(encoding), _string(sheet), answer_kind, where or {}, splits or {}
        )
        if answer_kind == "set":
            self.scoring = table_scoring("phrase_set", counts_votes=False, separator=_string(separator))
        else:
            self.scoring = table_scoring("phrase", counts_votes=answer_kind != "alternatives")
        self._cache_dir: Path | None = None
        self._tables: dict[str, Table] = {}  # the main one under `train`
        self._entries: dict[str, list[Entry]] = {}
        self._lacking: dict[str, dict[str, list[Entry]]] = {}  # each split's rows with no answer or picture
        self._inspections: list[Inspection] = []

    @property
    def splits(self) -> tuple[str, ...]:
        offered = set(self._files)
        if "train" in offered:
            # Where it can, this reads nothing: a checkpoint's training table may be on another machine.
            division = self._main_division
            certain = {
                "val": division.val_fraction > 0 or division.fold is not None,
                "test": self._holds_out_test and len(self._main_files) == 1,
            }
            for split in certain.keys() - offered:
                with suppress(VQAError):  # the table's faults are reported by a run that uses it
                    if certain[split] or self._divided[split]:
                        offered.add(split)
        return tuple(split for split in SPLITS if split in offered)

    def files(self, split: str) -> list[Path]:
        if split not in SPLITS:
            raise VQAError(f"There is no split {split!r}. Use train, val or test.")
        if self._source(split) not in self._files:
            raise VQAError(f"There is no table for the {split} split. Add data.{split}=FILE.")
        return self._files[self._source(split)]

    def read(self, split: str) -> list[Example]:
        return [entry.example for entry in self._split(split)]

    def is_divided(self, split: str) -> bool:
        if split == "train":
            return any(self.is_divided(other) for other in self.splits if other != "train")
        if split in self._files:
            return False
        is_fold = split == "val" and self._division.fold is not None
        return is_fold or any(entry.split != split for entry in self._divided[split])

    def image_path(self, image: str) -> Path:
        path = self._pictures.cells.path(image)
        if path and not path.exists():  # the cache kept the questions, but lost the pictures of their cells
            for split in {split for inspection in self._inspections for split in inspection.fingerprints}:
                self._split(split)
        return self._pictures.find(image)

    def use_cache(self, cache_dir: Path) -> None:
        self._cache_dir = cache_dir

    def require(self, splits: Sequence[str], images: bool, download: bool) -> None:
        if "train" in splits and self._division.fold is not None and "val" in self._files:
            raise VQAError("data.fold and data.val both choose the validation questions. Set one to null.")
        if images and self._images and not self._images.is_dir():
            raise VQAError(f"data.images: {self._images} is not a folder.")
        files = [file for split in splits for file in self.files(split)]
        settings = [self._format, self._main_division, self._files, self._images, self.task, splits, images]
        inspection = remembered(self._cache_dir, files, settings, lambda: self._inspect(splits, images))
        if not any(
            inspection.overview == told.overview or inspection.fingerprints.keys() <= told.fingerprints.keys()
            for told in self._inspections
        ):
            log.info("%s", inspection.overview)
        for warning in inspection.warnings:
            if not any(warning in told.warnings for told in self._inspections):
                log.warning("%s", warning)
        self._inspections.append(inspection)

    def fingerprint(self, split: str) -> str:
        """Of the pictures' names, which depend on the files that lie beside the tables."""
        for inspection in self._inspections:
            if split in inspection.fingerprints:
                return inspection.fingerprints[split]
        names = [entry.example.image for entry in self._split(split)]
        return hashlib.sha256(json.dumps(names).encode()).hexdigest()

    def notes(self, split: str) -> dict[str, int]:
        counts = {name: found for told in self._inspections for name, found in told.lacking.items()}
        own = counts[split] if split in counts else self._counts_lacking(split)
        notes = {f"rows_without_{what}": count for what, count in own.items()}
        if split != "train":
            notes |= {f"train_rows_without_{what}": count for what, count in counts.get("train", {}).items()}
        return notes

    # Which files hold what

    @cached_property
    def _main_files(self) -> dict[str | None, list[Path]]:
        return {} if self._main is None else layout.tables_by_split(self._main, self._split_names)

    @cached_property
    def _files(self) -> dict[str, list[Path]]:
        """The main table's under `train`, and those of each split that has its own."""
        files = {split or "train": paths for split, paths in self._main_files.items()}
        for split, setting in self._separate.items():
            found = layout.tables_by_split(setting, self._split_names)
            if split not in found and None not in found:
                raise VQAError(
                    f"data.{split}: {setting} has files of other splits only. Name the file itself."
                )
            files[split] = found.get(split) or found[None]
        return files

    @property
    def _split_names(self) -> SplitNames:
        return SplitNames(self._format.splits)

    def _source(self, split: str) -> str:
        return split if split in self._files else "train"

    @cached_property
    def _pictures(self) -> Pictures:
        home = layout.folder_of(next(iter(self._separate.values())) if self._main is None else self._main)
        return Pictures(self._images, home, CellPictures(self._cache_dir))

    @property
    def _main_division(self) -> Division:
        # Not affected by `test`, so that predicting on a new file leaves a trained run's splits as they were.
        holds_out_test = self._holds_out_test and "test" not in self._main_files
        return replace(
            self._division,
            val_fraction=0 if "val" in self._files else self._division.val_fraction,
            test_fraction=self._division.test_fraction if holds_out_test else 0,
        )

    # From files to entries

    def _format_of(self, source: str) -> TableFormat:
        return self._format

    def _finished(self, source: str, example: Example) -> Example:
        if self.task == "multiple_choice" and example.choice is not None:
            return replace(example, answer=example.choice)
        return example

    def _table(self, source: str) -> Table:
        if source not in self._tables:
            is_main = source == "train"
            # With no main table, nothing else would notice a misspelt column in `data.where`.
            strict = is_main or ("train" not in self._files and bool(self._format.where))
            with self._suggesting(source):
                table = self._format_of(source).read(
                    self.files(source), self._pictures.cells, strict=strict, divided=is_main
                )
            table.entries = list(self._located(source, table.entries))
            self._tables[source] = table
        return self._tables[source]

    def _located(self, source: str, entries: list[Entry]) -> Iterator[Entry]:
        """With names that `image_path` finds, whichever folder their table is in."""
        folders = {path.parent for paths in self._files.values() for path in paths}
        images: dict[Path, set[str]] = {path: set() for path in self._files[source]}
        for entry in entries:
            if entry.example.image:
                images[entry.path].add(entry.example.image)
        names = {path: self._pictures.names_in(path.parent, images[path], folders) for path in images}
        for entry in entries:
            example = self._finished(source, entry.example)
            if name := names[entry.path].get(example.image):
                example = replace(example, image=name)
            yield entry if example is entry.example else entry._replace(example=example)

    @contextmanager
    def _suggesting(self, source: str) -> Iterator[None]:
        try:
            yield
        except MissingColumnError as error:
            if not error.path or not (guessed := guess_columns(error.path, self._format_of(source))):
                raise
            raise VQAError(f"{error} This may be what you mean:\n  {command_with(guessed)}") from None

    @cached_property
    def _divided(self) -> dict[str, list[Entry]]:
        entries = self._table("train").entries
        is_by_file = None not in self._main_files
        if not entries:
            raise VQAError(f"data.splits leaves no row of {self._files['train'][0]}.")
        if entries[0].split is None and not is_by_file:
            if self._split_names.given:
                raise VQAError("data.splits needs a split column. Name it with data.columns.split=NAME.")
            if self._main is not None and layout.is_folder(self._main):
                marked = [
                    entry._replace(split=layout.split_by_folder(entry.example.image)) for entry in entries
                ]
                if len({entry.split for entry in marked}) > 1 and all(entry.split for entry in marked):
                    entries = marked
        return self._main_division.divide(entries)

    def _split(self, split: str) -> list[Entry]:
        if split not in self._entries:
            source = self._source(split)
            self.files(split)  # refuses a split that there is none of
            parts = self._divided if source == "train" else {split: self._table(source).entries}
            with self._suggesting(source):
                self._check_answers(split, parts)
            is_scored = has_answers(parts[split])
            entries = []
            lacking = defaultdict(list)
            for entry in parts[split]:
                if not entry.example.image:
                    lacking["picture"].append(entry)
                elif is_scored and entry.example.answer is None:
                    lacking["answer"].append(entry)
                else:
                    entries.append(entry)
            if not entries:
                advice = "Name their column with data.columns.image=NAME."
                raise VQAError(f"{self.files(split)[0]} has no pictures for the {split} split. {advice}")
            self._check_rows(entries)
            self._entries[split] = entries
            self._lacking[split] = lacking
        return self._entries[split]

    def _counts_lacking(self, split: str) -> dict[str, int]:
        self._split(split)
        return {what: len(entries) for what, entries in self._lacking[split].items()}

    def _check_answers(self, split: str, parts: Mapping[str, list[Entry]]) -> None:
        path = self.files(split)[0]
        everything = [entry for part in parts.values() for entry in part]
        if split != "test" and not has_answers(parts[split] or everything):
            raise MissingColumnError(
                f"{path} has no answers for the {split} split, so it can only be predicted on, with "
                "split=test. If its answers are under another header, name it with data.columns.answer=NAME.",
                path,
            )
        if not parts[split]:
            raise VQAError(
                f"{path} leaves no questions for the {split} split. Mark some rows `{split}` in a split "
                f"column or name their value with data.splits.{split}=VALUE, add more images or groups, or "
                f"give the split its own table with data.{split}=FILE."
            )
        if not has_answers(parts.get("test", [])):  # publishers hold the test answers back
            everything = [entry for entry in everything if entry.split != "test"]
        empty = [entry for entry in everything if entry.example.answer is None]
        if has_answers(parts[split]) and 2 * len(empty) > len(everything):
            raise VQAError(
                f"{path}: {len(empty):,} of {len(everything):,} rows have no answer, such as row "
                f"{empty[0].row}. Check data.columns.answer, or choose rows with data.where.COLUMN=VALUE."
            )

    def _check_rows(self, entries: list[Entry]) -> None:
        by_id: dict[int | str, Entry] = {}
        for entry in entries:
            if self.task == "multiple_choice" and not entry.example.choices:
                advice = "Name their column with data.columns.choices=NAME, or use data.task=open_ended."
                raise row_error(entry.path, entry.row, f"it has no choices. {advice}")
            first = by_id.setdefault(entry.example.question_id, entry)
            if first is not entry:
                place = f"row {first.row}" + f" of {first.path}" * (first.path != entry.path)
                raise row_error(
                    entry.path,
                    entry.row,
                    f"question_id {entry.example.question_id} is also on {place}. "
                    "Give each question its own, and put a question's answers in one list.",
                )

    # The look before training

    def _inspect(self, asked: Sequence[str], images: bool) -> Inspection:
        names = {entry.example.image for split in asked for entry in self._split(split)}
        is_complete = self._pictures.check(names) if images else True
        splits = {}
        for split in SPLITS:
            if split in asked or not (split == "test" and split in self._files):  # training never opens that
                with suppress(VQAError):  # the faults of a split are reported by a run that uses it
                    splits[split] = self._split(split)
        trained_on = {entry.example.image for entry in splits.get("train", ())}
        for split in sorted({*asked} - {"train"}) if images else ():
            self._pictures.check_namesakes(split, trained_on & {e.example.image for e in splits[split]})
        warnings = [shared_pictures(splits, self._pictures if images else None)]
        if images:
            warnings.append(self._pictures.passed_over(sorted(names)))
        if "train" in asked and "test" in self._files and self._divided["test"]:
            warnings.append(
                f"The {len(self._divided['test']):,} test questions of {self._main} are not used, as "
                "data.test takes their place. To hold none out, use data.train in place of data.questions."
            )
        lacking = {split: self._lacking[split] for split in splits}
        tables = [self._tables[source] for source in dict.fromkeys(map(self._source, splits))]
        return Inspection(
            overview=overview(splits, lacking, tables, self.scoring, self.task),
            warnings=[warning for warning in warnings if warning],
            fingerprints={split: self.fingerprint(split) for split in asked},
            lacking={split: self._counts_lacking(split) for split in splits},
            is_complete=is_complete,
        )


def _string(value: object) -> str | None:
    return None if value is None else str(value)


def _headers(setting: object) -> str | list[str]:
    """As text, for Hydra reads a header named 2024 as a number."""
    if isinstance(setting, Sequence) and not isinstance(setting, str):
        return [str(name) for name in setting]
    return str(setting)
