"""Answering every row of a table: each image's questions together, and the rows in their own order."""

import json
import mimetypes
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from vqa.data.example import Example
from vqa.data.tables.image_folder import files_below, has_image_suffix
from vqa.data.tables.queries import Query, read_queries
from vqa.data.tables.writing import check_format, header_of, keyed, write_table
from vqa.digests import digest_value
from vqa.errors import VQAError
from vqa.progress import progress, say
from vqa.result import Result
from vqa.text import require_words

ASKED = "asked"  # a further column, where one record holds several questions

AskEach = Callable[[Sequence[Sequence[Example]]], Iterable[list[Result] | VQAError]]  # `Answerer.ask_each`


class Cells(NamedTuple):
    """The columns that are added to a row."""

    predicted: str | None = None
    confidence: float | None = None
    abstained: bool = False
    warnings: str = ""
    error: str = ""


@dataclass
class Source:
    """A table, or else a folder of images with the questions to ask about each."""

    table: Any
    images: str | PathLike[str] | None
    questions: Sequence[str] = ()
    choices: tuple[str, ...] = ()  # for the rows that have none
    keys: dict[str, Any] = field(default_factory=dict)  # of `read_queries`
    reword: Callable[[str], str] = str  # puts the advice in a row's error into the caller's terms

    def __post_init__(self) -> None:
        if (self.table is None) != bool(self.questions) or (self.table is None and self.images is None):
            raise VQAError("Give either a table of questions, or a folder of pictures and a question.")
        self.folder = None if self.images is None else Path(self.images).expanduser()
        if self.folder and not self.folder.is_dir():
            raise VQAError(f"{self.folder} is not a folder of pictures.")
        for question in self.questions:
            require_words(question)

    def queries(self, scratch: Path) -> Iterator[Query]:
        """Images that cells hold are written below `scratch`."""
        if self.table is None:
            asked = ((name, text) for name in self._names for text in self.questions)
            queries: Iterator[Query] = (
                Query(row, ("image", "question"), (name, text), text, Path(self.folder or "", name))
                for row, (name, text) in enumerate(asked, 1)
            )
        else:
            queries = read_queries(self.table, self.folder, cache_dir=scratch, **self.keys)
        for query in queries:
            query.choices = tuple(dict.fromkeys(query.choices or self.choices))
            query.error = query.error and self.reword(query.error)
            yield query

    @cached_property
    def _names(self) -> list[str]:
        """Images of a format that is not read are listed too, so that their rows say so."""
        assert self.folder is not None
        names = [Path(*file).relative_to(self.folder).as_posix() for file in files_below(self.folder)]
        images = [n for n in names if has_image_suffix(n) or "image/" in str(mimetypes.guess_type(n)[0])]
        if not images:
            raise VQAError(f"{self.folder} holds no file that is named as a picture.")
        if others := len(names) - len(images):
            say(f"Passing over {others:,} of {len(names):,} files, which are not named as pictures.")
        return images


class Job:
    """Reads the source twice, to find its questions and to give its rows, so that no row stays in memory."""

    def __init__(self, source: Source, scratch: Path) -> None:
        self.source = source
        self.scratch = scratch
        self.rows = 0
        self.added: tuple[str, ...] = Cells._fields
        self.cells: dict[str, Cells] = {}  # by `_key`
        self._stamps: dict[Path | None, Any] = {}
        self._examples: dict[str, Example] = {}
        headers: dict[tuple[str, ...], None] = {}
        last = None
        for query in progress(source.queries(scratch), "Reading", "rows"):
            self.rows += 1
            headers[query.header] = None
            if last and (last.row, last.values) == (query.row, query.values):
                self.added = (ASKED, *Cells._fields)
            last = query
            if query.error is None:
                key = self._key(query)
                self._examples[key] = Example(key, str(query.image), query.question, choices=query.choices)
        if not self.rows:
            raise VQAError("The table has no rows to answer.")
        self.header = header_of(headers, self.added)

    def answer(self, ask_each: AskEach, journal: Path | None = None) -> None:
        """Answers what `journal` lacks. Errors stay out of it, so that a mended image is read again."""
        if journal and journal.exists():
            for line in journal.read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # the line that was being written at the kill
                    self.cells |= {key: Cells(*cells) for key, cells in json.loads(line).items()}
            say(
                f"Going on from {len(self.cells.keys() & self._examples.keys()):,} answers of an earlier run."
            )
        by_image = defaultdict(list)
        for key, example in self._examples.items():
            if key not in self.cells:
                by_image[example.image].append(example)
        groups = list(by_image.values())
        with journal.open("a", encoding="utf-8") if journal else nullcontext() as file:
            answered = progress(ask_each(groups), "Answering", "images", len(groups))
            for group, results in zip(groups, answered, strict=True):
                keys = [str(example.question_id) for example in group]
                if isinstance(results, VQAError):
                    self.cells |= dict.fromkeys(keys, Cells(error=str(results)))
                    continue
                found = dict(zip(keys, map(_cells_of, results), strict=True))
                self.cells |= found
                if file:
                    print(f"\n{json.dumps(found)}", end="", file=file, flush=True)

    def answered_rows(self) -> Iterator[tuple[Query, dict[str, Any]]]:
        """Each query with its own cells and the added ones, by column."""
        for query in self.source.queries(self.scratch):
            cells = Cells(error=query.error) if query.error else self.cells.get(self._key(query))
            if cells is None:
                raise VQAError("The table has changed while it was answered. Run the same again to go on.")
            added = cells._asdict() | {"warnings": f"{query.warning or ''} {cells.warnings}".strip()}
            added |= {ASKED: query.question} if ASKED in self.added else {}
            yield query, keyed(query.header, query.values, self.added) | added

    def _key(self, query: Query) -> str:
        """It changes with the image's file, so that a journal's answer is never that of an older one."""
        assert query.image is not None
        if query.image not in self._stamps:
            self._stamps[query.image] = str(query.image.absolute())
            with suppress(OSError, ValueError):  # reading the image will give the cause
                status = query.image.stat()
                self._stamps[query.image] += f" {status.st_size} {status.st_mtime_ns}"
        return digest_value([self._stamps[query.image], query.question, query.choices])


def _cells_of(result: Result) -> Cells:
    return Cells(result.answer, round(result.confidence, 6), result.abstained, " ".join(result.cautions))


def predict_frame(source: Source, ask_each: AskEach) -> Any:
    """A DataFrame. One that was given keeps its index, its types and its image objects."""
    try:
        import pandas as pd
    except ImportError:
        raise VQAError("predict returns a DataFrame, so it needs pandas. Run: pip install pandas") from None
    with tempfile.TemporaryDirectory() as scratch:
        job = Job(source, Path(scratch))
        job.answer(ask_each)
        queries, rows = zip(*job.answered_rows(), strict=True)
    frame = pd.DataFrame(rows, columns=job.header).astype({"confidence": float})
    if not isinstance(source.table, pd.DataFrame):
        return frame
    own = source.table.iloc[[query.row - 1 for query in queries]]
    own = own.set_axis(list(keyed(own.columns, (), job.added)), axis=1)
    return own.assign(**{name: frame[name].to_numpy() for name in job.added})


@dataclass
class Tally:
    rows: int = 0
    abstained: int = 0
    warned: int = 0
    failed: int = 0
    first_error: str = ""


def predict_file(source: Source, ask_each: AskEach, out: Path, digest: str) -> Tally:
    """Until `out` is whole, the answers gather in a hidden folder beside it, from which a rerun goes on.

    `digest` stands for the model and the risk: a run goes on only from one with the same.
    """
    scratch = out.absolute().with_name(f".{out.name}.partial")
    scratch.mkdir(parents=True, exist_ok=True)
    tally = Tally()

    def counted(row: dict[str, Any]) -> dict[str, Any]:
        tally.rows += 1
        tally.abstained += row["abstained"]
        tally.warned += bool(row["warnings"])
        tally.failed += bool(row["error"])
        tally.first_error = tally.first_error or row["error"]
        return row

    try:
        job = Job(source, scratch)
        check_format(out, job.rows)
        job.answer(ask_each, scratch / f"{digest}.journal")
        rows = progress(job.answered_rows(), "Writing", "rows", job.rows)
        write_table(out, job.header, (counted(row) for _, row in rows))
    except BaseException:
        if not any(journal.stat().st_size for journal in scratch.glob("*.journal")):
            shutil.rmtree(scratch)
        raise
    shutil.rmtree(scratch)
    return tally
