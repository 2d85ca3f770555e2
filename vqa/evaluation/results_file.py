"""Finds a system's answers among the fields of its results file, and pairs them with a split's questions."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from vqa.data.dataset import Dataset
from vqa.data.example import Example
from vqa.data.tables.cells import ErrorCell, is_filled, text_of
from vqa.data.tables.columns import Columns, Picker, fold_header
from vqa.errors import VQAError
from vqa.evaluation.matching import Matching, Questions, match, with_ids_by_image
from vqa.evaluation.pointing import with_choices
from vqa.evaluation.predictions import Prediction
from vqa.evaluation.results_layouts import KEYS, PREDICTIONS, REPLY, TRUTH, Fields, read_results
from vqa.metrics.answers import answer_key

log = logging.getLogger(__name__)

_ROLES = KEYS | {"question": ["question", "prompt"], "confidence": ["confidence"]}
_FORMS = {"open_ended": ["open_ended", "direct_answer"], "multiple_choice": ["multiple_choice"]}
_NO_ANSWER = re.compile(
    r"|unnamed:0|answerid|model(id|name)?|.*(type|category|split|score|time|latency|note|choices|options)"
)
# The share of right answers from which the field `answer` may be a copy of the truth, and from which it is.
_SUSPECT, _COPY = 0.75, 0.99


class ResultsFile:
    def __init__(self, path: Path, dataset: Dataset, examples: Sequence[Example]) -> None:
        self.path = path
        self.dataset = dataset
        self.questions = Questions(examples)
        self.records = read_results(path, self.questions.is_known)
        self.fields = list(dict.fromkeys(name for _, record in self.records for name in record))
        roles = {fold_header(name) for names in _ROLES.values() for name in names}
        self.unexplained = [  # the fields that may hold the system's answers
            name
            for name in self.fields
            if not ((folded := fold_header(name)) in roles or TRUTH.fullmatch(folded))
            and not _NO_ANSWER.fullmatch(folded)
        ]
        truths = {answer_key(str(example.answer), "phrase") for example in examples}
        self._booleans = ("false", "true") if truths & {"true", "false"} else ("no", "yes")

    def read(self, column: str | None) -> tuple[Matching, str]:
        """The answers, and the field that held them."""
        if not any(is_filled(value) for _, record in self.records for value in record.values()):
            raise VQAError(f'{self.path} holds no records such as {{"question_id": 7, "answer": "yes"}}.')
        if column is None:
            return self._read_plain_field()
        if not self._has(column):
            raise self._refusal(f"has no field {column!r}", self.fields)
        return self._matched(column, {})

    def _read_plain_field(self) -> tuple[Matching, str]:
        """A field named as a prediction; else `answer`, unless it is the truth; else the only reply."""
        if name := next(filter(self._has, PREDICTIONS), None):
            return self._matched(name, _FORMS)
        others = [name for name in self.unexplained if fold_header(name) != "answer"]
        replies = [name for name in others if REPLY.fullmatch(fold_header(name))]
        if not self._has("answer"):
            replies = replies or ["candidates.0.answer"] * self._has("candidates")  # Visual7W's
            if len(replies or others) != 1:
                raise self._refusal("has no field that is plainly the answer", replies or self.fields)
            return self._matched((replies or others)[0], _FORMS)
        # This project's own files have the truth under that name.
        agreement = self._agreement() if others and "truth" not in self.fields else 0
        if agreement >= _COPY and len(replies) == 1:
            return self._matched(replies[0], _FORMS)
        if agreement >= (_SUSPECT if replies else _COPY):
            raise self._refusal("has a field 'answer' that looks like the truth", ["answer", *others])
        return self._matched("answer", _FORMS)

    def _has(self, name: str) -> bool:
        return not Columns({"field": [name]}, required=["field"]).missing(self.fields)

    def _refusal(self, fault: str, fields: Sequence[str]) -> VQAError:
        listed = ", ".join(repr(name[:40]) for name in fields[:20])
        return VQAError(f"{self.path} {fault}. Name the system's with prediction_column=NAME: {listed}.")

    def _agreement(self) -> float:
        """The share of the field `answer` that is right. A list of accepted answers is all right."""
        name = next(name for name in self.fields if fold_header(name) == "answer")
        cells = (record.get(name) for _, record in self.records)
        if any(isinstance(cell, list) and len(cell) > 1 for cell in cells):
            return 1
        right = []
        for prediction in self._matched("answer", {})[0].predictions:
            example = self.questions.by_id[str(prediction.question_id)]
            truths = [t for t in (example.answer, example.choice, *example.answers) if t]
            keys = {answer_key(truth, "normalised") for truth in truths}
            given = str(prediction.answer)
            is_list = given.startswith(("['", '["'))  # as a table's cell holds one
            right.append(is_list or answer_key(given, "normalised") in keys)
        return sum(right) / len(right) if right else 1

    def _matched(self, column: str, forms: dict[str, list[str]]) -> tuple[Matching, str]:
        picker = Picker(Columns(_ROLES | forms | {"answer": [column]}))
        predictions = []
        for place, record in self._with_ids(column):
            try:
                cells = picker.pick(tuple(record), list(record.values()))
                if prediction := self._prediction(cells, column):
                    predictions.append(prediction)
            except VQAError as error:
                raise VQAError(f"{self.path}, {place}: {error}") from None
        in_task = [prediction.in_task(self.dataset.task) for prediction in predictions]
        field = picker.taken.get("answer" if in_task == predictions else self.dataset.task, column)
        predictions = with_ids_by_image(self.questions, in_task)
        if self.dataset.ordered_choices:
            predictions = with_choices(self.questions.examples, predictions)
        return match(self.questions.examples, predictions), field

    def _with_ids(self, column: str) -> list[tuple[str, Fields]]:
        """Bare answers are in the split's order, where an empty line may stand for a missing one."""
        filled = [(place, record) for place, record in self.records if any(map(is_filled, record.values()))]
        if Columns(KEYS).locate(self.fields):
            return filled
        if unknown := [n for n in self.unexplained if fold_header(n) not in ("answer", fold_header(column))]:
            raise VQAError(f"{self.path} has no question_id or image. If {unknown[0]!r} is one, rename it.")
        ids = list(self.questions.by_id)
        bare = filled if len(filled) == len(ids) else self.records[: len(ids)]
        if len(bare) < len(ids) or filled[-1] not in bare:
            raise VQAError(
                f"{self.path} has {len(filled):,} answers without ids of the split, which has {len(ids):,} "
                "questions. Give each answer its question_id, and check data= and split=."
            )
        log.info("%s has no ids, so its answers were taken in the split's order.", self.path)
        return [(place, record | {"question_id": n}) for (place, record), n in zip(bare, ids, strict=True)]

    def _prediction(self, cells: Fields, column: str) -> Prediction | None:
        """None where the record has no answer."""
        match cells.get("answer"):
            case [bool(answer)] | bool(answer):
                text = self._booleans[answer]
            case dict() | [dict()] | [_, _, *_] as parts:
                raise VQAError(
                    f"{column!r} is {str(parts)[:60]}, and not one answer. "
                    f"Name a part of it with prediction_column={column}.FIELD, or {column}.0 for the first."
                )
            case cell:
                text = text_of(None if isinstance(cell, ErrorCell) else cell, column)
        if not text:
            return None
        texts = {role: text_of(v, role) for role, v in cells.items() if isinstance(v, str | int | float)}
        if (source := next((role for role in KEYS if texts.get(role)), None)) is None:
            raise VQAError("it has no question_id or image.")
        number = re.fullmatch(r"(0|[1-9][0-9]{0,17})(\.0)?", texts[source])  # data frames write 7 as 7.0
        confidence = None
        with suppress(KeyError, ValueError):
            confidence = float(texts["confidence"])
        return Prediction(
            int(number[1]) if number else texts[source],
            text,
            open_ended=texts.get("open_ended") or None,
            multiple_choice=texts.get("multiple_choice") or None,
            confidence=confidence,
            image=texts.get("image") or None,
            question=texts.get("question") or None,
            has_id=source != "image",
        )
