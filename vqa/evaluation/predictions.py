"""A system's answers, and the files that hold them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vqa.data.dataset import Task
from vqa.data.example import QuestionId
from vqa.errors import VQAError

_ANSWER_TYPES = (str, int, float)  # not bool: `true` could be `yes` or `True`
_DECODER = json.JSONDecoder(parse_constant=lambda _: None)  # NaN is how data frames write a gap
_FORMATS = 'Give a JSON list, or JSON Lines, of records such as {"question_id": 7, "answer": "yes"}.'


@dataclass(frozen=True, slots=True)
class Prediction:
    question_id: QuestionId
    answer: str | None  # in the data set's own task; None if no answer was given, which scores 0
    open_ended: str | None = None  # both forms are given where the question has choices
    multiple_choice: str | None = None
    confidence: float | None = None

    def in_task(self, task: Task) -> "Prediction":
        """With that task's form as its answer, if it was made for the other task."""
        form = getattr(self, task)
        if form in (None, self.answer) or self.answer not in (self.open_ended, self.multiple_choice):
            return self
        return replace(self, answer=form, confidence=None)


def read_predictions(path: str | Path) -> list[Prediction]:
    """Every record, repeats included, of a `predictions.jsonl` or a VQA or Visual7W results file."""
    path = Path(path)
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise VQAError(f"Cannot read the predictions in {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise VQAError(f"{path} is not UTF-8 text. Unpack it, or save it as UTF-8.") from error
    found = (_prediction(record, f"{path}, {place}") for place, record in _records(text, path))
    predictions = [prediction for prediction in found if prediction is not None]
    if not predictions:
        raise VQAError(f"{path} holds no predictions. {_FORMATS}")
    return predictions


def _records(text: str, path: Path) -> Iterator[tuple[str, Any]]:
    if text.lstrip().startswith("["):
        for number, record in enumerate(_parse(text, path, first_line=1), 1):
            yield f"record {number}", record
    else:
        for number, line in enumerate(text.split("\n"), 1):  # not splitlines: a string may hold U+2028
            if line.strip():
                yield f"line {number}", _parse(line, path, first_line=number)


def _parse(text: str, path: Path, first_line: int) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise VQAError(f"{path}, line {line}, is not JSON ({error.msg}). {_FORMATS}") from error


def _prediction(record: Any, place: str) -> Prediction | None:
    """None where the record declines to answer."""
    if not isinstance(record, dict):
        raise VQAError(f"{place}, is not a record. {_FORMATS}")
    question_id = record.get("question_id", record.get("qa_id"))
    if isinstance(question_id, float) and question_id.is_integer():  # as data frames write ids
        question_id = int(question_id)
    if isinstance(question_id, bool) or not isinstance(question_id, int | str):
        raise VQAError(f"{place}, has no question_id that is a whole number or text. {_FORMATS}")
    match record:
        case {"answer": None} | {"candidates": []}:
            return None
        case {"answer": answer} | {"candidates": [{"answer": answer}, *_]} if type(answer) in _ANSWER_TYPES:
            pass
        case _:
            raise VQAError(f"{place}, has no answer that is text or a number. {_FORMATS}")

    def optional(key: str, kind: type) -> Any:
        return record[key] if isinstance(record.get(key), kind) else None

    forms = optional("open_ended", str), optional("multiple_choice", str)
    return Prediction(question_id, str(answer), *forms, optional("confidence", float))
