"""Pairs a system's predictions with a split's questions."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from vqa.data.example import Example, QuestionId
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


def with_ids_by_image(questions: "Questions", predictions: Sequence[Prediction]) -> list[Prediction]:
    """Gives each prediction the id of the question about its image, unless it has one of the split's."""
    numbered = [prediction for prediction in predictions if prediction.has_id]
    keeps_ids = any(str(prediction.question_id) in questions.by_id for prediction in numbered)
    if keeps_ids and (fault := questions.fault_in_ids(numbered)):
        if not all(prediction.image for prediction in predictions):
            raise VQAError(
                f"{fault} Name the table's column of these ids with data.columns.question_id=NAME, "
                "or check split=."
            )
        log.warning("%s The answers are matched by picture instead.", fault)
        keeps_ids = False

    identified = []
    for prediction in predictions:
        name = str(prediction.question_id)  # an id may be an image's name; a number is another split's id
        image = prediction.image or (None if name.isdecimal() else name)
        if image is None or (keeps_ids and prediction.has_id):
            identified.append(prediction)
        elif fitting := questions.answered_by(prediction, image):
            # A question that an image has twice takes the answer twice.
            identified += [replace(prediction, question_id=example.question_id) for example in fitting]
        else:
            identified.append(
                replace(prediction, question_id=image) if name in questions.by_id else prediction
            )
    return identified


class Questions:
    """A split's questions, found by their ids, their images and their words."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self.examples = examples
        self.by_id = {str(example.question_id): example for example in examples}

    def is_known(self, name: str) -> bool:
        return name.removesuffix(".0") in self.by_id or bool(name and self._about(name))

    def answered_by(self, prediction: Prediction, image: str) -> list[Example]:
        fitting = self._about(image)
        if len(fitting) > 1 and prediction.question is not None:
            # A prompt may put instructions around the question.
            prompt = _words(prediction.question)
            fitting = [example for example in fitting if _words(example.question) in prompt]
            longest = max((_words(example.question) for example in fitting), key=len, default="")
            fitting = [example for example in fitting if _words(example.question) == longest]
        if len({example.image for example in fitting}) > 1 or (fitting[1:] and prediction.question is None):
            raise VQAError(
                f"The answer for {image!r} fits {len(fitting)} questions, such as "
                f"{fitting[0].question_id!r} and {fitting[1].question_id!r}. Give each its question_id, or "
                "its picture's full name and its question."
            )
        return fitting

    def fault_in_ids(self, predictions: Sequence[Prediction]) -> str | None:
        """Why these ids, which match the split's, must stand for other questions."""
        ours = self.by_id.keys()
        theirs = {str(prediction.question_id) for prediction in predictions}
        if theirs - ours == {str(len(ours))} and ours - theirs == {"0"}:
            return "The file counts its questions from 1, and the split from 0."
        for prediction in predictions:
            example = self.by_id.get(str(prediction.question_id))
            if example and (other := self._other_subject(prediction, example)):
                return (
                    f"The id {example.question_id!r} is about {other[:80]!r} in the file, but in the split "
                    f"it is {example.question[:80]!r} on {example.image!r}."
                )
        return None

    def _other_subject(self, prediction: Prediction, example: Example) -> str | None:
        """The prediction's image or question, if it is one of the split's and not the example's."""
        image = prediction.image or example.image
        # A number may be an id of the file's own, and not part of the image's name.
        if (
            image != example.image
            and not image.isdecimal()
            and example not in (self._about(image) or [example])
        ):
            return image
        question = prediction.question or example.question
        if question == example.question or _words(example.question) in _words(question):
            return None
        return question if _words(question) in self._wordings else None

    def _about(self, image: str) -> list[Example]:
        """The questions about an image. One name must end with the other, or with its number."""
        whole, ending, numbered = self._by_image
        parts = _parts(image)
        tails = (whole.get(parts[start:]) for start in range(1, len(parts)))
        by_number = numbered.get(number_of(image)) if image.isdecimal() else None
        return whole.get(parts) or ending.get(parts) or next(filter(None, tails), None) or by_number or []

    @cached_property
    def _by_image(self) -> tuple[dict[Any, list[Example]], ...]:
        whole, ending, numbered = defaultdict(list), defaultdict(list), defaultdict(list)
        for example in self.examples:
            parts = _parts(example.image)
            whole[parts].append(example)
            numbered[number_of(parts[-1])].append(example)
            for start in range(1, len(parts)):
                ending[parts[start:]].append(example)
        return whole, ending, numbered

    @cached_property
    def _wordings(self) -> set[str]:
        return {_words(example.question) for example in self.examples}


def _parts(image: str) -> tuple[str, ...]:
    return tuple(map(stem_of, name_parts(image)))


def _words(question: str) -> str:
    return answer_key(question, "text")
