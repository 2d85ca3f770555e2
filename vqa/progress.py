"""The progress of a long stage: a bar on a terminal, and lines in a file, a pipe or a notebook."""

import sys
import threading
import weakref
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

from filelock import BaseFileLock, Timeout
from tqdm import tqdm

FIRST_LINE_SECONDS = 10.0  # a shorter stage writes nothing
LINE_SECONDS = 45.0
_BAR_DELAY_SECONDS = 2


def progress(
    items: Iterable[Any] | None,
    description: str,
    unit: str,
    total: int | None = None,
    quiet: bool = False,
    **options: Any,
) -> tqdm:
    """A tqdm on stderr: iterate over it, or pass no items and call `update` inside `with`.

    `unit` is a plural, such as "images". `options` are tqdm's, such as `initial` and `unit_scale`.
    """
    options |= {"desc": description, "unit": f" {unit}", "total": total, "leave": False, "smoothing": 0}
    if quiet or sys.stderr.isatty():
        return tqdm(items, delay=_BAR_DELAY_SECONDS, disable=quiet, **options)
    return _Lines(items, **options)


def say(line: str) -> None:
    """Writes a line to stderr without breaking a bar."""
    tqdm.write(line, sys.stderr)


def waiting_for(lock: BaseFileLock, work: str) -> AbstractContextManager[Any]:
    """Takes the lock, for a `with` to release. While another job has it, lines name that job's `work`."""
    seconds = FIRST_LINE_SECONDS
    while True:
        try:
            return lock.acquire(timeout=seconds)
        except Timeout:
            say(f"Waiting for another job's {work}.")
            seconds = LINE_SECONDS


def in_time_units(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


class _Lines(tqdm):
    """Writes from a thread, so that lines keep coming while one slow item is in progress."""

    def __init__(self, items: Iterable[Any] | None, **options: Any) -> None:
        self._closed = threading.Event()
        super().__init__(items, miniters=1, mininterval=0, position=0, **options)
        threading.Thread(target=_write_lines, args=(weakref.ref(self), self._closed), daemon=True).start()

    def __str__(self) -> str:
        elapsed = self.format_dict["elapsed"]
        count = tqdm.format_sizeof if self.unit_scale else "{:,.0f}".format
        line = f"{self.desc}: {count(self.n)}" + (f" of {count(self.total)}" if self.total else "")
        line += f"{self.unit} in {in_time_units(elapsed)}"
        if self.n > self.initial and elapsed:
            rate = (self.n - self.initial) / elapsed
            line += f", {count(rate) if rate >= 10 else f'{rate:.2g}'} a second"
            if self.total:
                line += f", {in_time_units(max(0, self.total - self.n) / rate)} left"
        return line

    def display(self, *_: Any, **__: Any) -> bool:
        return False

    def clear(self, *_: Any, **__: Any) -> None:
        """There is no bar to erase."""

    def close(self) -> None:
        self._closed.set()
        super().close()


def _write_lines(reference: "weakref.ref[_Lines]", closed: threading.Event) -> None:
    """Holds the counter weakly, so that one which is dropped unfinished still closes."""
    seconds = FIRST_LINE_SECONDS
    while not closed.wait(seconds):
        print(reference(), file=sys.stderr, flush=True)
        seconds = LINE_SECONDS
