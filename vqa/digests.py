"""Digests of files, and the notes that remember them between runs."""

import contextlib
import hashlib
import json
import os
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from vqa.files import replacing
from vqa.progress import progress

DIGEST_LENGTH = 32  # hexadecimal digits of SHA-256
CLOCK_TICK_NS = 2 * 10**9  # the coarsest file systems cannot tell two writes apart within this time
_FILES_PER_TASK = 64


def digest_bytes(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()[:DIGEST_LENGTH]


def digest_value(value: Any) -> str:
    return digest_bytes(json.dumps(value, sort_keys=True).encode())


def digest_file(path: Path) -> str:
    return sha256_of_file(path)[:DIGEST_LENGTH]


def sha256_of_file(path: str | Path) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_note(path: Path) -> dict[str, Any]:
    """A note only saves work, so one that is absent or damaged is an empty one."""
    try:
        note = json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return {}
    return note if isinstance(note, dict) else {}


def write_note(path: Path, note: dict[str, Any]) -> None:
    """Fails silently: a read-only cache still serves what it holds."""
    with contextlib.suppress(OSError), replacing(path) as temporary:
        temporary.write_text(json.dumps(note), encoding="utf-8")


def digest_files(paths: Sequence[Path], cache_dir: Path) -> list[str | OSError]:
    """Each file's digest, or why it has none."""
    return read_or_recall(paths, cache_dir, _read_digests)


def read_or_recall(
    paths: Sequence[Path],
    cache_dir: Path,
    read: Callable[[list[str]], Iterable[str | OSError]],
    topic: str = "",
) -> list[str | OSError]:
    """What `read` finds in each file. A file is read again only if its size or times have changed.

    `topic` keeps the notes of one kind of `read` apart from another's.
    """
    names = [os.fspath(path) for path in paths]
    folder = Path(os.path.commonprefix(names) + "_").absolute().parent  # noqa: RUF071 - commonpath is slow
    note_path = cache_dir / "features" / "digests" / f"{digest_value(str(folder) + topic)}.json"
    note = read_note(note_path)
    settled = time.time_ns() - CLOCK_TICK_NS

    findings: dict[str, str | OSError] = {}
    unread: dict[str, str | None] = {}  # each file's stamp, if that can be trusted
    for name in names:
        try:
            status = os.stat(name)  # noqa: PTH116 - twice as fast as Path.stat
        except OSError as error:
            findings[name] = error
            continue
        stamp = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:"
        known = note.get(name, "")
        if known.startswith(stamp):
            findings[name] = known[len(stamp) :]
        else:
            unread[name] = stamp if status.st_ctime_ns < settled else None

    if unread:
        for (name, trusted), found in zip(unread.items(), read(list(unread)), strict=True):
            findings[name] = found
            if trusted and isinstance(found, str):
                note[name] = trusted + found
    if any(unread.values()):
        write_note(note_path, note)
    return [findings[name] for name in names]


def _read_digests(names: list[str]) -> list[str | OSError]:
    def attempt(name: str) -> str | OSError:
        try:
            return digest_file(Path(name))
        except OSError as error:
            return error

    tasks = [names[start : start + _FILES_PER_TASK] for start in range(0, len(names), _FILES_PER_TASK)]
    digests: list[str | OSError] = []
    with ThreadPoolExecutor(4) as pool, progress(None, "Checking files", "files", len(names)) as checked:
        for done in pool.map(lambda task: [attempt(name) for name in task], tasks):
            digests += done
            checked.update(len(done))
    return digests
