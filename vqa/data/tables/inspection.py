"""What a look at the tables found. It is kept for large ones, which a later run then need not read."""

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from vqa.files import replacing

LARGE_BYTES = 16 * 2**20
VERSION = 2


@dataclass(frozen=True)
class Inspection:
    overview: str
    warnings: list[str]
    fingerprints: dict[str, str]  # of each split that was asked for
    lacking: dict[str, dict[str, int]]  # for each split, how many rows have no `answer` and no `picture`
    is_complete: bool  # whether every picture that is needed was found


def remembered(
    cache_dir: Path | None, files: Sequence[Path], settings: object, inspect: Callable[[], Inspection]
) -> Inspection:
    """`inspect()`, or what it gave for the same files and settings before."""
    statuses = [file.stat() for file in dict.fromkeys(files) if file.is_file()]
    if cache_dir is None or sum(status.st_size for status in statuses) <= LARGE_BYTES:
        return inspect()
    stamps = [(status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in statuses]
    name = hashlib.sha256(ascii([VERSION, stamps, settings]).encode()).hexdigest()[:32]
    path = cache_dir / "questions" / f"{name}.json"
    with suppress(OSError, ValueError, TypeError):  # absent or damaged
        return Inspection(**json.loads(path.read_text(encoding="utf-8")))
    inspection = inspect()
    if inspection.is_complete:
        with suppress(OSError), replacing(path) as temporary:  # it only saves work
            temporary.write_text(json.dumps(asdict(inspection)), encoding="utf-8")
    return inspection
