"""One record into a row for each of its questions: lists of questions, and conversations."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from vqa.data.tables.cells import is_filled
from vqa.data.tables.columns import Cells, Columns, Picker
from vqa.errors import VQAError

_ASKING = ("human", "user")
_ANSWERING = ("gpt", "assistant", "model", "bot")
_PICTURE_MARK = re.compile(r"<\|?image(?:[ _]?\d+)?\|?>|(?:Picture \d+: ?)?<img>([^<]*)</img>")


class Unnester:
    def __init__(self, columns: Columns) -> None:
        self.outer = Picker(columns)
        # Within a list that `data.columns.question` names, the question goes by its usual name.
        names = {**columns.names, "question": [*columns.names["question"], "question"]}
        self.inner = Picker(Columns(names))

    @property
    def taken(self) -> dict[str, str]:
        return self.inner.taken | self.outer.taken

    def rows(self, header: tuple[str, ...], values: Sequence[Any], implied: Cells) -> list[Cells]:
        return list(self._expand(implied | self._cells(self.outer, header, values)))

    def _cells(self, picker: Picker, header: tuple[str, ...], values: Sequence[Any]) -> Cells:
        cells = picker.pick(header, values)
        if "question" in cells:
            return cells
        fields = dict(zip(header, values, strict=False))
        for name, value in fields.items():
            if self._holds_questions(value):
                picker.taken.setdefault("question", name)
                return cells | {"question": value}
        # A picture whose list of questions is empty gives no row.
        lists = [picker.taken["question"]] if "question" in picker.taken else list(fields)
        return cells | {"question": []} if any(fields.get(name) == [] for name in lists) else cells

    def _holds_questions(self, value: Any) -> bool:
        if isinstance(value, list):
            return bool(value) and (_is_conversation(value) or self._holds_questions(value[0]))
        return isinstance(value, dict) and "question" in self.inner.places(tuple(value))

    def _expand(self, cells: Cells) -> Iterator[Cells]:
        questions = cells.get("question")
        if not isinstance(questions, list | dict):
            yield cells
        elif _is_conversation(questions):
            given = {role: cell for role, cell in cells.items() if role != "answer" and is_filled(cell)}
            yield from _numbered([row | given | turn for row, turn in _exchanges(questions)], cells)
        elif isinstance(questions, dict) and self._holds_questions(questions):
            inner = self._cells(self.inner, tuple(questions), list(questions.values()))
            yield from self._expand(cells | {"question": None} | inner)
        elif isinstance(questions, dict) and not _is_grouping(questions, cells):
            yield cells  # refused where its text is asked for
        else:
            keys = list(questions) if isinstance(questions, dict) else range(len(questions))
            parallel = {role for role, cell in cells.items() if _is_parallel(role, cell, questions)}
            if len(keys) > 1 and "answer" not in parallel and is_filled(cells.get("answer")):
                raise VQAError(f"it has {len(keys)} questions, but not as many answers.")
            parts = ({r: cell[key] if r in parallel else cell for r, cell in cells.items()} for key in keys)
            yield from _numbered([row for part in parts for row in self._expand(part)], cells)


def _is_grouping(questions: dict[str, Any], cells: Cells) -> bool:
    """Whether an object's values are questions, and not the fields of one."""
    if all(isinstance(value, list | dict) for value in questions.values()):
        return True
    return any(_is_parallel(role, cells.get(role), questions) for role in ("answer", "image"))


def _is_parallel(role: str, cell: Any, questions: list[Any] | dict[str, Any]) -> bool:
    """Whether the cell has an item for each question."""
    if isinstance(questions, dict):
        return isinstance(cell, dict) and cell.keys() == questions.keys()
    if not isinstance(cell, list) or len(cell) != len(questions):
        return False
    return role != "choices" or any(isinstance(item, list | dict) for item in cell)


def _numbered(rows: list[Cells], record: Cells) -> list[Cells]:
    """Questions that share their record's id get `ID-0`, `ID-1` and so on."""
    shared = record.get("question_id")
    if len(rows) > 1 and is_filled(shared):
        for position, row in enumerate(rows):
            if row.get("question_id") == shared:
                row["question_id"] = f"{shared}-{position}"
    return rows


def _turns(item: Any) -> list[tuple[str, Any]]:
    """Who says what, in the layouts of ShareGPT, of OpenAI and of The Cauldron."""
    match item:
        case {"from": str(speaker), "value": said} | {"role": str(speaker), "content": said}:
            return [(speaker.casefold(), said)]
        case {"user": asked, "assistant": answered}:
            return [("user", asked), ("assistant", answered)]
    return []


def _is_conversation(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(_turns, value))


def _exchanges(conversation: Any) -> Iterator[tuple[Cells, Cells]]:
    """For each question: the picture that was last shown, if any, and the question with its answer."""
    shown: Cells = {}
    exchanges: list[tuple[Cells, Cells]] = []
    for speaker, said in (turn for item in conversation for turn in _turns(item)):
        text, pictures = _content(said)
        if pictures:
            shown = {"image": pictures}
        if speaker in _ASKING:
            if text or not pictures:
                exchanges.append((shown, {"question": text, "answer": None}))
        elif speaker in _ANSWERING:
            if exchanges and exchanges[-1][1]["answer"] is None:
                exchanges[-1][1]["answer"] = text
        elif speaker != "system":
            raise VQAError(f"the speaker {speaker[:40]!r} is none of {', '.join(_ASKING + _ANSWERING)}.")
    return iter(exchanges)


def _content(said: Any) -> tuple[str, list[Any]]:
    """A turn's text without the marks that stand for pictures, and the pictures that it names."""
    texts = []
    pictures = []
    for part in said if isinstance(said, list) else [said]:
        if not isinstance(part, dict):
            part = {"text": part}
        if part.get("text") is not None:
            texts.append(str(part["text"]))
        pictures += [part[key] for key in ("image", "image_url", "url", "path") if part.get(key)][:1]
    text = " ".join(texts)
    pictures += filter(None, _PICTURE_MARK.findall(text))
    return _PICTURE_MARK.sub("", text).strip(), pictures
