"""Where a data set's pictures are: in `data.images`, beside each of its tables, or in their cells."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from vqa.data.tables.cell_pictures import CellPictures, is_in_cell
from vqa.data.tables.image_folder import ImageFolder, are_same, is_foreign, name_parts, the_one
from vqa.data.tables.selection import SPLIT_NAMES
from vqa.errors import VQAError

_TRAIN = re.compile(r"(?<![a-z])train(?:ing)?(?![a-z])", re.IGNORECASE)


class Pictures:
    """One name is one file, whichever table it is in. `names_in` gives other names where that fails."""

    def __init__(self, images: Path | None, home: Path, cells: CellPictures) -> None:
        """`home` is the main table's folder."""
        self.images = ImageFolder(images) if images else None
        self.home = ImageFolder(home)
        self.cells = cells
        self.root = images or home
        self.conflicts: list[str] = []  # names with one file beside their table, and another in `images`

    def find(self, image: str) -> Path:
        """The file of `Example.image`; if there is none, where it was expected."""
        if path := self.cells.path(image):
            return path
        files = self._candidates(image)
        return the_one(image, files) if files else self.root / image

    def _candidates(self, image: str) -> list[Path]:
        if self.images is None:
            return self._beside(self.home, image)
        if files := self.images.at(image):
            return files
        below = self.images.below(image)
        # If the table lies among the pictures, its own folder comes first.
        if _is_within(self.home.root, self.root):
            return self.home.at(image) or [f for f in below if _is_within(f, self.home.root)] or below
        return self.home.at(image) + below

    @staticmethod
    def _beside(folder: ImageFolder, image: str) -> list[Path]:
        return folder.at(image) or (folder.at(name_parts(image)[-1]) if is_foreign(image) else [])

    def names_in(
        self, folder: Path, images: Iterable[str], table_folders: Collection[Path]
    ) -> dict[str, str]:
        """For a table in `folder`: paths from the root, for the names that `find` would take wrongly."""
        if folder.resolve() == self.home.root.resolve():
            return {}
        here = ImageFolder(folder)
        is_among_images = self.images is not None and _is_within(folder, self.root)
        others = [other for other in table_folders if not _is_within(folder, other)]
        # If `images` is in another table's folder, this table's pictures may lie as deep in its own.
        is_parallel = any(_is_within(self.root, other) for other in others) and not _is_within(
            self.root, folder
        )
        is_searched = self.images is not None and (is_among_images or is_parallel)
        own = {
            image: self._beside(here, image) or (here.below(image) if is_searched else [])
            for image in images
            if not is_in_cell(image)
        }
        has_own = any(own.values())
        start = Path(os.path.relpath(folder.resolve(), self.root.resolve()))
        names = {}
        for image, files in own.items():
            usual = self._candidates(image)
            of_another_table = any(_is_within(file, other) for file in usual for other in others)
            if not files:
                if usual and not is_foreign(image) and (not self.images or (has_own and of_another_table)):
                    names[image] = (start / image).as_posix()  # missing, rather than another split's picture
                continue
            if usual and all(are_same(files[0], file) for file in usual):
                continue
            try:
                is_contested = self.images and not is_among_images and not of_another_table
                file = the_one(image, files + usual if is_contested else files)
                names[image] = (start / os.path.relpath(file, folder)).as_posix()
            except VQAError as error:
                self.conflicts.append(str(error))
        return names

    def check(self, images: Collection[str]) -> bool:
        """Refuses names that could be taken for the wrong file. Gives whether every picture is there."""
        if self.conflicts:
            raise VQAError(self.conflicts[0])
        files = {image: self.find(image) for image in images}
        missing = sorted(image for image, file in files.items() if not os.path.isfile(file))  # noqa: PTH113
        if len(missing) == len(files) and "://" in missing[0]:
            raise VQAError(
                f"The image {missing[0]} is an address, and nothing is fetched. "
                "Download the pictures under the names that they end in, and add data.images=DIR."
            )
        if len(missing) == len(files) and self.images is None and not Path(missing[0]).is_absolute():
            raise VQAError("Add data.images=DIR, the folder that holds the pictures.")
        claims: dict[Path, tuple[str, list[str]]] = {}
        for image in sorted(filter(is_foreign, files.keys() - missing)):
            folders = name_parts(image)[-2:-1]
            first, first_folders = claims.setdefault(files[image], (image, folders))
            if first_folders != folders and "/upload/" not in image:
                raise VQAError(
                    f"The images {first!r} and {image!r} would both be {files[image]}. "
                    "Keep the pictures in the folders that their names have."
                )
        return not missing

    def check_namesakes(self, split: str, images: Iterable[str]) -> None:
        """Refuses these training pictures if a folder named after the split has others of their names."""
        folders = [ImageFolder(folder) for folder in _folders_of(split, self.root)]
        for image in sorted(images) if folders else ():
            taken = self.find(image)
            if os.path.isfile(taken):  # noqa: PTH113
                the_one(image, [taken, *(file for folder in folders for file in folder.at(image))])

    def passed_over(self, images: Iterable[str]) -> str | None:
        """A warning, if the main table has other files beside it under the names of those in `images`."""
        for image in images if self.images else ():
            beside = self.home.root / image
            if os.path.isfile(beside) and not are_same(beside, self.find(image)):  # noqa: PTH113
                return f"The image {image!r} is taken from {self.find(image)}, and not from {beside}."
        return None

    def copies(self, images: Iterable[str]) -> list[list[str]]:
        """The sets of names whose files have the same bytes. Only files of equal size are read."""
        by_size, by_digest = defaultdict(list), defaultdict(list)
        for image in images:
            with suppress(OSError, ValueError, VQAError):  # extraction lists the missing ones
                by_size[self.find(image).stat().st_size].append(image)
        for size, names in by_size.items():
            for image in names if size and len(names) > 1 else ():
                with suppress(OSError), self.find(image).open("rb") as file:
                    by_digest[hashlib.file_digest(file, "sha256").digest()].append(image)
        return [names for names in by_digest.values() if len(names) > 1]


def _folders_of(split: str, root: Path) -> set[Path]:
    """The folders named after the split: in `root`, or where its path has `train`."""
    parts = root.absolute().parts
    folders = set()
    for word in (word for word, meaning in SPLIT_NAMES.items() if meaning == split):
        for spelling in (word, word.capitalize()):
            folders.add(root / spelling)
            for i, part in enumerate(parts):
                folders.add(Path(*parts[:i], _TRAIN.sub(spelling, part), *parts[i + 1 :]))
    return {folder for folder in folders - {root.absolute()} if os.path.isdir(folder)}  # noqa: PTH112


def _is_within(path: Path, folder: Path) -> bool:
    return Path(os.path.abspath(path)).is_relative_to(os.path.abspath(folder))  # noqa: PTH100 (drops `..`)
