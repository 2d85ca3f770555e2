"""Fetches and unpacks official files. A file or folder gets its final name only when it is whole."""

import logging
import shutil
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import IO

from filelock import FileLock
from tqdm import tqdm

from vqa.errors import VQAError

_TIMEOUT = 30  # seconds of silence from a host
_AS_STORED = {"Accept-Encoding": "identity"}  # so that the stated size is the file's


@dataclass(frozen=True)
class Source:
    url: str
    folder: Path  # where the file goes, or the archive unpacks
    digest: str | None = None  # `sha256:...` or `md5:...`

    @property
    def name(self) -> str:
        return self.url.rsplit("/", 1)[-1]

    @property
    def is_archive(self) -> bool:
        return self.name.endswith((".zip", ".tar"))


def is_present(path: Path) -> bool:
    return any(path.iterdir()) if path.is_dir() else path.is_file()


def require(title: str, data_dir: Path, needs: Callable[[], Mapping[Path, Source]], download: bool) -> None:
    """Make sure of every path in `needs()`, which is asked again after files have arrived."""

    def missing() -> dict[Path, Source]:
        return {path: source for path, source in needs().items() if not is_present(path)}

    if not missing():
        return
    if not download:
        raise VQAError(
            f"{title} is missing from {data_dir}:\n{_listing(missing())}\n"
            "Add download=true to fetch this, or set data_dir=DIR (or VQA_DATA_DIR) to where it is."
        )
    try:
        data_dir.mkdir(parents=True, exist_ok=True)
        with FileLock(data_dir / ".download.lock"):  # the jobs of a sweep all get here at once
            _fetch_all(list(dict.fromkeys(missing().values())), data_dir)
    except OSError as error:
        raise VQAError(
            f"Cannot write the download to {data_dir}: {error.strerror or error}. "
            "Set data_dir to a writable folder with room."
        ) from error
    if missing():
        raise VQAError(f"The download did not hold what {title} needs. Add by hand:\n{_listing(missing())}")


def _listing(missing: Mapping[Path, Source]) -> str:
    lines = []
    for source in dict.fromkeys(missing.values()):
        lines += [f"  {path}" for path in missing if missing[path] == source]
        lines.append(f"    from {source.url}" + f", unpacked in {source.folder}" * source.is_archive)
    return "\n".join(lines)


def _fetch_all(sources: list[Source], data_dir: Path) -> None:
    if not sources:
        return
    sizes = {source: _size(source) for source in sources}
    total = sum(size or 0 for size in sizes.values())
    at_least = "at least " if None in sizes.values() else ""
    print(f"Downloading {at_least}{_in_units(total)} into {data_dir}:", file=sys.stderr)
    for source, size in sizes.items():
        print(f"  {source.url} ({'size unknown' if size is None else _in_units(size)})", file=sys.stderr)

    # Photographs do not compress, and an archive is deleted before the next is fetched.
    needed = total + max(size or 0 for size in sizes.values())
    free = shutil.disk_usage(data_dir).free
    if needed > free:
        raise VQAError(
            f"Downloading and unpacking needs {_in_units(needed)}, but {data_dir} has {_in_units(free)} "
            "free. Make room or set data_dir to another disk."
        )
    for source, size in sizes.items():
        _fetch(source, size)


def _in_units(size: int) -> str:
    return tqdm.format_sizeof(size, suffix="B")


def _size(source: Source) -> int | None:
    import requests

    try:
        reply = requests.head(source.url, headers=_AS_STORED, allow_redirects=True, timeout=_TIMEOUT)
    except requests.RequestException as error:
        raise _failure(source, f"the host cannot be reached ({type(error).__name__})") from error
    length = reply.headers.get("Content-Length", "")
    return int(length) if reply.ok and length.isdecimal() and int(length) else None


def _fetch(source: Source, size: int | None) -> None:
    import pooch
    import requests

    scratch = source.folder / ".download"  # on the target's file system, so that renaming is atomic
    shutil.rmtree(scratch, ignore_errors=True)  # what a killed job left
    (whole := scratch / "whole").mkdir(parents=True)
    pooch.get_logger().setLevel(logging.WARNING)  # it gives advice that is meant for programmers
    downloader = pooch.HTTPDownloader(True, chunk_size=2**20, headers=_AS_STORED, timeout=_TIMEOUT)
    try:
        try:
            fetched = Path(pooch.retrieve(source.url, source.digest, "part", scratch, downloader=downloader))
        except requests.HTTPError as error:
            raise _failure(source, str(error).partition(" for url")[0]) from error
        except requests.RequestException as error:
            raise _failure(source, "the connection broke") from error
        except ValueError as error:
            raise _failure(source, f"its digest is not the published {source.digest}") from error
        if size is not None and fetched.stat().st_size != size:
            raise _failure(source, f"{fetched.stat().st_size:,} of {size:,} bytes arrived")
        _unpack(source, fetched, whole)
        _move_in(whole, source.folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _unpack(source: Source, fetched: Path, folder: Path) -> None:
    # Not pooch's Untar: before Python 3.12 it writes wherever an entry points.
    try:
        for name, stream in tqdm(_entries(source, fetched), f"Unpacking {source.name}", unit=" files"):
            entry = PureWindowsPath(name)  # knows both separators, and drives
            if stream is None or entry.anchor or ".." in entry.parts or ":" in name:
                raise _failure(source, f"its entry {name!r} is a link or points outside {source.folder}")
            target = folder.joinpath(*entry.parts)
            target.parent.mkdir(parents=True, exist_ok=True)
            with stream, target.open("wb") as file:
                shutil.copyfileobj(stream, file)
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError) as error:
        raise _failure(source, "the archive is damaged") from error


def _entries(source: Source, fetched: Path) -> Iterator[tuple[str, IO[bytes] | None]]:
    """Each file's name and content; None for links and devices."""
    if source.name.endswith(".zip"):
        with zipfile.ZipFile(fetched) as zipped:
            yield from ((m.filename, zipped.open(m)) for m in zipped.infolist() if not m.is_dir())
    elif source.name.endswith(".tar"):
        with tarfile.open(fetched) as tar:
            yield from ((m.name, tar.extractfile(m) if m.isfile() else None) for m in tar if not m.isdir())
    else:
        yield source.name, fetched.open("rb")


def _move_in(staged: Path, folder: Path) -> None:
    """Rename the staged entries into `folder`, and keep what the user already has there."""
    for entry in staged.iterdir():
        target = folder / entry.name
        if entry.is_dir() and target.is_dir():
            if is_present(target) or target.is_symlink():
                _move_in(entry, target)
                continue
            target.rmdir()
        if not target.exists():
            entry.rename(target)


def _failure(source: Source, reason: str) -> VQAError:
    by_hand = "unpack" if source.is_archive else "put"
    return VQAError(
        f"Could not download {source.url}: {reason}. "
        f"Try again, or get it another way and {by_hand} it in {source.folder}."
    )
