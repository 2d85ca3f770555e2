"""Where an official file comes from, and what of it is on disk."""

import os
from dataclasses import dataclass
from pathlib import Path

from vqa.errors import VQAError


@dataclass(frozen=True)
class Source:
    url: str
    folder: Path  # where the file goes, or the archive unpacks
    digest: str | None = None  # `sha256:...` or `md5:...`
    pictures: int = 0  # how many the archive holds

    @property
    def name(self) -> str:
        return self.url.rsplit("/", 1)[-1]

    @property
    def is_archive(self) -> bool:
        return self.name.endswith((".zip", ".tar"))

    @property
    def scratch(self) -> Path:
        """Holds unfinished work, on the target's file system so that renaming is atomic."""
        return self.folder / ".download" / self.name

    @property
    def downloaded(self) -> Path:
        """Where the whole file waits until it is unpacked."""
        return self.scratch / self.name

    def on_disk(self, data_dir: Path) -> Path | None:
        """The file as it was downloaded, or an archive that the user put in or above its folder."""
        folders = [
            folder for folder in (self.folder, *self.folder.parents) if folder.is_relative_to(data_dir)
        ]
        users = [folder / self.name for folder in folders] if self.is_archive else []
        return next(filter(Path.is_file, [self.downloaded, *users]), None)

    def failure(self, reason: str) -> VQAError:
        return VQAError(
            f"Could not download {self.url}: {reason}. "
            f"Try again, or get it another way and put it in {self.folder}."
        )


def is_present(path: Path) -> bool:
    return any(path.iterdir()) if path.is_dir() else path.is_file()


def count_image_files(folder: Path) -> int:
    """By name alone, so that a start pays for one listing of the folder."""
    names = os.listdir(folder) if folder.is_dir() else []  # noqa: PTH208 - making paths takes far longer
    return sum(name.endswith((".jpg", ".png")) and not name.startswith(".") for name in names)
