"""Pairs a system's predictions with a split's questions."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from vqa.data.example import Example, QuestionId
from vqa.data.tables.answer_cells import letter_position
from vqa.data.tables.image_folder import name_parts, number_of, stem_of
from vqa.errors import VQAError
from vqa.evaluation.predictions import Prediction
from vqa.metrics.answers import answer_key

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Matching:
    predictions: list[Prediction]  # at most one per question, in the split's order and with its ids
    faults: dict[str, list[QuestionId]]  # the `missing`, `extra` and `repeated` ids

    def describe(self) -> str:
        """Such as `2 missing ids (7, 9), 1 extra id (40)`; empty if the two agree."""
        return ", ".join(
            f"{len(ids):,} {kind} id{'s' * (len(ids) > 1)} "
            f"({', '.join(map(repr, ids[:5]))}{', ...' * (len(ids) > 5)})"
            for kind, ids in self.faults.items()
            if ids
        )


def match(examples: Sequence[Example], predictions: Sequence[Prediction]) -> Matching:
    """Ids are compared as text. A question given differing answers keeps none, so hedging gains nothing."""
    given: dict[str, list[Prediction]] = {}
    for prediction in predictions:
        given.setdefault(str(prediction.question_id), []).append(prediction)
    kept, missing, repeated = [], [], []
    for example in examples:
        group = given.pop(str(example.question_id), [])
        if not group:
            missing.append(example.question_id)
        elif len(group) > 1:
            repeated.append(example.question_id)
        if len({(p.answer, p.open_ended, p.multiple_choice) for p in group}) == 1:
            same_id = group[0].question_id == example.question_id
            kept.append(group[0] if same_id else replace(group[0], question_id=example.question_id))
    extra = [group[0].question_id for group in given.values()]
    return Matching(kept, {"missing": missing, "extra": extra, "repeated": repeated})


def with_ids_by_picture(examples: Sequence[Example], predictions: Sequence[Prediction]) -> list[Prediction]:
    """Gives its question's id to each prediction that names a picture instead."""
    if all(prediction.image is None for prediction in predictions):
        return list(predictions)
    whole, ending, numbered = defaultdict(list), defaultdict(list), defaultdict(list)
    for example in examples:
        parts = _parts(example.image)
        whole[parts].append(example)
        numbered[number_of(parts[-1])].append(example)
        for start in range(1, len(parts)):
            ending[parts[start:]].append(example)

    def about(image: str) -> list[Example]:
        """One name must be the end of the other, or the number that it ends in."""
        parts = _parts(image)
        tails = (whole.get(parts[start:]) for start in range(1, len(parts)))
        by_number = numbered.get(number_of(image)) if image.isdecimal() else None
        return whole.get(parts) or ending.get(parts) or next(filter(None, tails), None) or by_number or []

    identified = []
    for prediction in predictions:
        fitting = [] if prediction.image is None else about(prediction.image)
        if len(fitting) > 1 and prediction.question is not None:
            wording = answer_key(prediction.question, "text")
            fitting = [example for example in fitting if answer_key(example.question, "text") == wording]
        if len({example.image for example in fitting}) > 1 or (fitting[1:] and prediction.question is None):
            raise VQAError(
                f"The answer for {prediction.image!r} fits {len(fitting)} questions, such as "
                f"{fitting[0].question_id!r} and {fitting[1].question_id!r}. Give each its question_id, or "
                "its picture's full name and its question."
            )
        # A question that a picture has twice takes the answer twice.
        identified += [replace(prediction, question_id=e.question_id) for e in fitting] or [prediction]
    return identified


def _parts(image: str) -> tuple[str, ...]:
    return tuple(map(stem_of, name_parts(image)))


def with_letters_as_choices(
    examples: Sequence[Example], predictions: Sequence[Prediction]
) -> list[Prediction]:
    """If most answers to multiple-choice questions are letters that are no choices, letters point at them."""
    choices = {str(example.question_id): example.choices for example in examples if example.choices}
    choosing = [p for p in predictions if str(p.question_id) in choices and p.answer is not None]
    pointed = {}
    for prediction in choosing:
        offered = choices[str(prediction.question_id)]
        position = letter_position(str(prediction.answer).strip())
        if position is not None and position < len(offered):
            pointed[prediction] = offered[position]
    if 2 * sum(p.answer not in choices[str(p.question_id)] for p in pointed) <= len(set(choosing)):
        return list(predictions)
    log.info("The answers are letters, and were read as the choices that they point at.")
    return [replace(p, answer=pointed[p]) if p in pointed else p for p in predictions]
