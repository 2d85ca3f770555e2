"""One file over HTTP. A broken transfer continues where it stopped, in this run or the next."""

import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from vqa.data.download.source import Source
from vqa.progress import progress, say

if TYPE_CHECKING:
    import requests  # every start would pay for it

T = TypeVar("T")

PAUSES = (1, 2, 4, 8, 16)  # seconds before each new try; a try that gets further starts them again
CHUNK = 2**16  # bytes, and the most that a broken connection loses

_TIMEOUT = 30  # seconds of silence from a host
_AS_STORED = {"Accept-Encoding": "identity"}  # so that sizes and ranges are the file's own


@dataclass(frozen=True)
class Remote:
    """A file as its host describes it."""

    source: Source
    size: int | None
    modified: str | None

    @property
    def part(self) -> Path:
        """Named by the file's version, so that the start of one is never joined to the end of another."""
        version = hashlib.sha256(f"{self.size} {self.modified}".encode()).hexdigest()[:16]
        return self.source.scratch / f"{version}.part"

    def arrived(self) -> int:
        return self.part.stat().st_size if self.part.exists() else 0


class _PassingFailure(Exception):
    """Another try may succeed."""


def look_up(source: Source) -> Remote:
    reply = _with_retries(source, partial(_request, "HEAD", source.url, {}), arrived=lambda: 0)
    length = reply.headers.get("Content-Length", "")
    size = int(length) if reply.ok and length.isdecimal() else 0  # some hosts answer only to GET
    return Remote(source, size or None, reply.headers.get("Last-Modified"))


def download(remote: Remote) -> Path:
    """The whole file, checked against its digest if it has one."""
    source = remote.source
    source.scratch.mkdir(parents=True, exist_ok=True)
    for other_version in set(source.scratch.glob("*.part")) - {remote.part}:
        other_version.unlink()
    if remote.arrived() != remote.size:
        _with_retries(source, partial(_receive_rest, remote), remote.arrived)
    if source.digest and not _has_digest(remote.part, source.digest):
        remote.part.unlink()
        raise source.failure(f"its digest is not the published {source.digest}")
    return remote.part.replace(source.downloaded)


def _with_retries(source: Source, attempt: Callable[[], T], arrived: Callable[[], int]) -> T:
    pauses = iter(PAUSES)
    furthest = arrived()
    while True:
        try:
            return attempt()
        except _PassingFailure as failure:
            if arrived() > furthest:
                pauses = iter(PAUSES)
                furthest = arrived()
            if (pause := next(pauses, None)) is None:
                kept = f". The {arrived():,} bytes that arrived are kept" if arrived() else ""
                raise source.failure(f"{failure}{kept}") from failure
            say(f"{source.name}: {failure}. Trying again in {pause} s.")
            time.sleep(pause)


def _request(method: str, url: str, headers: dict[str, str]) -> "requests.Response":
    import requests

    try:
        reply = requests.request(method, url, headers=_AS_STORED | headers, stream=True, timeout=_TIMEOUT)
    except requests.RequestException as error:
        raise _PassingFailure(f"the host cannot be reached ({type(error).__name__})") from error
    is_busy = reply.status_code in (408, 429, 500, 502, 503, 504)
    if is_busy or method == "HEAD":
        reply.close()
    if is_busy:
        raise _PassingFailure(f"{reply.status_code} {reply.reason}")
    return reply


def _receive_rest(remote: Remote) -> None:
    import requests

    source = remote.source
    start = remote.arrived()
    with _request("GET", source.url, {"Range": f"bytes={start}-"} if start else {}) as reply:
        if reply.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            remote.part.unlink(missing_ok=True)
            raise _PassingFailure("the host cannot continue the file")
        if not reply.ok:
            raise source.failure(f"{reply.status_code} {reply.reason}")
        if reply.status_code != HTTPStatus.PARTIAL_CONTENT:  # a host that knows no ranges sends it all
            start = 0
        counter = progress(None, source.name, "bytes", remote.size, initial=start, unit_scale=True)
        with remote.part.open("ab" if start else "wb") as file, counter:
            try:
                for chunk in reply.iter_content(CHUNK):
                    counter.update(file.write(chunk))
            except requests.RequestException as error:
                raise _PassingFailure("the connection broke") from error
    if remote.size not in (None, remote.arrived()):
        raise _PassingFailure(f"{remote.arrived():,} of {remote.size:,} bytes arrived")


def _has_digest(path: Path, digest: str) -> bool:
    algorithm, _, expected = digest.partition(":")
    with path.open("rb") as file:
        found = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False))
    return found.hexdigest() == expected
