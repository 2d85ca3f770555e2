"""Writing files without loss: atomic replacement, and `earlier-N/` for what would be overwritten."""

import filecmp
import itertools
import logging
import os
import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs
from tqdm import tqdm

EARLIER = re.compile(r"earlier-(\d+)")

log = logging.getLogger(__name__)


@contextmanager
def replacing(path: Path, keep: bool = False) -> Iterator[Path]:
    """Gives a name beside `path` to write to, and renames it to `path` if the block succeeds.

    With `keep`, a different file that is already at `path` is set aside.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        if keep and path.exists() and path.stat().st_size and not filecmp.cmp(path, temporary, shallow=False):
            set_aside(path.parent, [path.name], f"The earlier {path.name}")
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def set_aside(folder: Path, names: Iterable[str], what: str) -> Path | None:
    """Moves these entries of `folder` to a new `earlier-N/` in it, and says so. None if none exists.

    This is the one rule for anything that took training or a person's time. `what` names it in the log.
    """
    entries = [folder / name for name in names if os.path.lexists(folder / name)]
    if not entries:
        return None
    earlier = new_earlier_folder(folder)
    for entry in entries:
        entry.rename(earlier / entry.name)
    log.warning("%s is now in %s", what, earlier)
    return earlier


def new_earlier_folder(folder: Path) -> Path:
    numbers = [int(match[1]) for path in folder.iterdir() if (match := EARLIER.fullmatch(path.name))]
    earlier = folder / f"earlier-{max(numbers, default=0) + 1}"
    earlier.mkdir()
    return earlier


def unused_name(path: Path) -> Path:
    """`path`, or the first of NAME-2.SUFFIX, NAME-3.SUFFIX and so on that does not exist."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(name for name in itertools.chain([path], numbered) if not os.path.lexists(name))


def cache_folder(given: str | os.PathLike[str] | None = None) -> Path:
    return Path(given or os.environ.get("VQA_CACHE_DIR") or platformdirs.user_cache_dir("vqa")).expanduser()


def in_units(size: float) -> str:
    """A number of bytes, as in 1.50GB."""
    return tqdm.format_sizeof(size, "B")
