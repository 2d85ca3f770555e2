"""One backbone's folder of shards: what it holds, who is adding what, and whether it is sound."""

import contextlib
import shutil
import socket
import uuid
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from filelock import BaseFileLock, FileLock, Timeout

from vqa.digests import digest_value
from vqa.errors import VQAError
from vqa.features.cache.grids import Grids
from vqa.features.cache.shards import DamagedShard, Shard, is_intact, open_shard, open_shards
from vqa.files import in_units
from vqa.progress import progress, say

SHARD_IMAGES = 256  # a shard ends at whichever of these two comes first
SHARD_BYTES = 256 * 2**20
LEASE_SECONDS = 120  # for which another machine's claim stands after its last sign of life
_HEADROOM = 1.02  # for HDF5's own records


@dataclass
class Claim:
    """Images that one process has undertaken to extract. Its lock dies with the process.

    Some file systems keep locks to one machine, so other machines also go by the file's time.
    """

    keys: list[str]
    path: Path
    lock: BaseFileLock

    @property
    def partial(self) -> Path:
        return self.path.with_suffix(".partial")

    def renew(self) -> None:
        self.path.touch()


class Store:
    def __init__(self, cache_dir: Path, made_by: Mapping[str, Any]) -> None:
        self.made_by = dict(made_by)
        name = "".join(letter for letter in made_by["architecture"] if letter.isalnum() or letter == "_")
        label = "-".join([name, *(made_by[key] for key in ("precision", "storage") if key in made_by)])
        self.folder = cache_dir.absolute() / "features" / f"{label}-{digest_value(self.made_by)[:16]}"
        self._cache_dir = cache_dir
        self._work = self.folder / "in-progress"
        self._shards: dict[str, Shard] = {}
        self._places: list[np.ndarray] = []  # of each shard's images, as `Grids` takes them
        self._rows: dict[str, int] = {}  # from a key to its row among all of those
        self._count = 0

    def __contains__(self, key: str) -> bool:
        return key in self._rows

    def refresh(self) -> "Store":
        """Take in the shards that have appeared since the last look."""
        new = [path for path in self._paths() if path.name not in self._shards]
        if self._shards or not new:  # during extraction: the note would be written again for every shard
            opened: Iterable[Any] = (open_shard(path, self.made_by) for path in new)
        else:
            opened = open_shards(new, self.made_by, self._cache_dir)
        for shard, keys, offsets in opened:
            numbers = np.full(len(keys), len(self._shards))
            self._shards[shard.path.name] = shard
            self._places.append(np.stack([numbers, offsets[:-1], np.diff(offsets)], 1))
            self._rows.update(zip(keys, count(self._count), strict=False))
            self._count += len(keys)
        return self

    def grids(self, keys: Mapping[str, str], skipped: Sequence[str] = ()) -> Grids:
        """A reader for the images of `keys` (image name -> key), in that order."""
        places = np.concatenate(self._places)[[self._rows[key] for key in keys.values()]]
        return Grids(list(keys), places, list(self._shards.values()), skipped)

    def size_on_disk(self) -> int:
        return sum(path.stat().st_size for path in self._paths())

    def announce(self, work: str, needed: int) -> None:
        """Says what is about to be written, or refuses it if the disk is too small."""
        self.folder.mkdir(parents=True, exist_ok=True)
        free = shutil.disk_usage(self.folder).free
        if free < needed * _HEADROOM:
            raise VQAError(
                f"These features need {in_units(needed * _HEADROOM)}, and {self.folder} has {in_units(free)} "
                "free. Make room, set cache_dir= to a larger disk, pass backbone.storage=int8, or choose a "
                "smaller backbone.size."
            )
        say(f"{work}: {in_units(needed)} in {self.folder}")

    def lock(self) -> BaseFileLock:
        self._work.mkdir(parents=True, exist_ok=True)
        return FileLock(self._work / "store.lock")

    @contextlib.contextmanager
    def writing_alone(self) -> Iterator[Path]:
        """For work that is not worth sharing out: other jobs wait. Gives a name for unfinished shards."""
        with self.lock():
            for path in self._work.glob("*.alone"):
                if not self._is_leased(path):
                    path.unlink(missing_ok=True)  # left by a kill
            self.refresh()
            yield self._new_path(".alone")

    def claim(self, queue: deque[str], limit: int) -> Claim | None:
        """Take up to `limit` keys off `queue` that are neither stored nor claimed by a live process."""
        with self.lock():
            taken = self._claimed()
            self.refresh()  # second, since a claim is released only after its shard has appeared
            keys: list[str] = []
            while queue and len(keys) < limit:
                key = queue.popleft()
                if key not in taken and key not in self:
                    keys.append(key)
            if not keys:
                return None
            path = self._new_path(".claim")
            lock = FileLock(path.with_suffix(".lock"), thread_local=False)  # the writer's thread releases it
            path.write_text("\n".join(keys), encoding="utf-8")
            lock.acquire()
            return Claim(keys, path, lock)

    def release(self, claim: Claim) -> None:
        with self.lock():
            claim.lock.release()
            _discard(claim.path)

    def verify(self, repair: bool) -> int:
        """Read every byte, and refuse or (with `repair`) delete damaged shards. Returns their number."""
        damaged = [
            path for path in progress(self._paths(), "Verifying", "shards") if not self._is_sound(path)
        ]
        if damaged and not repair:
            raise DamagedShard(damaged, "these shards are not as they were written")
        for path in damaged:
            path.unlink(missing_ok=True)
        return len(damaged)

    def _is_sound(self, path: Path) -> bool:
        if not is_intact(path):  # first: HDF5 is not to be trusted with altered bytes
            return False
        try:
            open_shard(path, self.made_by)
        except DamagedShard:
            return False
        return True

    def _paths(self) -> list[Path]:
        return sorted(self.folder.glob("[!.]*.h5"))  # copying from macOS leaves ._NAME beside each file

    def _claimed(self) -> set[str]:
        """The keys that live processes have claimed. Clears away what dead ones left."""
        keys: set[str] = set()
        for path in list(self._work.glob("*.claim")):
            if self._is_leased(path) or _is_locked(path.with_suffix(".lock")):
                with contextlib.suppress(FileNotFoundError):  # released from another machine just now
                    keys.update(path.read_text(encoding="utf-8").split())
            else:
                _discard(path)
        return keys

    def _new_path(self, suffix: str) -> Path:
        return self._work / f"{uuid.uuid4().hex}{_machine_tag()}{suffix}"

    def _is_leased(self, path: Path) -> bool:
        """Whether the file is another machine's, and was touched so lately that its owner may be alive."""
        if "@" not in path.stem or path.stem.endswith(_machine_tag()):
            return False
        clock = self._work / "clock"  # the file server's time: the machines' own clocks may differ
        clock.touch()
        try:
            return clock.stat().st_mtime - path.stat().st_mtime < LEASE_SECONDS
        except FileNotFoundError:
            return False


def _machine_tag() -> str:
    return f"@{digest_value(socket.gethostname())[:8]}"


def _is_locked(path: Path) -> bool:
    try:
        with FileLock(path, timeout=0):
            return False
    except Timeout:
        return True


def _discard(claim: Path) -> None:
    for suffix in (".partial", ".lock", ".claim"):
        claim.with_suffix(suffix).unlink(missing_ok=True)
