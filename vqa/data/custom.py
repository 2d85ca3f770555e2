"""The user's own questions and images. The steps from a file to its examples are in `tables/`."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from vqa.data.dataset import TASKS, Dataset, Task, check_option
from vqa.data.example import Example
from vqa.data.tables import layout
from vqa.data.tables.division import Division, has_answers
from vqa.data.tables.image_finder import ImageFinder
from vqa.data.tables.overview import Part, overview, shared_images
from vqa.data.tables.question_table import Entry, Table, TableFormat
from vqa.data.tables.records import READER_VERSION, MissingColumnError, row_error
from vqa.data.tables.rows import Row
from vqa.data.tables.selection import SPLITS
from vqa.data.tables.suggestion import suggesting_columns
from vqa.digests import digest_value
from vqa.errors import VQAError
from vqa.metrics.scoring import table_scoring

log = logging.getLogger(__name__)


def read_examples(path: str | Path, columns: Mapping[str, str] | None = None, **keys: Any) -> list[Example]:
    """Every row of a table, whatever its split. `keys` are those of `TableFormat`, such as `encoding`."""
    table = TableFormat(columns or {}, **keys).read([Path(path)])
    if blank := next((entry for entry in table.entries if not entry.example.image), None):
        raise row_error(path, blank.row, "'image' is empty. Fill it in, or remove the row.")
    for warning in table.warnings:
        log.warning("%s", warning)
    return [entry.example for entry in table.entries]


class CustomDataset(Dataset):
    """One main table (`questions` or `train`) is divided; a `val` or `test` table replaces that split."""

    ordered_choices = True
    path_keys: tuple[str, ...] = ("questions", "images", "train", "val", "test")

    def __init__(
        self,
        data_dir: Path,
        questions: layout.Setting | None = None,
        images: str | Path | None = None,
        train: layout.Setting | None = None,
        val: layout.Setting | None = None,
        test: layout.Setting | None = None,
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
        reader_version: int = READER_VERSION,
    ) -> None:
        if questions is not None and train is not None:
            raise VQAError("data.questions and data.train both name the training questions. Set one to null.")
        check_option("task", task, TASKS)
        self.task = task
        self._images = images
        self._separate = {split: name for split, name in (("val", val), ("test", test)) if name is not None}
        if questions is None and train is None and not self._separate:
            if images is None:
                raise VQAError("data=custom needs your files: add data.questions=FILE data.images=DIR.")
            questions = images  # a folder that holds its own tables
        self._main = train if questions is None else questions
        self._holds_out_test = questions is not None
        self._format = TableFormat(
            columns or {},
            separator,
            encoding,
            sheet,
            answer_kind,
            where or {},
            splits or {},
            task,
            reader_version,
        )
        self._division = Division(val_fraction, test_fraction, fold, folds, by_content=reader_version > 1)
        if answer_kind == "set":
            self.scoring = table_scoring("phrase_set", counts_votes=False, separator=self._format.separator)
        else:
            self.scoring = table_scoring("phrase", counts_votes=answer_kind != "alternatives")
        self._tables: dict[str, Table] = {}  # the main one under `train`
        self._parts: dict[str, Part] = {}
        self._divided_by_name: set[str] = set()  # images without a file
        self._said: set[str] = set()

    @property
    def splits(self) -> tuple[str, ...]:
        offered = set(self._files)
        if "train" in offered:
            # Where it can, this reads nothing: a checkpoint's training table may be on another machine.
            certain = {
                "val": self._division.val_fraction > 0 or self._division.fold is not None,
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
        return [entry.example for entry in self.entries(split)]

    def entries(self, split: str) -> list[Entry]:
        """The split's examples, each with its file and row."""
        return self._part(split).entries

    def own_rows(self, split: str) -> Iterator[Row]:
        """Every row of the split's files, whatever its split, with all of its cells in `record`."""
        table = self._format_of(self._source(split))
        for reader in table.readers(
            self.files(split), replace(table.columns(strict=False), keeps_others=True)
        ):
            yield from reader

    def is_divided(self, split: str) -> bool:
        if split == "train":
            return any(self.is_divided(other) for other in self.splits if other != "train")
        if split in self._files:
            return False
        is_fold = split == "val" and self._division.fold is not None
        return is_fold or any(entry.split != split for entry in self._divided[split])

    def image_path(self, image: str) -> Path:
        return self._finder.find(image)

    def fingerprint(self, split: str) -> str:
        """Of the images' names, which depend on the files beside the tables and on their content."""
        return digest_value([entry.example.image for entry in self._part(split).entries])

    def notes(self, split: str) -> dict[str, int]:
        notes = {f"rows_without_{what}": len(rows) for what, rows in self._part(split).lacking.items()}
        if split != "train" and (train := self._parts.get("train")):
            notes |= {f"train_rows_without_{what}": len(rows) for what, rows in train.lacking.items()}
        return notes

    def require(self, splits: Sequence[str], images: bool, download: bool) -> None:
        """Checks the splits, and says how they were read."""
        if "train" in splits and self._division.fold is not None and "val" in self._files:
            raise VQAError("data.fold and data.val both choose the validation questions. Set one to null.")
        names = {split: {example.image for example in self.read(split)} for split in splits}
        for split in splits if not self.skip_bad_images else ():
            if blank := [entry for entry in self._part(split).lacking.get("picture", ()) if entry.is_blank]:
                advice = 'Fill it in if it means "as above", or leave it out with skip_bad_images=true.'
                raise row_error(blank[0].file, blank[0].row, f"'image' is empty. {advice}")
        for split in SPLITS:
            if split != "test" or split not in self._files:  # training never opens a test table
                with suppress(VQAError):  # the faults of a split are reported by a run that uses it
                    self._part(split)
        parts = {split: self._parts[split] for split in SPLITS if split in self._parts}
        tables = [self._tables[source] for source in dict.fromkeys(map(self._source, parts))]
        warnings = [warning for table in tables for warning in table.warnings]
        if images:
            warnings += self._finder.check(names, parts["train"].images if "train" in parts else set())
        warnings += shared_images(parts, self._finder if images else None)
        if (missing := self._divided_by_name) and "train" in map(self._source, splits):
            warnings.append(
                f"{len(missing):,} pictures were not found, such as {min(missing)!r}, so they are divided by "
                "name. A run that finds them (data.images=DIR) puts them in other splits."
            )
        if "train" in splits and "test" in self._files and self._divided["test"]:
            warnings.append(
                f"The {len(self._divided['test']):,} test questions of {self._main} are not used, as "
                "data.test takes their place. To hold none out, use data.train in place of data.questions."
            )
        told = {overview(parts, tables, self): logging.INFO} | dict.fromkeys(warnings, logging.WARNING)
        for text, level in told.items():
            if text not in self._said:
                log.log(level, "%s", text)
        self._said.update(told)

    # Which files hold what

    @cached_property
    def _main_files(self) -> dict[str | None, list[Path]]:
        return {} if self._main is None else layout.tables_by_split(self._main, self._format.split_names)

    @cached_property
    def _files(self) -> dict[str, list[Path]]:
        """The main table's under `train`, and those of each split that has its own."""
        files = {split or "train": paths for split, paths in self._main_files.items()}
        for split, setting in self._separate.items():
            found = layout.tables_by_split(setting, self._format.split_names)
            if split not in found and None not in found:
                raise VQAError(f"data.{split}: {setting} has files of other splits only. Name the file.")
            files[split] = found.get(split) or found[None]
        return files

    def _source(self, split: str) -> str:
        return split if split in self._files else "train"

    @cached_property
    def _finder(self) -> ImageFinder:
        home = layout.folder_of(next(iter(self._separate.values())) if self._main is None else self._main)
        return ImageFinder(self._images, home, self.cache_dir)

    # From files to entries

    def _format_of(self, source: str) -> TableFormat:
        return self._format

    def _finished(self, source: str, example: Example) -> Example:
        """A subclass may edit each example here."""
        return example

    def _entries(self, source: str) -> list[Entry]:
        if source not in self._tables:
            is_main = source == "train"
            # With no main table, nothing else would notice a misspelt column in `data.where`.
            strict = is_main or ("train" not in self._files and bool(self._format.where))
            with suggesting_columns(self._format_of(source)):
                table = self._format_of(source).read(self.files(source), self.cache_dir, strict, is_main)
            table.entries = list(self._located(source, table.entries))
            self._tables[source] = table
        return self._tables[source].entries

    def _located(self, source: str, entries: list[Entry]) -> Iterator[Entry]:
        """With names that `image_path` finds, whichever folder their table is in."""
        folders = {path.parent for paths in self._files.values() for path in paths}
        images: dict[str, set[str]] = {str(path): set() for path in self._files[source]}
        for entry in entries:
            images[entry.file].add(entry.example.image)
        names = {f: self._finder.names_in(Path(f).parent, images[f] - {""}, folders) for f in images}
        for entry in entries:
            example = self._finished(source, entry.example)
            if name := names[entry.file].get(example.image):
                example = replace(example, image=name)
            yield entry if example is entry.example else entry._replace(example=example)

    @cached_property
    def _divided(self) -> dict[str, list[Entry]]:
        if not (entries := self._entries("train")):
            raise VQAError(f"data.splits leaves no row of {self._files['train'][0]}.")
        if entries[0].split is None and None in self._main_files:
            if self._format.split_names.given:
                raise VQAError("data.splits needs a split column. Name it with data.columns.split=NAME.")
            if self._main is not None and layout.is_folder(self._main):
                marked = [e._replace(split=layout.split_by_folder(e.example.image)) for e in entries]
                if len({entry.split for entry in marked}) > 1 and all(entry.split for entry in marked):
                    entries = marked
        division = replace(self._division, val_fraction=0) if "val" in self._files else self._division
        # `data.test` has no say here, so that predicting on a new file leaves a run's splits as they were.
        if not self._holds_out_test or "test" in self._main_files:
            division = replace(division, test_fraction=0)
        return division.divide(entries, self._digests_to_divide_by)

    def _digests_to_divide_by(self, images: set[str]) -> dict[str, str]:
        digests = self._finder.digests(images)
        self._divided_by_name = images - digests.keys()
        return digests

    def _part(self, split: str) -> Part:
        if split not in self._parts:
            path = self.files(split)[0]
            source = self._source(split)
            divided = self._divided if source == "train" else {split: self._entries(source)}
            with suggesting_columns(self._format_of(source)):
                _check_answers(path, split, divided)
            part = Part.of(divided[split])
            if not part.entries:
                advice = "Name their column with data.columns.image=NAME."
                raise VQAError(f"{path} has no pictures for the {split} split. {advice}")
            _check_ids(part.entries)
            self._parts[split] = part
        return self._parts[split]


def _check_answers(path: Path, split: str, parts: Mapping[str, list[Entry]]) -> None:
    everything = [entry for part in parts.values() for entry in part]
    if split != "test" and not has_answers(parts[split] or everything):
        raise MissingColumnError(
            f"{path} has no answers for the {split} split, so it can only be predicted on, with "
            "split=test. If its answers are under another header, name it with data.columns.answer=NAME.",
            path,
        )
    if not parts[split]:
        raise VQAError(
            f"{path} leaves no questions for the {split} split. Mark some rows `{split}` in a split column "
            f"or name their value with data.splits.{split}=VALUE, add more images or groups (identical "
            f"files count once), or give the split its own table with data.{split}=FILE."
        )
    if not has_answers(parts.get("test", [])):  # publishers hold the test answers back
        everything = [entry for entry in everything if entry.split != "test"]
    empty = [entry for entry in everything if entry.example.answer is None]
    if has_answers(parts[split]) and 2 * len(empty) > len(everything):
        raise VQAError(
            f"{path}: {len(empty):,} of {len(everything):,} rows have no answer, such as row "
            f"{empty[0].row}. Check data.columns.answer, or choose rows with data.where.COLUMN=VALUE."
        )


def _check_ids(entries: list[Entry]) -> None:
    by_id: dict[int | str, Entry] = {}
    for entry in entries:
        first = by_id.setdefault(entry.example.question_id, entry)
        if first is not entry:
            place = f"row {first.row}" + f" of {first.file}" * (first.file != entry.file)
            advice = "Give each question its own, and put a question's answers in one list."
            problem = f"question_id {entry.example.question_id} is also on {place}. {advice}"
            raise row_error(entry.file, entry.row, problem)
