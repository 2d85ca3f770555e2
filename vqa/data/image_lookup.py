"""A data set's image files and their digests. Each is looked up once, as a pass over VQA's takes a second."""

import errno
from collections.abc import Collection
from pathlib import Path

from vqa.data.dataset import Dataset
from vqa.digests import digest_files
from vqa.errors import VQAError


class ImageLookup:
    def __init__(self, dataset: Dataset, cache_dir: Path) -> None:
        self.dataset = dataset
        self.cache_dir = cache_dir
        self._paths: dict[str, Path] = {}
        self._digests: dict[str, str | OSError] = {}

    def path(self, image: str) -> Path:
        if image not in self._paths:
            self._paths[image] = self.dataset.image_path(image)
        return self._paths[image]

    def digests(self, images: Collection[str]) -> list[str | OSError]:
        """Each image's digest, or why it has none."""
        new = {}
        for image in images:
            if image not in self._digests:
                try:
                    new[image] = self.path(image)
                except VQAError as error:
                    self._digests[image] = FileNotFoundError(errno.ENOENT, str(error))
        if new:
            self._digests.update(zip(new, digest_files(list(new.values()), self.cache_dir), strict=True))
        return [self._digests[image] for image in images]
