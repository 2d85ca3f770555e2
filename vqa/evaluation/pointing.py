"""Reads replies such as `B`, `The answer is B.` and `1` as the choices that they point at."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace

from vqa.data.example import Example
from vqa.data.tables.choices import letter_position, number_in
from vqa.evaluation.predictions import Prediction
from vqa.metrics.answers import answer_key

log = logging.getLogger(__name__)

_MARKUP = re.compile(r"[*`$]|</?answer>|\\boxed\{|(?<=\{[A-J])\}")
_VERDICT = re.compile(
    r"^I(?: would)? (?:choose|pick|select) | is (?:the )?(?:correct|right|best)(?: \w+)?\.?$"
)
_STATEMENT = re.compile(
    r"\b(?:answer|(?:correct|right|best) (?:option|choice))(?: is| would be|:):?\s*(.+?)(?=\.\s|\n|$)", re.I
)
_NEGATION = re.compile(r"(?:\bnot|n't|\bif|\bwhether)\b[^.\n]*$", re.I)
_LEADING_LETTER = re.compile(r"(?:(?i:option|choice) )?\(?([A-Z])(?:[).:,]| [-(]| (?:because|since)\b)")


def with_choices(examples: Sequence[Example], predictions: Sequence[Prediction]) -> list[Prediction]:
    """A reply that is itself a choice stays, unless most replies are letters or positions and no choices."""
    choices = {str(example.question_id): example.choices for example in examples if example.choices}
    offered = {p: choices[str(p.question_id)] for p in predictions if str(p.question_id) in choices}
    numbers = {p: number for p in offered if (number := number_in(str(p.answer))) is not None}
    # Counted from 1, a file has no 0 and may name the last choice. Either number may also mark a failure.
    first = int(sum(n == len(offered[p]) for p, n in numbers.items()) > sum(n == 0 for n in numbers.values()))
    positions = {p: offered[p][n - first] for p, n in numbers.items() if 0 <= n - first < len(offered[p])}
    stated = {p: choice for p in offered if (choice := _stated(str(p.answer), offered[p])) is not None}

    def is_the_rule(pointed: dict[Prediction, str]) -> bool:
        attempts = sum(p.answer != "-1" for p in offered)
        return 2 * sum(p.answer not in offered[p] for p in pointed) > attempts

    if not is_the_rule(stated):
        stated = {p: choice for p, choice in stated.items() if p.answer not in offered[p]}
    if is_the_rule(positions):
        log.info("The answers are positions from %d, and were read as the choices there.", first)
        stated |= positions
    elif stated:
        log.info("%d answers name a choice, by its letter or in a sentence, and were read so.", len(stated))
    return [replace(p, answer=stated[p]) if p in stated else p for p in predictions]


def _stated(reply: str, offered: Sequence[str]) -> str | None:
    """The one choice that the whole reply names, or else that all its statements of the answer name."""
    text = _MARKUP.sub("", reply).strip()
    if (choice := _named(_VERDICT.sub("", text), offered)) is not None:
        return choice
    statements = [s for s in _STATEMENT.finditer(text) if not _NEGATION.search(text[: s.start()][-80:])]
    named = {_named(statement, offered, may_go_on=True) for statement in [s[1] for s in statements] or [text]}
    return named.pop() if len(named) == 1 else None


def _named(text: str, offered: Sequence[str], may_go_on: bool = False) -> str | None:
    position = letter_position(text.rstrip(".!"), offered)
    if position is None and may_go_on and (leading := _LEADING_LETTER.match(text)):
        rest = text[leading.end() :].strip(" .()")
        letter = letter_position(leading[1], offered) or 0
        # `A, B`, `A) or B)` and a letter before another letter's choice name two.
        if not re.search(r"\b[B-J]\b|^A$", rest) and _named(rest, offered) in (
            None,
            *offered[letter : letter + 1],
        ):
            position = letter
    if position is not None and position < len(offered):
        return offered[position]
    same = {choice for choice in offered if answer_key(choice, "phrase") == answer_key(text, "phrase")}
    return same.pop() if len(same) == 1 else None
