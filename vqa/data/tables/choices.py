"""A row's choices, and the ways in which a cell points at one of them."""

import re
import string
from collections.abc import Sequence

from vqa.metrics.answers import answer_key

OPTION_LIST = "option:list"
# The headers of columns that may each hold one choice, or all of them.
OPTION_COLUMNS = {
    **{
        f"option:{c}": [c, f"option {c}", f"choice {c}", f"answer {c}", f"opt {c}", f"op{c}"]
        for c in string.ascii_uppercase[:10]
    },
    **{f"option:{n}": [f"option {n}", f"choice {n}", f"opt {n}"] for n in range(11)},
    OPTION_LIST: ["options"],
}

_WORD = r"(?i:(?:option|choice|answer)[ _]?)?"
_LETTER = re.compile(rf"{_WORD}\(?([A-Za-z])[).:]?")
_NUMBER = re.compile(rf"{_WORD}([0-9]{{1,3}})(?:\.0)?")
_LABELLED = re.compile(r"\(?([A-Za-z])[).:]\s*(.+)", re.DOTALL)


def letter_position(text: str, offered: Sequence[str]) -> int | None:
    """`B`, `b.`, `(B)` and `Option B` are 1, and so is `B. wood` if the second choice is `wood`."""
    if letter := _LETTER.fullmatch(text):
        return _position(letter[1])
    if labelled := _LABELLED.fullmatch(text):
        position = _position(labelled[1])
        if position < len(offered) and answer_key(labelled[2], "text") == answer_key(
            offered[position], "text"
        ):
            return position
    return None


def number_in(text: str) -> int | None:
    """`2`, `2.0` and `option2` are 2."""
    number = _NUMBER.fullmatch(text)
    return int(number[1]) if number else None


def without_labels(offered: list[str]) -> list[str]:
    """`A. steel` and `B. wood` are `steel` and `wood`, if every choice starts with its own letter."""
    bare = []
    for position, text in enumerate(offered):
        labelled = _LABELLED.fullmatch(text)
        if text and not (labelled and _position(labelled[1]) == position):
            return offered
        bare.append(labelled[2] if labelled else "")
    return bare


def _position(letter: str) -> int:
    return string.ascii_uppercase.index(letter.upper())
