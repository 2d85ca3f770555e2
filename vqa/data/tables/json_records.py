"""JSON and JSON Lines. They are told apart by content, as both are often named `.json`."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from vqa.data.tables.cells import JSON_AS_TEXT
from vqa.data.tables.columns import Cells, Columns, Record, descend, positions_as_header
from vqa.data.tables.image_folder import has_image_suffix
from vqa.data.tables.nesting import turns_of
from vqa.data.tables.selection import SPLIT_NAMES
from vqa.errors import VQAError

_NOT_SPACE = re.compile(r"[^\s\ufeff]")


def json_records(path: Path, file: TextIO, columns: Columns) -> Iterator[Record]:
    values = json_values(path, file)
    first = list(islice(values, 2))
    if len(first) == 1:
        for number, (value, implied) in enumerate(_unwrap(path, first[0][1], columns), 1):
            yield _record(path, number, value, columns, implied)
    else:
        for line, value in chain(first, values):
            yield _record(path, line, value, columns, None)


def json_values(path: Path, file: TextIO) -> Iterator[tuple[int, Any]]:
    """Each value with its line's number. From the first line that is no whole value, all is read at once."""
    for line, text in enumerate(file, 1):
        try:
            values = list(_values(path, text, line))
        except VQAError:
            yield from _values(path, text + file.read(), line)
            return
        yield from values


def _values(path: Path, text: str, first_line: int) -> Iterator[tuple[int, Any]]:
    line = first_line
    start = end = 0
    try:
        while found := _NOT_SPACE.search(text, end):
            line += text.count("\n", start, found.start())
            start = found.start()
            value, end = JSON_AS_TEXT.raw_decode(text, start)
            yield line, value
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise VQAError(f"{path}, line {line}, column {error.colno}: not valid JSON ({error.msg}).") from None
    except RecursionError:
        raise VQAError(f"{path}, line {line}: the JSON is nested too deeply.") from None


def _record(path: Path, number: int, value: Any, columns: Columns, implied: Cells | None) -> Record:
    if isinstance(value, list) and columns.by_position:
        return Record(number, positions_as_header(len(value)), value, typed=True)
    if turns_of(value):
        value = {"messages": value}
    if not isinstance(value, dict):
        advice = " For lists, give positions from 0: data.columns.image=0 data.columns.question=1."
        raise VQAError(
            f'{path}, row {number}: expected an object, as in {{"image": ..., "question": ...}}.'
            + advice * isinstance(value, list)
        )
    fields = _with_annotations(value)
    return Record(number, tuple(fields), list(fields.values()), typed=True, implied=implied)


def _unwrap(path: Path, document: Any, columns: Columns) -> Iterator[tuple[Any, Cells | None]]:
    """The records of a document: a list, an object keyed by id or image, or an object around either."""
    if not isinstance(document, dict):
        return ((record, None) for record in (document if isinstance(document, list) else [document]))

    def has(role: str, record: Any) -> bool:
        return isinstance(record, dict) and role in columns.locate(list(record))

    if not document or not columns.missing(list(document)):
        return iter([(document, None)])
    lists = {key: value for key, value in document.items() if _is_list_of_objects(value)}
    lists = _with_file_names(lists)
    sample = list(islice(lists, 100))
    fitting = [key for key in sample if not columns.missing(list(lists[key][0]))]
    asking = [key for key in sample if has("question", lists[key][0])]
    by_split = any(key.casefold() in SPLIT_NAMES for key in asking)
    by_image = any(has_image_suffix(key) for key in asking) or (len(asking) > 1 and not fitting)
    if by_image and not by_split:
        return (({"key": key, "questions": value}, {"image": key}) for key, value in lists.items())
    if len(fitting) > 1 or (len(asking) > 1 and not fitting):
        raise VQAError(
            f"{path} holds several lists of questions: {', '.join(asking[:9])}. "
            "Make them one list with a split column, or give each its own file."
        )
    if fitting:
        return _unwrap(path, lists[fitting[0]], columns)
    if has("question", document) or isinstance(descend(document, columns.names["image"][:1]), str):
        return iter([(document, None)])
    objects = [value for value in document.values() if isinstance(value, dict)]
    if len(objects) == len(document) and any(has("question", value) for value in objects):
        return _keyed(document)
    collections = [value for value in objects if _is_list_of_objects(list(value.values()))]
    if lists or (collections and len(collections) < len(document)) or len(document) == len(collections) == 1:
        largest: Any = max([*lists.values(), *collections], key=len)
        return _keyed(largest) if isinstance(largest, dict) else _unwrap(path, largest, columns)
    return _keyed(document) if len(objects) == len(document) else iter([(document, None)])


def _with_file_names(lists: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """In COCO's layout, a record has an `image_id`, and the list `images` has each id's `file_name`."""
    names = {}
    for image in lists.get("images", ()):
        match image:
            case {"id": str(image_id), "file_name": name}:
                names[image_id] = name
    for record in chain.from_iterable(lists.values()) if names else ():
        match record:
            case {"image_id": str(image_id)} if image_id in names:
                record.setdefault("file_name", names[image_id])
    return lists


def _is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _keyed(document: dict[str, Any]) -> Iterator[tuple[Any, Cells]]:
    for key, value in document.items():
        implied = {"image" if has_image_suffix(key) else "question_id": key}
        yield ({"key": key} | value if isinstance(value, dict) else value), implied


def _with_annotations(record: dict[str, Any]) -> dict[str, Any]:
    """A Label Studio task with its data, and what was entered in each named control, as fields."""
    if not isinstance(record.get("data"), dict) or not isinstance(record.get("annotations"), list):
        return record
    entered = defaultdict(list)
    for annotation in record["annotations"]:
        match annotation:
            case {"result": list(results)} if not annotation.get("was_cancelled"):
                for result in results:
                    match result:
                        case {"from_name": str(name), "type": str(kind), "value": dict(value)}:
                            entered[name].append(value.get("text", value.get(kind)))
    return record["data"] | record | entered
