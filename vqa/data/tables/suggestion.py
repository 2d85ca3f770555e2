"""For a table that lacks a column: which columns were probably meant, and the command that names them."""

import re
import shlex
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from vqa.data.tables.cell_images import holds_image
from vqa.data.tables.columns import Columns, fold_header
from vqa.data.tables.image_folder import has_image_suffix
from vqa.data.tables.nesting import turns_of
from vqa.data.tables.question_table import TableFormat
from vqa.data.tables.records import MissingColumnError, read_records
from vqa.errors import VQAError

# Parts of headers, the likeliest first.
_WORDS = {
    "question": ("question", "query", "prompt", "ask", "conversation", "message", "chat", "sent", "text"),
    "image": ("image", "img", "photo", "picture", "file", "figure", "scan", "chart", "path", "url"),
    "answer": ("answer", "label", "response", "target", "truth", "output", "ans"),
}
_SAMPLE = 20  # records
_HYDRA_QUOTES = re.compile(r"='([^'\\]*)'$")  # the command line added them, and will again


@contextmanager
def suggesting_columns(table: TableFormat) -> Iterator[None]:
    try:
        yield
    except MissingColumnError as error:
        if not (guessed := _guess_columns(error.path, table)):
            raise
        raise VQAError(f"{error} This may be what you mean:\n  {_command_with(guessed)}") from None


def _guess_columns(path: Path, table: TableFormat) -> dict[str, str]:
    """Headers or positions for the roles that have no column; empty unless they would make it load."""
    columns = table.columns()
    fields = _sample(
        path, table, Columns({"answer": []} | dict(columns.names), [*columns.required, "answer"])
    )
    found = columns.locate(list(fields))
    if not found.keys() & _WORDS.keys() and any(map(_is_question, fields)):  # the header is a row of data
        fields = {str(position): [name, *cells] for position, (name, cells) in enumerate(fields.items())}
        found = {}
    free = {name: cells for name, cells in fields.items() if name.strip()}
    for role in found.keys() & {*_WORDS, "choices"}:
        free.pop(list(fields)[found[role][0].position], None)
    guessed = {}
    if "choices" in found and "choice" not in found:
        right = [name for name in free if fold_header(name).startswith(("correct", "right"))]
        if right:
            guessed["choice"] = right[0]
            del free[right[0]]
    for role in _WORDS:
        if role not in found and (name := _likeliest(role, free)):
            guessed[role] = name
            del free[name]
    return guessed if {"image", "question"} <= found.keys() | guessed.keys() else {}


def _command_with(columns: Mapping[str, str]) -> str:
    """The running command with these columns named; outside a command, only the keys."""
    keys = {f"data.columns.{role}": name for role, name in columns.items()}
    program, *arguments = sys.argv
    if not any(argument.lstrip("+").startswith("data.") for argument in arguments):
        words = []
    else:
        words = ["python", program] if program.endswith(".py") else [Path(program).name]
        kept = (argument for argument in arguments if argument.lstrip("+").partition("=")[0] not in keys)
        words += [_HYDRA_QUOTES.sub(r"=\1", argument) for argument in kept]
    return shlex.join([*words, *(f"{key}={name}" for key, name in keys.items())])


def _sample(path: Path, table: TableFormat, columns: Columns) -> dict[str, list[Any]]:
    fields: dict[str, list[Any]] = defaultdict(list)
    with suppress(VQAError):
        for record in islice(read_records(path, columns, table.encoding, table.sheet), _SAMPLE):
            for name in () if record.typed else record.header:
                fields.setdefault(name, [])
            for name, cell in _leaves(dict(zip(record.header, record.values, strict=False))):
                fields[name].append(cell)
    return fields


def _leaves(record: dict[str, Any], depth: int = 3) -> Iterator[tuple[str, Any]]:
    for name, cell in record.items():
        first = cell[0] if isinstance(cell, list) and cell else cell
        if isinstance(first, dict) and depth and not holds_image(first) and not turns_of(cell):
            yield from ((f"{name}.{inner}", value) for inner, value in _leaves(first, depth - 1))
        else:
            yield name, first


def _likeliest(role: str, fields: Mapping[str, list[Any]]) -> str | None:
    """The cells count for more than the header. A word that is the same in every row is no question."""

    def by_content(name: str) -> list[bool]:
        return [2 * sum(map(test, fields[name])) > len(fields[name]) for test in _CELL_TESTS.get(role, ())]

    def is_constant(name: str) -> bool:
        return role == "question" and len(fields[name]) > 1 and len(set(map(str, fields[name]))) == 1

    def by_name(name: str) -> int:
        folded = fold_header(name)
        if folded.endswith("type") or (role != "image" and folded.endswith("id")):
            return 0
        ranks = [len(_WORDS[role]) - i for i, word in enumerate(_WORDS[role]) if word in folded]
        return max(ranks, default=int(folded == role[0]))

    likely = [name for name in fields if any(by_content(name)) or (by_name(name) and not is_constant(name))]
    if likely:
        return max(
            likely, key=lambda name: (by_content(name), not is_constant(name), by_name(name), -len(name))
        )
    rest = [name for name in fields if role == "image" or not fold_header(name).endswith(("id", "index"))]
    if rest and role != "question" and (len(rest) == 1 or all(map(str.isdecimal, rest))):
        return rest[0 if role == "image" else -1]
    return None


def _is_question(cell: Any) -> bool:
    return cell.rstrip().endswith(("?", "？", "؟")) if isinstance(cell, str) else bool(turns_of([cell]))


def _is_sentence(cell: Any) -> bool:
    return isinstance(cell, str) and len(cell.split()) > 2 and not has_image_suffix(cell)


def _is_image(cell: Any) -> bool:
    return (isinstance(cell, str) and has_image_suffix(cell)) or holds_image(cell)


_CELL_TESTS = {"question": (_is_question, _is_sentence), "image": (_is_image,)}  # the strongest sign first
