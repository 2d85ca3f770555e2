"""Where a data set's images are: in `data.images`, beside each of its tables, or in their cells."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from vqa.data.tables.cell_images import CellImages, is_in_cell
from vqa.data.tables.image_folder import ImageFolder, are_same, is_foreign, name_parts, the_one
from vqa.data.tables.selection import SPLIT_NAMES
from vqa.digests import digest_files
from vqa.errors import VQAError

_TRAIN = re.compile(r"(?<![a-z])train(?:ing)?(?![a-z])", re.IGNORECASE)


class ImageFinder:
    """Maps an image's name to its file. Where tables use one name for two files, `names_in` renames one."""

    def __init__(self, images: str | Path | None, home: Path, cache_dir: Path | None = None) -> None:
        """`home` is the main table's folder."""
        self.images = ImageFolder(Path(str(images)).expanduser()) if images else None
        self.home = ImageFolder(home)
        self.cells = CellImages(cache_dir)
        self.root = (self.images or self.home).root
        self._found: dict[str, Path] = {}
        self.conflicts: list[str] = []  # names with one file beside their table, and another in `images`

    def find(self, image: str) -> Path:
        """The file of `Example.image`; if there is none, where it was expected."""
        if path := self.cells.path(image):
            return path
        if image not in self._found and (files := self._candidates(image)):
            self._found[image] = the_one(image, files)
        return self._found.get(image) or self.root / image

    def _candidates(self, image: str) -> list[Path]:
        if self.images is None:
            return self._beside(self.home, image)
        if files := self.images.at(image):
            return files
        below = self.images.below(image)
        # If the table lies among the images, its own folder comes first.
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
        # If `images` is in another table's folder, this table's images may lie as deep in its own.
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
                    names[image] = (start / image).as_posix()  # missing, rather than another split's image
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

    def digests(self, images: Collection[str]) -> dict[str, str]:
        """The digest of each image that has a file."""
        self._check_folder(images)
        files = {}
        for image in images:
            with suppress(VQAError):  # `check` reports a name that fits two files
                files[image] = self.find(image)
        digests = zip(files, digest_files(list(files.values()), self.cells.cache_dir), strict=True)
        return {image: digest for image, digest in digests if isinstance(digest, str)}

    def check(self, by_split: Mapping[str, set[str]], trained_on: set[str]) -> list[str]:
        """Refuses names that could be taken for the wrong file, and returns warnings."""
        images = sorted(set().union(*by_split.values()))
        self._check_folder(images)
        if self.conflicts:
            raise VQAError(self.conflicts[0])
        files = {image: self.find(image) for image in images}
        found = {image: file for image, file in files.items() if os.path.isfile(file)}  # noqa: PTH113
        if not found and "://" in images[0]:
            raise VQAError(
                f"The image {images[0]} is an address, and nothing is fetched. "
                "Download the pictures under the names that they end in, and add data.images=DIR."
            )
        if not found and self.images is None and not Path(images[0]).is_absolute():
            raise VQAError("Add data.images=DIR, the folder that holds the pictures.")
        claims: dict[Path, tuple[str, list[str]]] = {}
        for image in filter(is_foreign, found):
            folders = name_parts(image)[-2:-1]
            first, first_folders = claims.setdefault(files[image], (image, folders))
            if first_folders != folders and "/upload/" not in image:
                raise VQAError(
                    f"The images {first!r} and {image!r} would both be {files[image]}. "
                    "Keep the pictures in the folders that their names have."
                )
        # A name from training may mean another file here, in a folder that is named after this split.
        for split in sorted(by_split.keys() - {"train"}):
            for folder in map(ImageFolder, _folders_of(split, self.root)):
                for image in sorted(by_split[split] & trained_on & found.keys()):
                    the_one(image, [found[image], *folder.at(image)])
        for image, file in files.items() if self.images else ():
            if os.path.isfile(beside := self.home.root / image) and not are_same(beside, file):  # noqa: PTH113
                return [f"The image {image!r} is taken from {file}, and not from {beside}."]
        return []

    def _check_folder(self, images: Collection[str]) -> None:
        if self.images and not self.root.is_dir() and not all(map(is_in_cell, images)):
            raise VQAError(f"data.images: {self.root} is not a folder.")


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
