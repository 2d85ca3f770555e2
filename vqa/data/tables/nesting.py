"""One record into a row for each of its questions: lists of questions, and conversations."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from vqa.data.tables.cells import is_filled, parse_list
from vqa.data.tables.choices import OPTION_LIST
from vqa.data.tables.columns import Cells, Columns, Picker, fold_header
from vqa.errors import VQAError

_PRINTED_LIST = re.compile(r"""\s*\[\s*['"{\[]""")
_ASKING = ("human", "user")
_ANSWERING = ("gpt", "assistant", "model", "bot")
_IMAGE_MARK = re.compile(r"<\|?image(?:[ _]?\d+)?\|?>|(?:Picture \d+: ?)?<img>([^<]*)</img>")


class Unnester:
    def __init__(self, columns: Columns) -> None:
        self.outer = Picker(columns)
        # Within a list that `data.columns.question` names, the question goes by its usual name.
        names = {**columns.names, "question": [*columns.names["question"], "question"]}
        self.inner = Picker(Columns(names))
        self._implicit: dict[str, str] = {}  # the roles that no column has

    @property
    def taken(self) -> dict[str, str]:
        return self._implicit | self.inner.taken | self.outer.taken

    def rows(self, header: tuple[str, ...], values: Sequence[Any], implied: Cells) -> list[Cells]:
        self._implicit.update(dict.fromkeys(implied, "key"))
        return list(self.expand(implied | self._cells(self.outer, header, values)))

    def _cells(self, picker: Picker, header: tuple[str, ...], values: Sequence[Any]) -> Cells:
        cells = picker.pick(header, values)
        if "question" in cells:
            return cells
        fields = dict(zip(header, values, strict=False))
        for name, value in fields.items():
            if self._holds_questions(value):
                picker.taken.setdefault("question", name)
                return cells | {"question": value}
        # An image whose list of questions is empty gives no row.
        lists = [picker.taken["question"]] if "question" in picker.taken else list(fields)
        is_empty = any(isinstance(cell := fields.get(name), list) and not cell for name in lists)
        return cells | {"question": []} if is_empty else cells

    def _holds_questions(self, value: Any) -> bool:
        if turns_of(value):
            return True
        if isinstance(value, list):
            return bool(value) and self._holds_questions(value[0])
        return isinstance(value, dict) and "question" in self.inner.places(tuple(value))

    def expand(self, cells: Cells) -> Iterator[Cells]:
        questions = _unprinted(cells.get("question"))
        if questions is not cells.get("question"):
            cells = {role: _unprinted(cell) for role, cell in cells.items()}
        if not isinstance(questions, list | dict):
            yield cells
        elif turns_of(questions):
            rows = exchanges(cells)
            for role in ("image", "answer"):
                if role not in self._implicit and any(row[role] for row in rows):
                    self._implicit[role] = self.taken["question"]
            yield from _numbered(rows, cells)
        elif isinstance(questions, dict) and self._holds_questions(questions):
            inner = self._cells(self.inner, tuple(questions), list(questions.values()))
            yield from self.expand(cells | {"question": None} | inner)
        elif isinstance(questions, dict) and not _is_grouping(questions, cells):
            yield cells  # refused where its text is asked for
        else:
            keys = list(questions) if isinstance(questions, dict) else range(len(questions))
            parallel = {role for role, cell in cells.items() if _is_parallel(role, cell, questions)}
            if len(keys) > 1 and "answer" not in parallel and is_filled(cells.get("answer")):
                raise VQAError(f"it has {len(keys)} questions, but not as many answers.")
            parts = ({r: cell[key] if r in parallel else cell for r, cell in cells.items()} for key in keys)
            yield from _numbered([row for part in parts for row in self.expand(part)], cells)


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
    return role not in ("choices", OPTION_LIST) or any(isinstance(item, list | dict) for item in cell)


def _numbered(rows: list[Cells], record: Cells) -> list[Cells]:
    """Questions that share their record's id get `ID-0`, `ID-1` and so on."""
    shared = record.get("question_id")
    if len(rows) > 1 and is_filled(shared):
        for position, row in enumerate(rows):
            if row.get("question_id") == shared:
                row["question_id"] = f"{shared}-{position}"
    return rows


def _unprinted(cell: Any) -> Any:
    """A list of texts or objects that a program has printed into a text cell; any other cell as it is."""
    if isinstance(cell, str) and _PRINTED_LIST.match(cell):
        with suppress(VQAError):
            return parse_list(cell.strip(), "question") or cell
    return cell


def turns_of(cell: Any) -> list[tuple[str, Any]]:
    """Who says what; empty if the cell is no conversation."""
    if isinstance(cell, dict) and cell and all(isinstance(field, list) for field in cell.values()):
        # Hugging Face stores a `Sequence` of objects as an object of lists.
        cell = [dict(zip(cell, fields, strict=True)) for fields in zip(*cell.values(), strict=False)]
    if not isinstance(cell, list) or not all(map(_turns, cell)):
        return []
    return [turn for item in cell for turn in _turns(item)]


def _turns(item: Any) -> list[tuple[str, Any]]:
    """In the layouts of ShareGPT, of OpenAI and of The Cauldron."""
    match item:
        case {"user": asked, "assistant": answered}:
            return [("user", asked), ("assistant", answered)]
        case {"from": str(speaker)} | {"role": str(speaker)} | {"speaker": str(speaker)}:
            said = [item[key] for key in ("value", "content", "text") if key in item]
            return [(fold_header(speaker), text) for text in said[:1]]
    return []


def exchanges(cells: Cells) -> list[Cells]:
    """A row for each question of a record's conversation. They all share the record's image."""
    rows: list[Cells] = []
    shown = None
    # A `prompt` may end with the question, and leave the answer to a `completion`.
    replies = turns_of(cells.get("answer")) if cells.get("answer") != cells["question"] else []
    for speaker, said in turns_of(cells["question"]) + replies:
        text, images = _content(said)
        shown = images or shown
        if speaker in _ASKING:
            if text or not images:
                rows.append(cells | {"image": cells.get("image") or shown, "question": text, "answer": None})
        elif speaker in _ANSWERING:
            if rows and rows[-1]["answer"] is None:
                rows[-1]["answer"] = text
        elif speaker != "system":
            raise VQAError(f"the speaker {speaker[:40]!r} is none of {', '.join(_ASKING + _ANSWERING)}.")
    if rows and rows[-1]["answer"] is None and not turns_of(cells.get("answer")):
        rows[-1]["answer"] = cells.get("answer")
    return rows


def _content(said: Any) -> tuple[str, list[Any]]:
    """A turn's text without the marks that stand for images, and the images that it names."""
    texts = []
    images = []
    for part in said if isinstance(said, list) else [said]:
        if not isinstance(part, dict):
            part = {"text": part}
        if part.get("text") is not None:
            texts.append(str(part["text"]))
        images += [part[key] for key in ("image", "image_url", "url", "path") if part.get(key)][:1]
    text = " ".join(texts)
    images += filter(None, _IMAGE_MARK.findall(text))
    return _IMAGE_MARK.sub("", text).strip(), images
