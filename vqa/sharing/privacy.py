"""The rule for what leaves the machine: no question, image, file name or path of a user's own data."""

from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from vqa.data.opening import open_dataset
from vqa.errors import VQAError

WITHHELD = "(withheld)"

# The data settings whose text says how a table is read. Any other text may name a file or quote a cell.
_READING_KEYS = {"_target_", "name", "task", "train_on", "metric", "answer_kind", "separator", "encoding"}
_READING_KEYS |= {"columns"}
_CELL_KEYS = ("where", "splits", "sheet")  # here a number too may quote the table


def is_public(data: Mapping[str, Any] | None) -> bool:
    """Whether these settings name one of the built-in benchmarks."""
    try:
        return bool(data) and open_dataset(data or {}, Path(), trust=False).is_public
    except VQAError:  # the class is the user's own
        return False


def withhold_data(
    data: Mapping[str, Any], stand_in: Callable[[Any], str] = lambda _: WITHHELD
) -> dict[str, Any]:
    """A data set's settings, with `stand_in` of each value that may name a file or quote a cell."""

    def withheld(value: Any, quotes_cells: bool) -> Any:
        if isinstance(value, Mapping):
            return {key: withheld(item, quotes_cells) for key, item in value.items()}
        is_plain = value is None or (isinstance(value, int | float) and not quotes_cells)
        return value if is_plain else stand_in(value)

    return {
        key: value if key in _READING_KEYS else withheld(value, quotes_cells=key in _CELL_KEYS)
        for key, value in data.items()
    }


def is_path(value: Any) -> bool:
    """Whether this is an absolute path of any system."""
    if not isinstance(value, str) or not value.strip("/"):
        return False
    return (
        PurePosixPath(value).is_absolute() or PureWindowsPath(value).is_absolute() or value.startswith("~/")
    )
