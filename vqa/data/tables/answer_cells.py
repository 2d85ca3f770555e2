"""What a row's answer and choices are. Where cells can be read two ways, the whole column decides."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from vqa.data.dataset import Task
from vqa.data.tables.cells import flattened, is_filled, parse_list, text_of
from vqa.data.tables.choices import OPTION_COLUMNS, OPTION_LIST, letter_position, number_in, without_labels
from vqa.data.tables.rows import Row
from vqa.errors import VQAError
from vqa.metrics.answers import answer_key
from vqa.metrics.scoring import is_panel

ANSWER_KINDS = ("auto", "text", "alternatives", "set", "index")

_POINTING = {  # the ways, other than by its text, in which a cell says which choice is right
    "letter": "a letter",
    "index": "a position from 0",
    "number": "the number in a choice's header",
}
_LETTERS = re.compile(r"\(?[A-E]\)?")
_MOST_VOTES = 1000


class Answers(NamedTuple):
    answer: str | None
    answers: tuple[str, ...]
    choices: tuple[str, ...]
    choice: str | None


class AnswerCells:
    def __init__(
        self,
        rows: Sequence[Row],
        roles: Sequence[str],
        kind: str,
        separator: str | None,
        task: Task = "open_ended",
    ) -> None:
        """`roles` are those that the table has columns for."""
        self.kind = kind
        self.separator = separator
        self.task = task
        self.counts: Counter[str] = Counter()  # of the cells that could have been read another way
        self.choice_columns = [role for role in roles if role.startswith("choices:")]
        has_choices = bool(self.choice_columns) or any(is_filled(row.cells.get("choices")) for row in rows)
        self.guessed = [] if has_choices else _option_columns(roles)
        self.choice_columns = self.choice_columns or self.guessed
        has_choices = has_choices or bool(self.guessed)
        has_choice = has_choices and any(is_filled(row.cells.get("choice")) for row in rows)
        self.pointer = "choice" if has_choice else "answer"  # the role that says which choice is right
        self.pointing = "text"  # or one of `_POINTING`
        self.is_ambiguous = False
        self.keeps_labels = not self.choice_columns  # as in `B. wood`, where the answer is written so too
        if has_choices:
            self._decide(rows)
            has_choices = bool(self.choice_columns) or not self.guessed
        if not has_choices and (kind == "index" or task == "multiple_choice"):
            key = "answer_kind=index" if kind == "index" else "task=multiple_choice"
            advice = "Name their column with data.columns.choices=NAME."
            raise VQAError(f"{rows[0].path} has no choices, which data.{key} needs. {advice}")

    def _decide(self, rows: Sequence[Row]) -> None:
        pairs = list(self._pointers(rows))
        if self.keeps_labels and not all(_is_among(*pair) for pair in pairs):
            self.keeps_labels = False
            pairs = list(self._pointers(rows))
        letters = sum(letter_position(*pair) is not None for pair in pairs)
        numbers = [(number_in(text), len(offered)) for text, offered in pairs]
        are_positions = all(number is not None and number <= count for number, count in numbers)
        is_open = self.kind == "auto" or self.pointer == "choice"
        if self.kind == "index":
            self.pointing = "index"
        elif all(_is_among(*pair) for pair in pairs):
            self.is_ambiguous = is_open and bool(pairs) and are_positions
            if self.guessed and not pairs and any(is_filled(row.cells.get("answer")) for row in rows):
                self.choice_columns = []
        elif is_open and letters > len(pairs) / 2:
            self.pointing = "letter"
        elif is_open and are_positions and self.guessed[:1] == ["option:1"] and all(n for n, _ in numbers):
            self.pointing = "number"
        elif self.pointer == "choice" and are_positions:
            self.pointing = "index"
        elif self.guessed and self.task != "multiple_choice" and not (is_open and are_positions):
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
                self.counts["voted"] += 1
        if len(answers) == 1 and not choices:
            self.counts["letters" if _LETTERS.fullmatch(answers[0]) else "words"] += 1
        answer = choice if choice and self.task == "multiple_choice" else _consensus(answers)
        return Answers(answer, answers if len(answers) > 1 else (), choices, choice)

    def _offered(self, row: Row) -> list[str]:
        """The choices with their gaps, so that a letter or a position counts right."""
        if self.choice_columns == [OPTION_LIST]:
            offered = self._listed(row.cells.get(OPTION_LIST))
        elif self.choice_columns:
            texts = (text_of(row.cells.get(role), "choices") for role in self.choice_columns)
            offered = ["" if text == "nan" else text for text in texts]  # pandas's gap, turned into text
        else:
            offered = self._listed(row.cells.get("choices"))
        if self.guessed and sum(map(bool, offered)) < 2:
            return []
        return offered if self.keeps_labels else without_labels(offered)

    def _listed(self, cell: Any) -> list[str]:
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
        position = letter_position(text, offered) if self.pointing == "letter" else number_in(text)
        if position is not None and self.pointing == "number":
            position -= 1
        if position is None or position >= len(offered) or not offered[position]:
            raise VQAError(
                f"{text[:60]!r}, read as {_POINTING[self.pointing]} like the other rows, "
                f"is none of its {sum(map(bool, offered))} choices."
            )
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
            text = text_of(cell, "answer")
            if not self.separator and not text.startswith("["):  # nearly every cell
                return (text,) if text else ()
            cell = self._split(text, row.typed)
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
        """How ambiguous cells were read, and which key reads them the other way."""
        if self.pointing != "text":
            yield f"The {self.pointer} is {_POINTING[self.pointing]}, and was read as that choice."
        if self.counts["letters"] > self.counts["words"] and self.kind == "auto":
            yield (
                "The answers are letters, and were read as text. If they point at choices, name those with "
                "data.columns.choices=COLUMN or data.columns.choices=[A,B,C]."
            )
        elif self.guessed and not self.choice_columns and self.kind == "auto":
            yield "Some columns are named like choices, but were not read: the answers do not point at them."
        if count := self.counts["voted"]:
            yield f"In {count:,} rows the choice with the most votes is right; or name data.columns.choice."
        if self.is_ambiguous:
            yield f"The {self.pointer} was read as a choice's text; data.answer_kind=index reads a position."
        if count := self.counts["listed"]:
            yield f"Text in brackets was read as a list in {count:,} rows; data.answer_kind=text keeps it."
        if count := self.counts["bracketed"]:
            yield (
                f"Text in brackets was read as one answer in {count:,} rows; "
                "data.answer_kind=alternatives or set reads it as a list."
            )


def _option_columns(roles: Sequence[str]) -> list[str]:
    """The columns that look as if they held the choices."""
    single = [role for role in OPTION_COLUMNS if role in roles and role != OPTION_LIST]
    if {"option:A", "option:B"} <= {*single} or "option:2" in single:
        return single
    return [OPTION_LIST] if OPTION_LIST in roles else []


def _is_among(text: str, offered: Sequence[str]) -> bool:
    return _key(text) in map(_key, offered)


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
