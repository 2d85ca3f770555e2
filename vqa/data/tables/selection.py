"""Which rows are kept (`data.where`), and in which split (`data.splits`)."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from vqa.data.tables.cells import flattened, listing, text_of
from vqa.data.tables.columns import Cells
from vqa.errors import VQAError

SPLITS = ("train", "val", "test")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}

_WHOLE_NUMBER = re.compile(r"0*([0-9]+)(?:\.0+)?")
_ESCAPE = re.compile(r"_x([0-9a-f]{2,5})_")  # how the command line passes what a Hydra key cannot hold
_REMEMBERED = 12  # values of a column, for a message


class Filter:
    """Keeps the rows that have, in every named column, one of its values."""

    def __init__(self, where: Mapping[str, Any]) -> None:
        self.wanted = {column: _values(value) for column, value in _conditions(where) if value is not None}
        self._met: dict[str, dict[str, None]] = defaultdict(dict)

    @property
    def roles(self) -> dict[str, list[str]]:
        return {f"where:{column}": [column] for column in self.wanted}

    def keeps(self, cells: Cells, columns: Iterable[str]) -> bool:
        """Of the conditions, only those on `columns` apply."""
        keeps = True
        for column in columns:
            texts = [text_of(item, column) for item in flattened(cells.get(f"where:{column}"))]
            if len(self._met[column]) <= _REMEMBERED:
                self._met[column].update(dict.fromkeys(texts))
            keeps = keeps and any(_comparable(text) in self.wanted[column] for text in texts)
        return keeps

    def values_met(self) -> str:
        return "; ".join(f"{column!r} holds {listing(values)}" for column, values in self._met.items())


class SplitNames:
    """What each value of a split column, or each part of a file's name, stands for."""

    def __init__(self, splits: Mapping[str, Any]) -> None:
        if unknown := [name for name in splits if name not in SPLITS]:
            raise VQAError(f"data.splits.{unknown[0]} is not known. The splits are train, val and test.")
        self.given: dict[str, str] = {}
        for split, values in splits.items():
            for value in _values(values) if values is not None else ():
                if self.given.setdefault(value, split) != split:
                    raise VQAError(f"data.splits puts {value!r} in both {self.given[value]} and {split}.")

    def of(self, value: str) -> str | None:
        """None for a value that is left out."""
        value = _comparable(value)
        if value in self.given:
            return self.given[value]
        split = SPLIT_NAMES.get(value, "train")
        return None if split in self.given.values() else split

    def is_known(self, value: str) -> bool:
        return bool(self.given) or value.casefold() in SPLIT_NAMES

    def check(self, values: Iterable[str]) -> None:
        """A misspelt value would put the test questions in training."""
        values = dict.fromkeys(values)
        present = set(map(_comparable, values))
        for value, split in self.given.items():
            if value not in present:
                raise VQAError(f"data.splits.{split} names {value!r}, but the values are {listing(values)}.")


def _conditions(where: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in where.items():
        column = prefix + _ESCAPE.sub(lambda match: chr(int(match[1], 16)), str(key))
        if isinstance(value, Mapping):  # `data.where.meta.language` is a nested key, and a nested field
            yield from _conditions(value, f"{column}.")
        else:
            yield column, value


def _values(setting: Any) -> list[str]:
    values = setting if isinstance(setting, Sequence) and not isinstance(setting, str) else [setting]
    return [_comparable(text_of(value, "value")) for value in values]


def _comparable(text: str) -> str:
    """Hydra and YAML read 007 as 7, and pandas writes 7 as 7.0."""
    number = _WHOLE_NUMBER.fullmatch(text) if len(text) < 40 else None
    return number[1] if number else text.casefold()
