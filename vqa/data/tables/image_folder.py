"""From the names in a table to the files in a folder. Nothing is fetched."""

import filecmp
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from vqa.errors import VQAError

MAX_FILES = 5_000_000  # searched below one folder

_SUFFIX = re.compile(r"\.(jpe?g|png|webp|tiff?|bmp|gif|avif|jp2|pgm|ppm|dcm|dicom)$", re.IGNORECASE)
_FOREIGN = re.compile(r"/|[A-Za-z]:/|[A-Za-z0-9+.-]+://")  # starts a path of another machine, or an address
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(?:(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})?[-_]")
_LAST_NUMBER = re.compile(r"(?<![0-9])[0-9]+$")
_COCO_DIGITS = 12


def has_image_suffix(name: str) -> bool:
    return _SUFFIX.search(name) is not None


def is_foreign(image: str) -> bool:
    return _FOREIGN.match(image) is not None


def name_parts(image: str) -> list[str]:
    """The folders and the file's name, also of an address."""
    if "://" in image or "/?d=" in image:
        with suppress(ValueError):
            address = urlsplit(image)
            # Label Studio serves a local file as /data/local-files/?d=PATH.
            served = parse_qs(address.query).get("d") if "local-files" in address.path else None
            image = served[0] if served else unquote(address.path)
    return [part for part in image.replace("\\", "/").split("/") if part] or [image]


def stem_of(name: str) -> str:
    return _SUFFIX.sub("", _fold(name))


def number_of(name: str) -> str | None:
    """`COCO_val2014_000000000042.jpg` ends in 42."""
    digits = _LAST_NUMBER.search(stem_of(name))
    return digits[0].lstrip("0") or "0" if digits else None


class ImageFolder:
    """Finds a file as Windows and macOS would, whatever its case, and also without its extension."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._own_name = _fold(root.absolute().name)
        self._listings: dict[Path, dict[str, list[str]]] = {}

    def at(self, image: str) -> list[Path]:
        """The files that the name fits as a path from this folder."""
        if os.path.isfile(expected := self.root / image):  # noqa: PTH113 (Path.is_file raises for a long name)
            return [expected]
        parts = name_parts(image)
        # A path from another machine, or from the folder above, has this folder's name along the way.
        tails = [parts[i + 1 :] for i, part in enumerate(parts[:-1]) if _fold(part) == self._own_name]
        return next(filter(None, map(self._walk, [parts, *tails])), [])

    def below(self, image: str) -> list[Path]:
        """The files anywhere below that the name fits, under the strictest rule that finds any."""
        *folders, name = name_parts(image)
        for files in self._namesakes(name, is_upload=is_foreign(image) or "upload" in folders):
            agreement = {file: _shared_folders(folders, file) for file in files}
            # A relative name must fit whole: `test/1.png` is not `train/1.png`.
            needed = 0 if is_foreign(image) or "upload" in folders else len(folders)
            best = max([needed, *agreement.values()])
            if fitting := [file for file, shared in agreement.items() if shared == best]:
                return fitting
        return []

    def _namesakes(self, name: str, is_upload: bool) -> Iterator[list[Path]]:
        by_name, by_number = self._index
        yield [Path(file) for file in by_name.get(_fold(name), ())]
        if is_upload:
            yield [Path(file) for file in by_name.get(_UPLOAD_PREFIX.sub("", _fold(name)), ())]
        stem = stem_of(name.removesuffix(".0"))  # pandas writes whole numbers so once a column has had a gap
        files = [Path(file) for file in by_number.get(number_of(stem) or "", ())]
        if stem.isdecimal() and (not has_image_suffix(name) or len(stem) == _COCO_DIGITS):
            yield files
        elif stem.isdecimal() or stem.startswith("coco_"):  # `7.png` may be `007.png`, but not `mask_7.png`
            yield [file for file in files if stem_of(file.name).isdecimal()]

    @cached_property
    def _index(self) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
        by_name, by_number = defaultdict(list), defaultdict(list)
        for count, (folder, name) in enumerate(files_below(self.root)):
            if count == MAX_FILES:
                raise VQAError(
                    f"{self.root} holds more than {MAX_FILES:,} files, which is the limit for a search. "
                    "Set data.images to the folder that the table's names start from."
                )
            file = f"{folder}{os.sep}{name}"
            by_name[_fold(name)].append(file)
            if has_image_suffix(name):
                by_name[stem_of(name)].append(file)
                if number := number_of(name):
                    by_number[number].append(file)
        return by_name, by_number

    def _walk(self, parts: list[str]) -> list[Path]:
        paths = [self.root]
        for part in parts:
            paths = [path / name for path in paths for name in self._matches(path, part)]
        return [path for path in paths if path.is_file()]

    def _matches(self, folder: Path, part: str) -> list[str]:
        if folder not in self._listings:
            listing = self._listings[folder] = defaultdict(list)
            with suppress(OSError):
                for name in sorted(file.name for file in folder.iterdir()):
                    listing[_fold(name)].append(name)
                    if has_image_suffix(name):
                        listing[stem_of(name)].append(name)
        matches = self._listings[folder].get(_fold(part), [])
        return [part] if part in matches else matches


def files_below(root: Path) -> Iterator[tuple[str, str]]:
    """The folder and name of every file that is not hidden. Links are followed, each once."""
    visited = set()
    for folder, subfolders, names in os.walk(root, followlinks=True):
        real = os.path.realpath(folder)
        if real in visited:
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith((".", "__MACOSX")))
        yield from ((folder, name) for name in sorted(names) if not name.startswith("."))


def the_one(image: str, files: Sequence[Path]) -> Path:
    """The first of the files that fit a name, if all are the same image."""
    for other in files[1:]:
        if not are_same(files[0], other):
            raise VQAError(
                f"The image {image!r} could be {files[0]} or {other}, which differ. Write its full name in "
                "the table, put the table beside its pictures, or set data.images to the right folder."
            )
    return files[0]


def are_same(first: Path, second: Path) -> bool:
    try:
        return first.samefile(second) or filecmp.cmp(first, second, shallow=False)
    except OSError:
        return False


def _shared_folders(folders: Sequence[str], file: Path) -> int:
    """How many of the innermost folders agree."""
    pairs = zip(reversed(folders), reversed(file.absolute().parent.parts), strict=False)
    agree = [_fold(named) == _fold(found) for named, found in pairs]
    return [*agree, False].index(False)


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
