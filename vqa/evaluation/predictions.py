"""A system's answers, and the files that hold them."""

import json
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from vqa.data.dataset import Task
from vqa.data.example import QuestionId
from vqa.data.tables import records
from vqa.data.tables.cells import is_filled
from vqa.data.tables.columns import Columns, Picker, fold_header
from vqa.data.tables.image_folder import has_picture_suffix
from vqa.errors import VQAError
from vqa.result import Assessment

log = logging.getLogger(__name__)

# What other systems call each field, best first. `id` and `index` could be anything, so they come last.
_FIELDS = {
    "question_id": ["question_id", "qa_id", "qid"],
    "image": ["image", "image_id", "image_name", "img_name", "img_id", "file_name", "image_path"],
    "other_id": ["id", "index"],
    "question": ["question", "prompt"],
    # Beside a `prediction`, `answer` is the truth.
    "answer": ["prediction", "pred", "predicted_answer", "pred_answer", "answer", "text", "direct_answer"],
    "reply": ["text", "response", "output", "model_answer", "model_output"],
    "open_ended": ["open_ended", "direct_answer"],
    **{name: [name] for name in ("candidates", "multiple_choice", "confidence")},
}
_TABLE_SUFFIXES = (".csv", ".tsv", *records.WORKBOOK_SUFFIXES, *records.PARQUET_SUFFIXES)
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
    assessment: Assessment | None = None  # from this project's models, never from a file
    shown_image: str | None = None  # the picture that the model got, if not the question's own
    trained_image: bool = False  # whether the model trained on the question's image
    # What another system's file says of the question. Without an id, the picture stands in for one.
    image: str | None = field(default=None, compare=False)
    question: str | None = field(default=None, compare=False)
    has_id: bool = True

    def in_task(self, task: Task) -> "Prediction":
        """With that task's form as its answer, if it was made for the other task."""
        form = getattr(self, task)
        if form in (None, self.answer) or self.answer not in (self.open_ended, self.multiple_choice):
            return self
        return replace(self, answer=form, confidence=None)


def read_predictions(path: str | Path) -> list[Prediction]:
    """Every record, repeats included, of a `predictions.jsonl`, an official results file or the like."""
    path = Path(path)
    picker = Picker(Columns(_FIELDS, required=["answer"]))
    is_table = path.suffix.lower() in _TABLE_SUFFIXES
    predictions = []
    for place, record in _table_records(path, picker.columns) if is_table else _text_records(path):
        if not isinstance(record, dict):
            raise VQAError(f"{path}, {place}, is not a record. {_FORMATS}")
        fields = picker.pick(tuple(record), list(record.values()))
        if (prediction := _prediction(fields, f"{path}, {place}")) is not None:
            predictions.append(prediction)
    if not predictions:
        raise VQAError(f"{path} holds no predictions. {_FORMATS}")
    answer, reply = picker.taken.get("answer"), picker.taken.get("reply")
    if answer and reply and fold_header(answer) == "answer":
        log.warning(
            "%s has %r and %r, and the first is scored. If it is the truth, call the other 'prediction'.",
            path,
            answer,
            reply,
        )
    return predictions


def _table_records(path: Path, columns: Columns) -> Iterator[tuple[str, Any]]:
    for record in records.read_records(path, columns):
        values = [value.strip() if isinstance(value, str) else value for value in record.values]
        if any(map(is_filled, values)) and tuple(record.values) != record.header:
            cells = {name: value for name, value in zip(record.header, values, strict=False) if value != ""}
            yield f"row {record.number}", dict.fromkeys(record.header) | cells


def _text_records(path: Path) -> Iterator[tuple[str, Any]]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise VQAError(f"Cannot read the predictions in {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise VQAError(f"{path} is not UTF-8 text. Unpack it, or save it as UTF-8.") from error
    # Not splitlines: a string may hold U+2028.
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if path.suffix.lower() == ".txt" and not text.lstrip().startswith(("[", "{")):
        return _pairs(path)
    if len(lines) > 1 and not text.lstrip().startswith("[") and lines[0][1].strip() != "{":
        return ((f"line {number}", _parse(line, path, first_line=number)) for number, line in lines)
    document = _parse(text, path, first_line=1) if lines else []
    return ((f"record {number}", record) for number, record in enumerate(_listed(document), 1))


def _pairs(path: Path) -> Iterator[tuple[str, Any]]:
    """Lines of `ID|ANSWER`, as ImageCLEF takes them, with or without a header."""
    by_position = Columns({"image": ["0"], "question": ["1"]}, required=["image", "question"])
    rows = (row for row in records.read_records(path, by_position) if any(map(is_filled, row.values)))
    for count, row in enumerate(rows):
        name, answer, *others = (cell.strip() for cell in [*row.values, ""])
        if any(others):
            raise VQAError(
                f"{path}, row {row.number}, has more than an id and an answer. Give it a header, as .csv."
            )
        if count or fold_header(answer) not in _FIELDS["answer"]:
            yield f"row {row.number}", {"question_id": name, "answer": answer or None}


def _listed(document: Any) -> list[Any]:
    """The records of a list, of an object around one, or of an object keyed by id or picture."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    if {"answer", "candidates"} & Columns(_FIELDS).locate(list(document)).keys():
        return [document]
    if lists := [value for value in document.values() if isinstance(value, list)]:
        return max(lists, key=len)
    return [
        {"image" if has_picture_suffix(key) else "question_id": key}
        | (value if isinstance(value, dict) else {"answer": value})
        for key, value in document.items()
    ]


def _parse(text: str, path: Path, first_line: int) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise VQAError(f"{path}, line {line}, is not JSON ({error.msg}). {_FORMATS}") from error


def _prediction(record: dict[str, Any], place: str) -> Prediction | None:
    """None where the record declines to answer."""
    source = next((name for name in ("question_id", "image", "other_id") if name in record), "")
    question_id = record.get(source)
    if re.fullmatch(r"[0-9]+\.0", str(question_id)):  # as data frames write ids
        question_id = int(str(question_id).removesuffix(".0"))
    if isinstance(question_id, bool) or not isinstance(question_id, int | str):
        raise VQAError(f"{place}, has no question_id or image that is a whole number or text. {_FORMATS}")
    if "answer" not in record and "candidates" not in record and "reply" in record:
        record["answer"] = record["reply"]
    match record:
        case {"answer": None} | {"candidates": []}:
            return None
        case {"answer": [answer] | answer} | {"candidates": [{"answer": answer}, *_]} if (
            type(answer) in _ANSWER_TYPES
        ):
            pass
        case _:
            raise VQAError(f"{place}, has no answer that is text or a number. {_FORMATS}")

    def optional(key: str, kind: type) -> Any:
        return record[key] if isinstance(record.get(key), kind) else None

    return Prediction(
        question_id,
        str(answer),
        open_ended=optional("open_ended", str),
        multiple_choice=optional("multiple_choice", str),
        confidence=optional("confidence", float),
        image=str(question_id) if source == "image" else optional("image", str),
        question=optional("question", str),
        has_id=source != "image",
    )
