"""Unpacking beside what the user already has."""

import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import IO

from vqa.data.download.source import Source, is_present
from vqa.progress import progress


class BadArchive(Exception):
    """Its text says what is wrong with the archive."""


def unpack(source: Source, file: Path) -> None:
    """Add to `source.folder` what it lacks of the file. A damaged or unsafe archive adds nothing."""
    staged = source.scratch / "unpacked"
    shutil.rmtree(staged, ignore_errors=True)  # what a killed job left
    staged.mkdir(parents=True)
    try:
        _stage(source, file, staged)
        _move_in(staged, source.folder)
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError) as error:
        raise BadArchive("the archive is damaged or incomplete") from error
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def _stage(source: Source, file: Path, staged: Path) -> None:
    # Not `extractall`: before Python 3.12, tarfile's writes wherever an entry points.
    for name, stream in progress(_entries(file), f"Unpacking {source.name}", "files"):
        entry = PureWindowsPath(name)  # knows both separators, and drives
        if stream is None or entry.anchor or ".." in entry.parts or ":" in name:
            raise BadArchive(f"its entry {name!r} is a link or points outside {source.folder}")
        existing = source.folder.joinpath(*entry.parts)
        target = staged.joinpath(*entry.parts)
        with stream:
            if not existing.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as copy:
                    shutil.copyfileobj(stream, copy)
            elif source.pictures and _is_cut_short(existing, whole := stream.read()):
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(whole)


def _is_cut_short(picture: Path, whole: bytes) -> bool:
    """As the last one is after an interrupted `unzip`."""
    return picture.stat().st_size < len(whole) and whole.startswith(picture.read_bytes())


def _entries(file: Path) -> Iterator[tuple[str, IO[bytes] | None]]:
    """Each file's name and content; None for links and devices."""
    if file.suffix == ".zip":
        with zipfile.ZipFile(file) as zipped:
            yield from ((m.filename, zipped.open(m)) for m in zipped.infolist() if not m.is_dir())
    elif file.suffix == ".tar":
        with tarfile.open(file) as tar:
            yield from ((m.name, tar.extractfile(m) if m.isfile() else None) for m in tar if not m.isdir())
    else:
        yield file.name, file.open("rb")


def _move_in(staged: Path, folder: Path) -> None:
    for entry in staged.iterdir():
        target = folder / entry.name
        if entry.is_dir() and target.is_dir():
            if is_present(target) or target.is_symlink():
                _move_in(entry, target)
                continue
            target.rmdir()
        shutil.move(entry, target)  # a rename, unless a link leads to another disk
