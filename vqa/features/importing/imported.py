"""Copies features that were made elsewhere into the store, and matches them to a data set's images."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from vqa.digests import digest_files, digest_value, read_note
from vqa.errors import VQAError
from vqa.features.backbone import FORMAT, IMPORTED, Backbone, variant
from vqa.features.cache import store as stores
from vqa.features.cache.shards import INT8, write_shard
from vqa.features.cache.store import Store
from vqa.features.importing.foreign import Features, list_files, read_features, stored_size
from vqa.files import replacing
from vqa.progress import progress

_CONTENTS = "contents.json"  # written last, so it marks a finished import


def open_imported(backbone: Backbone, cache_dir: Path) -> Store:
    """The store of the backbone's files, filled or not. It is keyed by their bytes."""
    if (digest := backbone.digest_of_lost_files()) is None:
        files = list_files(backbone.files)
        digests = digest_files(files, cache_dir)
        for failure in digests:
            if isinstance(failure, OSError):
                raise failure
        # A file of one image is matched by its name, so names count too.
        digest = digest_value(sorted(zip((file.name for file in files), digests, strict=True)))
    made_by = {"format": FORMAT, "architecture": IMPORTED, "digest": digest}
    return Store(cache_dir, made_by | variant(backbone.precision, backbone.storage))


def space_to_import(backbone: Backbone, store: Store) -> int:
    """About how many bytes `store` has still to take of the backbone's files."""
    if (store.folder / _CONTENTS).exists():
        return 0
    as_float16 = sum(map(stored_size, list_files(backbone.files)))
    return max(0, as_float16 // (2 if backbone.storage == INT8 else 1) - store.size_on_disk())


def import_features(backbone: Backbone, cache_dir: Path) -> tuple[Store, dict[str, str]]:
    """The filled store, and the key of each name in the backbone's files."""
    store = open_imported(backbone, cache_dir)
    if (contents := _finished(store)) is None:
        with store.writing_alone() as partial:  # a second job waits here, and then finds the work done
            contents = _finished(store) or _copy(backbone, store, partial)
    backbone.describe_imported(store.made_by["digest"], contents["channels"])
    return store, contents["keys"]


def _finished(store: Store) -> dict[str, Any] | None:
    contents = read_note(store.folder / _CONTENTS)
    store.refresh()
    return contents if contents and all(key in store for key in contents["keys"].values()) else None


def _copy(backbone: Backbone, store: Store, partial: Path) -> dict[str, Any]:
    files = list_files(backbone.files)
    (store.folder / _CONTENTS).unlink(missing_ok=True)  # if it is there, some of its shards are not
    store.announce("Importing features", space_to_import(backbone, store))
    keys: dict[str, str] = {}
    pending: list[Features] = []
    size = channels = 0
    for features in progress(_consistent(files), "Importing", "images"):
        keys[features.name] = digest_value(features.name)
        channels = features.values.shape[1]
        if keys[features.name] not in store:
            pending.append(features)
            size += features.values.nbytes
        if len(pending) == stores.SHARD_IMAGES or size >= stores.SHARD_BYTES:
            _write(store, pending, keys, partial)
            pending, size = [], 0
    if pending:
        _write(store, pending, keys, partial)
    if not keys:
        raise VQAError(f"{files[0]} holds no features.")
    contents = {"format": FORMAT, "channels": channels, "keys": keys}
    with replacing(store.folder / _CONTENTS) as temporary:
        temporary.write_text(json.dumps(contents), encoding="utf-8")
    store.refresh()
    return contents


def _write(store: Store, images: Sequence[Features], keys: Mapping[str, str], partial: Path) -> None:
    write_shard(
        store.folder,
        store.made_by,
        [keys[image.name] for image in images],
        [image.values for image in images],
        images[0].shape,
        [image.boxes for image in images if image.boxes is not None] or None,
        partial=partial,
    )


def _consistent(files: Sequence[Path]) -> Iterator[Features]:
    """Every image of the files, once. All must have one layout, and repeats must agree."""
    seen: dict[str, str] = {}
    first: tuple[str, str] | None = None
    for file in files:
        for features in read_features(file):
            first = first or (features.name, features.layout)
            if features.layout != first[1]:
                raise VQAError(
                    f"{file}: image {features.name} has {features.layout}, but {first[0]} has {first[1]}. "
                    "Import features of one kind."
                )
            digest = features.digest()
            if features.name not in seen:
                seen[features.name] = digest
                yield features
            elif seen[features.name] != digest:
                raise VQAError(
                    f"{file}: image {features.name} comes twice, with different features. Keep one."
                )


def match_images(images: Iterable[str], keys: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Each image's key, and the reason for each image that has none.

    Names are compared whole, then without folders and extension, then by the number that they end in
    (`COCO_val2014_000000000042.jpg` is 42). A looser rule never gives two images the same features.
    """
    matched: dict[str, str] = {}
    problems: dict[str, str] = {}
    free_images, free_names = list(images), list(keys)
    for rule in (_whole, _without_extension, _stem, _number):
        names_by_form, images_by_form = defaultdict(list), defaultdict(list)
        for name in free_names:
            names_by_form[rule(name)].append(name)
        for image in free_images:
            images_by_form[rule(image)].append(image)
        used: set[str] = set()
        for form, rivals in images_by_form.items():
            names = names_by_form.get(form, []) if form is not None else []
            names = [name for name in names if any(_may_match(rule, name, image) for image in rivals)]
            if len(names) == len(rivals) == 1:
                matched[rivals[0]] = keys[names[0]]
            elif names:
                for image in rivals:
                    problems[image] = (
                        f"{image}: ambiguous; the data set has {', '.join(rivals[:3])} and the imported "
                        f"features have {', '.join(names[:3])}. Name the features as the data set does."
                    )
            used.update(names)
        free_images = [image for image in free_images if image not in matched and image not in problems]
        free_names = [name for name in free_names if name not in used]
        if not free_images:
            break
    example = next(iter(keys))
    problems |= {
        image: f"{image}: not in the imported features (named like {example})" for image in free_images
    }
    return matched, problems


def _may_match(rule: Callable[[str], str | None], name: str, image: str) -> bool:
    """Rejects a loose match whose folders or prefixes differ: `train/0` and `test/0`, or `a_7` and `b_7`."""
    if rule is _number and not (_stem(name).isdecimal() or _stem(image).isdecimal()):
        return False
    folders = [_whole(path).split("/")[-2:-1] for path in (name, image)]
    return not all(folders) or folders[0] == folders[1]


def _whole(name: str) -> str:
    return name.replace("\\", "/").removeprefix("./")


def _without_extension(name: str) -> str:
    return re.sub(r"\.(jpe?g|png|bmp|gif|tiff?|webp)$", "", _whole(name), flags=re.IGNORECASE)


def _stem(name: str) -> str:
    return _without_extension(name).rpartition("/")[2]


def _number(name: str) -> str | None:
    digits = re.search(r"(?<![0-9])[0-9]+$", _stem(name))
    return None if digits is None else digits[0].lstrip("0")
