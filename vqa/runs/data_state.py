"""Digests of a run's data, by which a sweep notices that a finished job is out of date."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vqa.errors import VQAError
from vqa.runs.record import Outcome

if TYPE_CHECKING:
    from vqa.batching.parsed import SplitCache


def questions_digest(caches: Iterable["SplitCache"]) -> str:
    return hashlib.sha256("".join(cache.digest for cache in caches).encode()).hexdigest()


def pictures_digest(
    caches: Iterable["SplitCache"], backbone: Mapping[str, Any], cache_dir: Path
) -> str | None:
    """Of the splits' pictures, or of the imported features that stand for them. None if none is there."""
    from vqa.digests import digest_files, digest_value
    from vqa.features.importing.foreign import list_files

    if file := backbone.get("file"):
        named = file if isinstance(file, list) else [file]
        paths = list_files([Path(name).expanduser().absolute() for name in named])
    else:
        paths = [cache.dataset.image_path(image) for cache in caches for image in cache.parsed().images]
    digests = [digest if isinstance(digest, str) else None for digest in digest_files(paths, cache_dir)]
    return digest_value(digests) if any(digests) else None


def changed_data(config: Mapping[str, Any], outcome: Outcome) -> str | None:
    """What is no longer as the run found it: "questions" or "pictures". Absent files count as unchanged."""
    from vqa.batching.parsed import SplitCache
    from vqa.data.opening import open_dataset, with_absolute_paths

    cache_dir = Path(config["cache_dir"]).expanduser()
    try:
        data = with_absolute_paths(config["data"])
        dataset = open_dataset(data, Path(config["data_dir"]), cache_dir=cache_dir)
        splits = [split for split in ("train", "val") if split in dataset.splits]
        caches = [SplitCache(dataset, data, split, cache_dir) for split in splits]
        if questions_digest(caches) != outcome.data_digest:
            return "questions"
        if outcome.pictures_digest is None:
            return None
        now = pictures_digest(caches, config["backbone"], cache_dir)
    except (OSError, VQAError):
        return None
    return None if now in (None, outcome.pictures_digest) else "pictures"
