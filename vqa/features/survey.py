"""Finds the image files whose pixels depend on a model's `Reading`: their cache keys, and their scale."""

import contextlib
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from vqa.digests import digest_value, read_note, write_note
from vqa.errors import VQAError
from vqa.features.greyscale import DeepGrey, common_levels
from vqa.features.images import Reading, is_plain, load
from vqa.progress import progress

SAMPLED_IMAGES = 256  # decoded to find a data set's scale


def image_keys(
    paths: Sequence[Path], digests: Sequence[str | OSError], reading: Reading, cache_dir: Path
) -> list[str | OSError]:
    """Each file's key for whatever is computed from its pixels, or why it has none.

    The key is the file's digest, followed by the reading's wherever the reading can change the pixels.
    """
    special = _special_files(paths, digests, cache_dir) if reading.version > 1 else {}
    suffix = digest_value(asdict(reading))[:8]
    return [f"{digest}~{suffix}" if digest in special else digest for digest in digests]


def fitted_reading(paths: Sequence[Path], digests: Sequence[str | OSError], cache_dir: Path) -> Reading:
    """The reading of a new model that is trained on these images."""
    special = _special_files(paths, digests, cache_dir)
    if not (sample := sorted(special)[:SAMPLED_IMAGES]):
        return Reading()
    note_path = cache_dir / "features" / "surveys" / f"{digest_value(sample)}.json"
    if not (ranges := read_note(note_path).get("ranges")):
        ranges = []
        for digest in progress(sample, "Finding the grey levels", "images"):
            with contextlib.suppress(VQAError):  # extraction lists the bad files
                if isinstance(image := load(special[digest]), DeepGrey):
                    ranges.append(image.range())
        write_note(note_path, {"ranges": ranges})
    return Reading(levels=common_levels(ranges) if ranges else None)


def _special_files(
    paths: Sequence[Path], digests: Sequence[str | OSError], cache_dir: Path
) -> dict[str, Path]:
    """The files that are not plain, by digest. Each file's header is read once, and the finding is noted."""
    files = {digest: path for digest, path in zip(digests, paths, strict=True) if isinstance(digest, str)}
    if not files:
        return {}
    note_path = cache_dir / "features" / "surveys" / f"{digest_value(str(paths[0].parent))}.json"
    plain = read_note(note_path)
    if new := [digest for digest in files if digest not in plain]:
        plain |= {digest: is_plain(files[digest]) for digest in progress(new, "Reading headers", "images")}
        write_note(note_path, plain)
    return {digest: path for digest, path in files.items() if not plain[digest]}
