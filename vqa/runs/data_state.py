"""Digests of a run's data, by which a job notices that its earlier results are out of date."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vqa.data.image_lookup import ImageLookup
from vqa.digests import digest_bytes, digest_files, digest_value
from vqa.errors import VQAError

if TYPE_CHECKING:
    from vqa.batching.parsed import ParsedSplit, SplitCache


def questions_digest(caches: Iterable["SplitCache"]) -> str:
    """Of the files that the splits are read from."""
    return hashlib.sha256("".join(cache.digest for cache in caches).encode()).hexdigest()


def examples_digest(split: "ParsedSplit") -> str:
    """Of one split's questions, answers and choices, whatever else its files hold."""
    numbers = (split.label, split.human_answers.values, split.choices.values, split.image)
    arrays = [digest_bytes(array.astype("<i4").tobytes()) for array in numbers]
    return digest_value([split.texts, split.answers, split.candidates, *arrays])


def pictures_digest(
    caches: Iterable["SplitCache"], backbone: Mapping[str, Any], lookup: ImageLookup
) -> str | None:
    """Of the splits' images, or of the imported features that stand for them. None if none is there."""
    from vqa.features.importing.foreign import list_files

    if file := backbone.get("file"):
        named = file if isinstance(file, list) else [file]
        found = digest_files(
            list_files([Path(name).expanduser().absolute() for name in named]), lookup.cache_dir
        )
    else:
        found = lookup.digests([image for cache in caches for image in cache.parsed.images])
    digests = [digest if isinstance(digest, str) else None for digest in found]
    return digest_value(digests) if any(digests) else None


def changed_data(config: Mapping[str, Any], digests: Sequence[str | None]) -> str | None:
    """What no longer has a run's two digests: "questions" or "pictures". Absent files count as unchanged."""
    from vqa.batching.parsed import SplitCache
    from vqa.data.opening import open_dataset, with_absolute_paths

    questions, pictures = digests
    cache_dir = Path(config["cache_dir"]).expanduser()
    try:
        data = with_absolute_paths(config["data"])
        dataset = open_dataset(data, Path(config["data_dir"]), cache_dir=cache_dir)
        splits = [split for split in ("train", "val") if split in dataset.splits]
        caches = [SplitCache(dataset, data, split, cache_dir) for split in splits]
        if questions_digest(caches) != questions:
            return "questions"
        now = pictures and pictures_digest(caches, config["backbone"], ImageLookup(dataset, cache_dir))
    except (OSError, VQAError):
        return None
    return None if now in (None, pictures) else "pictures"
