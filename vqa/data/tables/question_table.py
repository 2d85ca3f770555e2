"""What the columns of a user's table mean: each row becomes an `Example`."""

import ast
import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from vqa.data.example import Example, QuestionId
from vqa.data.tables.records import JSON_AS_TEXT, Columns, read_table
from vqa.errors import VQAError
from vqa.metrics.answers import answer_key
from vqa.text import MAX_WORDS, tokenize

ROLES = ("image", "question", "answer", "split", "group", "question_id", "type", "choices")

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_LOOKALIKES = str.maketrans({"\u00a0": " ", "\u202f": " ", "\ufeff": None})
_INTEGER = re.compile(r"0|[1-9][0-9]{0,17}")
_QUOTED = r"""(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")"""
_PRINTED_LIST = re.compile(rf"\[\s*(?:{_QUOTED}[,\s]*)+\]")  # as Python and NumPy print one


class Entry(NamedTuple):
    example: Example
    row: int
    split: str | None
    group: str | None


@dataclass(frozen=True)
class TableFormat:
    renamed: Mapping[str, str]  # role -> header
    separator: str | None = None
    encoding: str = "utf-8"
    sheet: str | None = None

    def __post_init__(self) -> None:
        if unknown := [role for role in self.renamed if role not in ROLES]:
            raise VQAError(f"data.columns.{unknown[0]} is not known. The columns are {', '.join(ROLES)}.")

    def read(self, path: Path, *, strict: bool = True, divided: bool = False) -> list[Entry]:
        """If not `strict`, a renamed column may go by its usual name, or be absent if it is optional.

        Splits and groups are read only for a table that is to be `divided`.
        """
        rows = list(read_table(path, self._columns(strict), self.encoding, self.sheet))
        # A template's column that nobody filled in is no column.
        has_id, has_split, has_group = (
            any(_is_filled(cells.get(role)) for _, cells in rows)
            for role in ("question_id", "split", "group")
        )
        # pandas writes whole numbers as 7.0 once a column has had a gap.
        id_suffix = ".0" if all(str(cells.get("question_id")).endswith(".0") for _, cells in rows) else ""
        types: dict[str, str] = {}  # each type's first spelling
        entries = []
        for position, (row, cells) in enumerate(rows):
            try:
                kind = _text(cells.get("type"), "type")
                question_id = _question_id(cells, id_suffix) if has_id else position
                example = self._example(cells, question_id, types.setdefault(kind.casefold(), kind) or None)
                split = _split(cells) if has_split and divided else None
                group = _filled(cells, "group").casefold() if has_group and divided else None
                entries.append(Entry(example, row, split, group))
            except VQAError as error:
                raise VQAError(f"{path}, row {row}: {error}") from None
        if not entries:
            raise VQAError(f"{path} has no questions.")
        return entries

    def _columns(self, strict: bool) -> Columns:
        names = {role: [role, "answers"] if role == "answer" else [role] for role in ROLES}
        # With `image=question_id`, that column is no longer the question's id.
        taken = {name.casefold() for name in self.renamed.values()}
        names = {role: [name for name in usual if name not in taken] for role, usual in names.items()}
        for role, name in self.renamed.items():
            names[role] = [name] if strict else [name, *names[role]]
        names = {role: found or [role] for role, found in names.items() if found or role in ROLES[:2]}
        return Columns(names, required=["image", "question", *(self.renamed if strict else ())])

    def _example(self, cells: dict[str, Any], question_id: QuestionId, kind: str | None) -> Example:
        question = _filled(cells, "question")
        if len(question) > MAX_WORDS:
            tokenize(question)  # refuses a long question here, where its row is known
        answers = self._list(cells.get("answer"), "answer")
        choices = self._list(cells.get("choices"), "choices")
        if choices:
            _check_choices(choices, answers)
        return Example(
            question_id=question_id,
            image=_image_name(_filled(cells, "image")),
            question=question,
            answer=_consensus(answers),
            answers=answers if len(answers) > 1 else (),
            choices=choices,
            question_type=kind,
        )

    def _list(self, cell: Any, role: str) -> tuple[str, ...]:
        if not isinstance(cell, list):
            text = _text(cell, role)
            if not text:
                return ()
            cell = _parse_list(text, role) if text[0] == "[" else None
            if cell is None:
                if not self.separator:
                    return (text,)
                cell = text.split(self.separator)
        # VQA's own files hold each human answer in an object.
        items = (item.get("answer", item) if isinstance(item, dict) else item for item in cell)
        return tuple(text for item in items if (text := _text(item, role)))


def _text(cell: Any, role: str) -> str:
    if isinstance(cell, str):
        if not cell.isascii() and role != "image":  # what looks the same is the same, file names aside
            cell = unicodedata.normalize("NFC", cell).translate(_LOOKALIKES)
        return cell.replace("\0", "").strip()
    if isinstance(cell, bool):
        return "true" if cell else "false"
    if cell is None:
        return ""
    raise VQAError(f"{role!r} has a list or an object where text belongs: {str(cell)[:60]}.")


def _is_filled(cell: Any) -> bool:
    return cell is not None and bool(str(cell).strip())


def _filled(cells: dict[str, Any], role: str) -> str:
    if text := _text(cells.get(role), role):
        return text
    raise VQAError(f"{role!r} is empty. Fill it in, or remove the row.")


def _parse_list(text: str, role: str) -> list[Any] | None:
    """None for text that merely starts with a bracket, such as `[unclear]`."""
    try:
        return JSON_AS_TEXT.decode(text)
    except (ValueError, RecursionError):
        pass
    try:
        if _PRINTED_LIST.fullmatch(text):
            # One by one, as Python would join NumPy's ['a' 'b'] into 'ab'.
            return [ast.literal_eval(item) for item in re.findall(_QUOTED, text)]
        if text[1:].lstrip().startswith(("'", '"', "{", "“", "‘")):
            return list(ast.literal_eval(text))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise VQAError(
            f'{role!r} is not a well-formed list: {text[:60]}. Write it as ["red", "blue"].'
        ) from None
    return None


def _consensus(answers: tuple[str, ...]) -> str | None:
    """The most frequent answer, and of equals the first."""
    if len(answers) < 2:
        return answers[0] if answers else None
    keys = [answer_key(answer, "custom") for answer in answers]
    return answers[keys.index(Counter(keys).most_common(1)[0][0])]


def _check_choices(choices: tuple[str, ...], answers: tuple[str, ...]) -> None:
    if len(choices) == 1:
        raise VQAError(
            f"{choices[0][:60]!r} is only one choice. "
            'Write a list, ["red", "blue"], or name what parts them with data.separator.'
        )
    keys = {answer_key(choice, "custom") for choice in choices}
    if answers and not any(answer_key(answer, "custom") in keys for answer in answers):
        raise VQAError(
            f"the answer {answers[0][:60]!r} is not among the choices. "
            "Give the answer's text, not its letter or number, and list it as a choice too."
        )


def _image_name(cell: str) -> str:
    return cell if "://" in cell else posixpath.normpath(cell.replace("\\", "/"))


def _question_id(cells: dict[str, Any], suffix: str) -> QuestionId:
    text = _filled(cells, "question_id").removesuffix(suffix)
    return int(text) if _INTEGER.fullmatch(text) else text


def _split(cells: dict[str, Any]) -> str:
    text = _filled(cells, "split")
    if text.casefold() not in _SPLITS:
        raise VQAError(f"the split {text[:60]!r} is not train, val or test.")
    return _SPLITS[text.casefold()]
