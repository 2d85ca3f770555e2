"""Another system's results file, in any layout, as a list of records."""

import re
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from vqa.data.tables import records
from vqa.data.tables.cells import flattened, is_filled
from vqa.data.tables.columns import Columns, Picker, fold_header
from vqa.data.tables.image_folder import has_image_suffix
from vqa.data.tables.json_records import json_values
from vqa.errors import VQAError

Fields = dict[str, Any]
IsKnown = Callable[[str], bool]  # whether a text is the id or the image of one of the split's questions

# What other systems call a question, best first. `id` and `index` could be anything, so they come last.
KEYS = {
    "question_id": ["question_id", "qa_id", "qid"],
    "image": ["image", "image_id", "image_name", "img_name", "img_id", "file_name", "image_path"],
    "other_id": ["id", "index"],
}
PREDICTIONS = ["prediction", "pred", "predicted_answer", "pred_answer", "predicted"]
# These two match folded headers.
REPLY = re.compile(
    r".*(pred|predicted|prediction|generated|generation|response|reply|output|completion)s?(answer|text)?s?"
    r"|text|(model|direct)answer"
)
TRUTH = re.compile(
    r"(gt|gold|true|correct|groundtruth|truth|label|target|reference|expected)s?"
    r"((answer|response|reply|output|completion|text|label)s?)?"
)

_KEY_NAMES = [*chain(*KEYS.values())]
_ANY_KEY = Columns({"key": _KEY_NAMES}, required=["key"])
_HEADER = Columns({"any": [*_KEY_NAMES, *PREDICTIONS, "answer"]}, required=["any"], keeps_others=True)
_NO_HEADER = Columns({"question": ["0"], "header": ["\0"]}, required=["header"])  # no row has that name
_FIRST_CELL = re.compile(r"""\s*"?([^\t|;,"]*)"?\s*[\t|;,]""")


def read_results(path: Path, is_known: IsKnown) -> list[tuple[str, Fields]]:
    """Each record with its place. An empty row is kept, as it may stand for a question."""
    suffix = path.suffix.lower()
    if suffix in records.WORKBOOK_SUFFIXES + records.PARQUET_SUFFIXES:
        return list(_table(path, is_known, []))
    try:
        with path.open(encoding="utf-8-sig") as file:
            if suffix in records.DELIMITED_SUFFIXES:
                if not re.match(r'\s*[\[{]\s*["{\[]', text := file.read()):
                    return list(_table(path, is_known, text.split("\n")))
                file.seek(0)
            values = list(json_values(path, file))
    except OSError as error:
        raise VQAError(f"Cannot read the predictions in {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise VQAError(f"{path} is not UTF-8 text. Unpack it, or save it as UTF-8.") from error
    if len(values) != 1:
        return [(f"line {number}", _record(value)) for number, value in values]
    listed = _unwrapped(path, values[0][1], is_known)
    return [(f"record {number}", _record(value)) for number, value in enumerate(listed, 1)]


def _table(path: Path, is_known: IsKnown, lines: list[str]) -> Iterator[tuple[str, Fields]]:
    """A table with a header; else rows of an id and an answer; else, in a text file, an answer a line."""
    rows = records.read_records(path, _HEADER)
    if (first := next(rows, None)) is None:
        return
    names = [fold_header(name) for name in first.header if name.strip()]
    is_named = not _HEADER.missing(names) or any(map(REPLY.fullmatch, names))
    if first.typed or (is_named and not is_known(first.header[0]) and (names[1:] or first.number == 1)):
        header = (first.header[0] or "index" * ("index" not in names), *first.header[1:])  # as pandas writes
        for row in chain([first] * first.typed, rows):
            if tuple(row.values) != row.header:  # joined files repeat their header
                yield f"row {row.number}", dict.fromkeys(header) | dict(zip(header, row.values, strict=False))
        return
    starts = [_FIRST_CELL.match(line) for line in lines if line.strip()]
    cells = [start[1].strip() for start in starts if start]
    # Another split's ids are not known, but every row has its own.
    if 2 * sum(map(is_known, cells)) < len(starts) and len(set(cells)) < len(starts):
        yield from ((f"line {number}", {"line": line}) for number, line in enumerate(lines, 1))
    else:
        for row in records.read_records(path, _NO_HEADER):
            if sum(map(is_filled, row.values)) > 1:  # else a title, or a question that has no answer
                yield f"row {row.number}", _record(list(row.values))


def _record(value: Any) -> Fields:
    if isinstance(value, list) and len(value) > 1:
        cells = {f"column {number}": cell for number, cell in enumerate(value[1:], 2) if is_filled(cell)}
        return {"question_id": value[0]} | cells
    return value if isinstance(value, dict) else {"value": value}


def _unwrapped(path: Path, document: Any, is_known: IsKnown) -> list[Any]:
    """The records of a list, of an object keyed by id or image, of columns, or of an object around these."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    parts = {
        name: part
        for name, part in document.items()
        if part and isinstance(part, dict | list) and not TRUTH.fullmatch(fold_header(name))
    }
    if any(map(is_known, document)):
        return _keyed(document)

    found = {name: _unwrapped(path, part, is_known) for name, part in parts.items()}
    columns = {name: _column(part) for name, part in parts.items() if _column(part)}
    if not _ANY_KEY.missing(list(columns)):  # one column holds the ids
        return _joined(columns, keyed=False)
    keyed = {name: part for name, part in columns.items() if part is parts[name] and any(map(is_known, part))}
    if keyed:
        return _joined(keyed, keyed=True)
    sizes = {name: _size(listed, is_known) for name, listed in found.items() if name not in columns}
    most = max(sizes.values(), default=(0, 0))
    largest = [name for name, size in sizes.items() if size == most > (0, 0)]
    if not largest:  # a list of bare answers must be named as one
        largest = [name for name in columns if name == "answers" or REPLY.fullmatch(fold_header(name))]
    if len(largest) > 1:
        raise VQAError(f"{path} holds several sets of answers: {', '.join(largest[:9])}. Keep one of them.")
    if largest:
        return found[largest[0]]
    return _keyed(document) if _ANY_KEY.missing(list(document)) else [document]


def _size(listed: list[Any], is_known: IsKnown) -> tuple[int, int]:
    """How many records answer a question of the split, and how many answer any."""
    picker = Picker(_ANY_KEY)
    answering = [r for r in listed if isinstance(r, dict) and r.keys() - {"value", "question", *_KEY_NAMES}]
    keys = [key for record in answering for key in picker.pick(tuple(record), [*record.values()]).values()]
    return sum(is_known(str(key)) for key in keys), len(keys)


def _column(part: Fields | list[Any]) -> dict[Any, Any]:
    """Plain values by key or by position. Empty if the part holds records."""
    cells = part if isinstance(part, dict) else dict(enumerate(part))
    return {} if any(isinstance(cell, dict) for cell in flattened([*cells.values()])) else cells


def _joined(columns: dict[str, dict[Any, Any]], keyed: bool) -> list[Any]:
    keys = dict.fromkeys(key for cells in columns.values() for key in cells)
    rows = {key: {name: cells.get(key) for name, cells in columns.items()} for key in keys}
    return _keyed(rows) if keyed else list(rows.values())


def _keyed(document: Fields) -> list[Any]:
    return [
        {"image" if has_image_suffix(key) else "question_id": key}
        | (value if isinstance(value, dict) else {"value": value})
        for key, value in document.items()
    ]
