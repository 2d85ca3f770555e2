"""A cell as text, or as a list of texts. No cell is taken for a number."""

import ast
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any

from vqa.errors import VQAError

_LOOKALIKES = str.maketrans({"\u00a0": " ", "\u202f": " ", "\ufeff": None})
_QUOTED = r"""(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")"""
_PRINTED_LIST = re.compile(rf"\[\s*(?:{_QUOTED}[,\s]*)+\]")  # as Python and NumPy print one


class ErrorCell(str):
    """What a spreadsheet shows for a formula that failed, such as `#N/A`."""


class Number(str):
    """A number of JSON as it is written, so that 1.10 is not 1.1."""


# pandas writes NaN for a missing value.
JSON_AS_TEXT = json.JSONDecoder(
    parse_int=Number, parse_float=Number, parse_constant=lambda _: None, strict=False
)


def text_of(cell: Any, role: str) -> str:
    if isinstance(cell, str):
        if isinstance(cell, ErrorCell):
            raise VQAError(f"{role!r} is the error cell {cell}. Mend its formula, or empty the cell.")
        if not cell.isascii() and role != "image":  # what looks the same is the same, file names aside
            cell = unicodedata.normalize("NFC", cell).translate(_LOOKALIKES)
        return cell.replace("\0", "").strip()
    if isinstance(cell, bool):
        return "true" if cell else "false"
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, list) and len(cell) < 2:
        return text_of(cell[0], role) if cell else ""
    if isinstance(cell, list | dict):
        raise VQAError(
            f"{role!r} has a list or an object where text belongs: {str(cell)[:60]}. "
            f"Name one of its fields, or an item from 0, as in data.columns.{role}=COLUMN.FIELD."
        )
    if isinstance(cell, bytes):  # Parquet's older writers do not mark text as such
        return text_of(cell.decode("utf-8", errors="replace"), role)
    return str(cell)


def required_text(cell: Any, role: str) -> str:
    if text := text_of(cell, role):
        return text
    raise VQAError(f"{role!r} is empty. Fill it in, or remove the row.")


def is_filled(cell: Any) -> bool:
    if isinstance(cell, str):
        return bool(cell) and not cell.isspace()
    if isinstance(cell, list):
        return bool(cell)
    return cell is not None and not (isinstance(cell, float) and math.isnan(cell))


def flattened(cell: Any) -> Iterator[Any]:
    if isinstance(cell, list):
        for item in cell:
            yield from flattened(item)
    else:
        yield cell


def listing(values: Iterable[Any], most: int = 12) -> str:
    """The first few distinct values, for a message."""
    distinct = [value[:40] if isinstance(value, str) else value for value in dict.fromkeys(values)]
    return ", ".join(map(repr, distinct[:most])) + ", ..." * (len(distinct) > most)


def parse_list(text: str, role: str) -> list[Any] | None:
    """None for text that is no list, also if it merely starts with a bracket, as `[unclear]` does."""
    if not text.startswith("["):
        return None
    try:
        return JSON_AS_TEXT.decode(text)
    except (ValueError, RecursionError):
        pass
    try:
        if _PRINTED_LIST.fullmatch(text):
            # One by one, as Python would join NumPy's ['a' 'b'] into 'ab'.
            return [ast.literal_eval(item) for item in re.findall(_QUOTED, text)]
        if text[1:].lstrip().startswith(("'", '"', "{", "“", "‘")):
            return list(ast.literal_eval(text))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        advice = ", or add data.answer_kind=text" if role == "answer" else ""
        raise VQAError(
            f'{role!r} is not a well-formed list: {text[:60]}. Write it as ["red", "blue"]{advice}.'
        ) from None
    return None
