"""A chat about pictures into questions and answers."""

import re
from typing import Any

from vqa.data.tables.columns import Cells, fold_header
from vqa.errors import VQAError

_ASKING = ("human", "user")
_ANSWERING = ("gpt", "assistant", "model", "bot")
_PICTURE_MARK = re.compile(r"<\|?image(?:[ _]?\d+)?\|?>|(?:Picture \d+: ?)?<img>([^<]*)</img>")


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
            return [(fold_header(speaker), item[key]) for key in ("value", "content", "text") if key in item][
                :1
            ]
    return []


def exchanges(cells: Cells) -> list[Cells]:
    """A row for each question of a record's conversation. The record's picture is that of them all."""
    rows: list[Cells] = []
    shown = None
    # A `prompt` may end with the question, and leave the answer to a `completion`.
    replies = turns_of(cells.get("answer")) if cells.get("answer") != cells["question"] else []
    for speaker, said in turns_of(cells["question"]) + replies:
        text, pictures = _content(said)
        shown = pictures or shown
        if speaker in _ASKING:
            if text or not pictures:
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
