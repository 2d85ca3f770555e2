"""From the names in a table to the files in a folder."""

import hashlib
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from vqa.errors import VQAError

_SUFFIXES = {
    ".jpg",
    ".jpeg",
    ".png",
    ".webp",
    ".tif",
    ".tiff",
    ".bmp",
    ".gif",
    ".avif",
    ".jp2",
    ".pgm",
    ".ppm",
    ".dcm",
}


class ImageFolder:
    """Finds a file as Windows and macOS would, whatever its case, and also without its extension."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._listings: dict[Path, dict[str, list[str]]] = {}

    def find(self, image: str) -> Path:
        """The file of `Example.image`; if there is none, where it was expected."""
        expected = self.root / image
        if os.path.isfile(expected):  # noqa: PTH113 (Path.is_file raises for a name that is too long)
            return expected
        parts = image.split("/")
        # A path from another machine, or from the folder above, has this folder's name along the way.
        own_name = _fold(self.root.absolute().name)
        tails = [parts[i + 1 :] for i, part in enumerate(parts[:-1]) if _fold(part) == own_name]
        return next(filter(None, map(self._walk, [parts, *tails])), expected)

    def copies(self, images: Iterable[str]) -> list[list[str]]:
        """The sets of names whose files have the same bytes. Only files of equal size are read."""
        by_size, by_digest = defaultdict(list), defaultdict(list)
        for image in images:
            with suppress(OSError, ValueError):  # extraction lists the missing ones
                by_size[self.find(image).stat().st_size].append(image)
        for size, names in by_size.items():
            for image in names if size and len(names) > 1 else ():
                with suppress(OSError), self.find(image).open("rb") as file:
                    by_digest[hashlib.file_digest(file, "sha256").digest()].append(image)
        return [names for names in by_digest.values() if len(names) > 1]

    def _walk(self, parts: list[str]) -> Path | None:
        path = self.root
        for part in parts:
            matches = self._listing(path).get(_fold(part), [])
            if part in matches:
                matches = [part]
            if not matches:
                return None
            if len(matches) > 1:
                raise VQAError(
                    f"The image {'/'.join(parts)!r} could be {' or '.join(matches)} in {path}. "
                    "Write its full name in the table."
                )
            path /= matches[0]
        return path

    def _listing(self, folder: Path) -> dict[str, list[str]]:
        if folder not in self._listings:
            listing = self._listings[folder] = defaultdict(list)
            with suppress(OSError):
                for file in sorted(folder.iterdir()):
                    listing[_fold(file.name)].append(file.name)
                    if file.suffix.lower() in _SUFFIXES:
                        listing[_fold(file.stem)].append(file.name)
        return self._listings[folder]


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
