"""What a row's answer and choices are. Where cells can be read two ways, the whole column decides."""

import re
import string
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from vqa.data.tables.cells import flattened, is_filled, parse_list, text_of
from vqa.data.tables.records import Row
from vqa.errors import VQAError
from vqa.metrics.answers import answer_key
from vqa.metrics.scoring import is_panel

ANSWER_KINDS = ("auto", "text", "alternatives", "set", "index")

# The headers of columns that may each hold one choice.
OPTION_COLUMNS = {
    **{f"option:{c}": [c, f"option {c}", f"choice {c}", f"op{c}"] for c in string.ascii_uppercase[:10]},
    **{f"option:{n}": [f"option {n}", f"choice {n}"] for n in range(11)},
}

_LETTER = re.compile(r"\(?([A-Za-z])[).:]?")
_POSITION = re.compile(r"([0-9]{1,3})(?:\.0)?")
_MOST_VOTES = 1000


class Answers(NamedTuple):
    answer: str | None
    answers: tuple[str, ...]
    choices: tuple[str, ...]
    choice: str | None


def letter_position(text: str) -> int | None:
    """`B`, `b.` and `(B)` are 1."""
    letter = _LETTER.fullmatch(text)
    return string.ascii_uppercase.index(letter[1].upper()) if letter else None


class AnswerCells:
    def __init__(self, rows: Sequence[Row], roles: Sequence[str], kind: str, separator: str | None) -> None:
        """`roles` are those that the table has columns for."""
        self.kind = kind
        self.separator = separator
        self.counts: Counter[str] = Counter()  # of the cells that could have been read another way
        self.choice_columns = [role for role in roles if role.startswith("choices:")]
        options = [role for role in OPTION_COLUMNS if role in roles]
        has_choices = bool(self.choice_columns) or any(is_filled(row.cells.get("choices")) for row in rows)
        guessing = not has_choices and ({"option:A", "option:B"} <= {*options} or "option:2" in options)
        if guessing:
            self.choice_columns = options
        has_choice = (has_choices or guessing) and any(is_filled(row.cells.get("choice")) for row in rows)
        self.pointer = "choice" if has_choice else "answer"  # the role that says which choice is right
        self.pointing = "text"  # or by "letter", or by "index"
        self.is_ambiguous = False
        if has_choices or guessing:
            self._decide(rows, guessing)

    def _decide(self, rows: Sequence[Row], guessing: bool) -> None:
        pairs = list(self._pointers(rows))
        among = sum(_key(text) in map(_key, offered) for text, offered in pairs)
        letters = sum(letter_position(text) is not None for text, _ in pairs)
        positions = sum(bool(_POSITION.fullmatch(t)) and float(t) <= len(offered) for t, offered in pairs)
        is_open = self.kind == "auto" or self.pointer == "choice"
        if self.kind == "index":
            self.pointing = "index"
        elif among == len(pairs):
            self.is_ambiguous = is_open and bool(pairs) and positions == len(pairs)
            if guessing and not pairs and any(is_filled(row.cells.get("answer")) for row in rows):
                self.choice_columns = []
        elif is_open and letters > len(pairs) / 2:
            self.pointing = "letter"
        elif self.pointer == "choice" and positions == len(pairs):
            self.pointing = "index"
        elif guessing and not (is_open and positions == len(pairs)):
            self.choice_columns = []  # columns that merely have such names

    def _pointers(self, rows: Sequence[Row]) -> Iterator[tuple[str, list[str]]]:
        for row in rows:
            with suppress(VQAError):  # reported by `read`, with the row
                text = text_of(row.cells.get(self.pointer), self.pointer)
                offered = self._offered(row)
                if text and any(offered):
                    yield text, offered

    def read(self, row: Row) -> Answers:
        offered = self._offered(row)
        choices = tuple(filter(None, offered))
        if len(choices) == 1:
            raise VQAError(
                f"{choices[0][:60]!r} is only one choice. "
                'Write a list, ["red", "blue"], or name what parts them with data.separator.'
            )
        if self.kind == "index" and not choices:
            raise VQAError(
                "data.answer_kind=index needs choices. Name their column with data.columns.choices."
            )
        choice = None
        if choices and (self.pointer == "choice" or self.pointing != "text"):
            choice = self._pointed_at(text_of(row.cells.get(self.pointer), self.pointer), offered)
            if self.pointer == "answer":
                return Answers(choice, (), choices, None)
        answers = self._answers(row) or ((choice,) if choice else ())
        if choices and answers and choice is None:
            ranked = self._choices_by_votes(choices, answers)
            if self.kind != "alternatives" and is_panel(answers):
                choice = ranked[0]
        return Answers(_consensus(answers), answers if len(answers) > 1 else (), choices, choice)

    def _offered(self, row: Row) -> list[str]:
        """The choices with their gaps, so that a letter or a position counts right."""
        if self.choice_columns:
            return [text_of(row.cells.get(role), "choices") for role in self.choice_columns]
        cell = row.cells.get("choices")
        if cell is None:
            return []
        if isinstance(cell, dict):  # {"A": "steel", "B": "wood"}, or {"label": [...], "text": [...]}
            cell = cell.get("text", [cell[key] for key in sorted(cell, key=lambda key: (len(key), key))])
        if not isinstance(cell, list):
            text = text_of(cell, "choices")
            cell = parse_list(text, "choices")
            if cell is None:
                cell = text.split(self.separator) if self.separator else [text]
        return [text_of(_unwrapped(item), "choices") for item in flattened(cell)]

    def _pointed_at(self, text: str, offered: list[str]) -> str | None:
        if not text:
            return None
        if self.pointing == "text":
            return self._choices_by_votes(offered, (text,))[0]
        if self.pointing == "letter":
            position = letter_position(text)
        else:
            position = int(number[1]) if (number := _POSITION.fullmatch(text)) else None
        if position is None or position >= len(offered) or not offered[position]:
            how = "letter, as the other rows have" if self.pointing == "letter" else "position, from 0,"
            raise VQAError(f"{text[:60]!r} is not the {how} of one of its {sum(map(bool, offered))} choices.")
        return offered[position]

    def _choices_by_votes(self, choices: Sequence[str], answers: Sequence[str]) -> list[str]:
        rule = "set" if self.kind == "set" else "text"
        by_key = {answer_key(choice, rule): choice for choice in choices}
        votes = Counter(answer_key(answer, rule) for answer in answers)
        if ranked := [by_key[key] for key, _ in votes.most_common() if key in by_key]:
            return ranked
        raise VQAError(
            f"the answer {answers[0][:60]!r} is not among the choices. If it is a position from 0, add "
            "data.answer_kind=index. If another column has the right one, add data.columns.choice=NAME."
        )

    def _answers(self, row: Row) -> tuple[str, ...]:
        cell = row.cells.get("answer")
        if not isinstance(cell, list | dict):
            cell = self._split(text_of(cell, "answer"), row.typed)
        items = (answer for item in flattened(cell) for answer in _voted(_unwrapped(item)))
        answers = tuple(text for item in items if (text := text_of(item, "answer")))
        if self.kind == "set" and answers:
            return (", ".join(answers),)
        if self.kind == "text" and len(answers) > 1:
            raise VQAError("'answer' has a list, but data.answer_kind=text. Use auto, alternatives or set.")
        return answers

    def _split(self, text: str, typed: bool) -> list[Any]:
        if self.kind == "text":
            return [text]
        listed = parse_list(text, "answer")
        if listed and self.kind == "auto":
            # A format that has lists would have used one, unless a program printed a list of texts.
            if typed and not any(quote in text for quote in "'\""):
                self.counts["bracketed"] += 1
                return [text]
            self.counts["listed"] += 1
        if listed is not None:
            return listed
        return text.split(self.separator) if self.separator else [text]

    def remarks(self) -> Iterator[str]:
        """Which way was taken, of each two that were open."""
        if self.pointing == "letter":
            yield f"The {self.pointer} is a letter, and was read as the choice that it points at."
        if self.pointing == "index":
            yield f"The {self.pointer} was read as a position among the choices, from 0."
        if self.is_ambiguous:
            yield f"The {self.pointer} was read as a choice's text; data.answer_kind=index reads a position."
        if count := self.counts["listed"]:
            yield f"Text in brackets was read as a list in {count:,} rows; data.answer_kind=text keeps it."
        if count := self.counts["bracketed"]:
            yield (
                f"Text in brackets was read as one answer in {count:,} rows; "
                "data.answer_kind=alternatives or set reads it as a list."
            )


def _key(text: str) -> str:
    return answer_key(text, "text")


def _unwrapped(item: Any) -> Any:
    """VQA's own files hold each human answer in an object."""
    if not isinstance(item, dict):
        return item
    has_text = "text" in item and not _is_number(item["text"])  # else it is a vote for the answer `text`
    return item.get("answer", item["text"] if has_text else item)


def _is_number(value: Any) -> bool:
    return re.fullmatch(r"[0-9]+(\.[0-9]*)?", str(value)) is not None


def _voted(item: Any) -> list[Any]:
    """`{"red": 7, "pink": 3}` counts votes. Of scores, as in `{"red": 1.0, "pink": 0.3}`, the best count."""
    if not isinstance(item, dict):
        return list(flattened(item))
    given = {answer: weight for answer, weight in item.items() if weight is not None}  # Parquet pads structs
    if not all(map(_is_number, given.values())):
        return [item]
    weights = {answer: float(weight) for answer, weight in given.items()}
    if all(weight.is_integer() for weight in weights.values()) and sum(weights.values()) <= _MOST_VOTES:
        return [answer for answer, weight in weights.items() for _ in range(int(weight))]
    return [answer for answer, weight in weights.items() if weight == max(weights.values())]


def _consensus(answers: tuple[str, ...]) -> str | None:
    """The most frequent answer, and of equals the first."""
    if len(answers) < 2:
        return answers[0] if answers else None
    keys = [_key(answer) for answer in answers]
    return answers[keys.index(Counter(keys).most_common(1)[0][0])]
