"""Whether the disks have room for what is about to be written."""

import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vqa.errors import VQAError
from vqa.files import in_units


@dataclass(frozen=True)
class Need:
    key: str  # the setting that moves the folder
    folder: Path  # which need not exist yet
    size: int

    def __str__(self) -> str:
        return f"{in_units(self.size)} in {self.folder} ({self.key})"


def check_space(needs: Sequence[Need]) -> None:
    """Needs on one file system count together."""
    by_disk: dict[int, list[Need]] = defaultdict(list)
    for need in needs:
        by_disk[_nearest_existing(need.folder).stat().st_dev].append(need)
    for sharing in by_disk.values():
        free = shutil.disk_usage(_nearest_existing(sharing[0].folder)).free
        if sum(need.size for need in sharing) > free:
            raise VQAError(
                f"This needs {' and '.join(map(str, sharing))}, but that disk has {in_units(free)} free. "
                f"Make room, or set {' or '.join(f'{need.key}=DIR' for need in sharing)} to another disk."
            )


def _nearest_existing(folder: Path) -> Path:
    folder = folder.resolve()
    return next(filter(Path.exists, (folder, *folder.parents)))
