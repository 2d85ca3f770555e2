"""Where a server saves what it was taught."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from vqa.errors import VQAError


class Destination:
    """Never overwrites what another program has written since this one started.

    Args:
        path: The file to write. Where that is not allowed, a number is added, as in best-taught-1.ckpt.
        numbered: Whether even the first name has a number.
    """

    def __init__(self, path: Path, numbered: bool) -> None:
        self._base = path
        self._numbered = numbered
        self._path = path
        self._own_version = None if numbered else _version(path)  # which may be replaced

    def write(self, save: Callable[[Path], None]) -> Path:
        """Calls `save` with this server's file, and returns that."""
        is_own = self._own_version is not None and self._own_version == _version(self._path)
        try:
            if is_own:
                save(self._path)
            else:
                self._write_new(save)
        except OSError as error:
            raise VQAError(f"Cannot write {self._path}: {error.strerror}.") from error
        self._own_version = _version(self._path)
        return self._path

    def _write_new(self, save: Callable[[Path], None]) -> None:
        self._claim_name()
        try:
            save(self._path)
        except BaseException:
            self._path.unlink()
            raise

    def _claim_name(self) -> None:
        with suppress(FileExistsError):  # a file in the folder's place: the next error says so better
            self._base.parent.mkdir(parents=True, exist_ok=True)
        for name in self._names():
            self._path = name
            with suppress(FileExistsError):
                name.touch(exist_ok=False)  # of two servers, only one can make it
                return

    def _names(self) -> Iterator[Path]:
        if not self._numbered:
            yield self._base
        for number in itertools.count(1):
            yield self._base.with_stem(f"{self._base.stem}-{number}")


def taught_name(model: Path) -> Path:
    """Beside a checkpoint or a saved folder. For a name on the hub, in the working directory."""
    model = model.expanduser().absolute()
    folder = model.parent if model.exists() else Path.cwd()
    return folder / f"{model.stem if model.is_file() else model.name}-taught.ckpt"


def _version(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns
