"""Makes sure that the store holds a grid for every image, and returns their reader."""

import contextlib
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import torch
from tqdm import tqdm

from vqa.devices import device_kind, own_gpu
from vqa.digests import digest_bytes, digest_files
from vqa.errors import VQAError
from vqa.features.backbone import Backbone
from vqa.features.cache.grids import Grids
from vqa.features.cache.shards import FLOAT16
from vqa.features.cache.store import Store
from vqa.features.extractor import Extractor, extract_on_devices, grid_bytes
from vqa.features.images import open_image
from vqa.features.importing.imported import import_features, match_images, open_imported, space_to_import
from vqa.features.variants import candidate_stores, choose_store, convert_from_float16
from vqa.features.views import image_in, view_key, view_name
from vqa.files import replacing

_LISTED = 20  # bad images named in a message


def prepare_grids(
    backbone: Backbone,
    images: Mapping[str, Path],
    cache_dir: Path,
    *,
    devices: int | Sequence[int] = 1,
    accelerator: str = "auto",
    skip_bad_images: bool = False,
    with_views: Collection[str] = (),
) -> Grids:
    """Extract what the cache lacks. Any number of processes may do so at once: they share the work.

    `devices` is how many of this machine's to use, or which. The images of `with_views` also get the
    backbone's further views, which follow the whole pictures under their `view_name`.
    """
    if not images:
        raise VQAError("There are no images to get features for: the data set has no questions.")
    if backbone.needs_images:
        store, keys, problems = _extract(
            backbone, images, with_views, cache_dir, devices, accelerator, skip_bad_images
        )
    else:
        store, names = import_features(backbone, cache_dir)
        keys, problems = match_images(images, names)
    in_order = dict.fromkeys([*images, *keys])  # in the data set's order, and then the views
    usable = {name: keys[name] for name in in_order if image_in(name) not in problems}
    if problems := {image: problems[image] for image in images if image in problems}:
        if not skip_bad_images or len(problems) == len(images):
            raise _bad_images(problems, len(images), cache_dir)
        print(
            f"Skipping {len(problems):,} of {len(images):,} images: missing or unreadable.", file=sys.stderr
        )
    return store.grids(usable, list(problems))


def space_needed(backbone: Backbone, images: int, cache_dir: Path) -> int:
    """The bytes that the grids of that many pictures take, less what their store holds already.

    It needs no picture, and so cannot tell if the store holds another data set's; extraction checks again.
    Unless the cache has a note of the grids' shape, it loads the network.
    """
    if not backbone.needs_images:
        return space_to_import(backbone, open_imported(backbone, cache_dir))
    backbone.recall(cache_dir)
    backbone.remember(cache_dir)
    held = max(store.size_on_disk() for store in candidate_stores(backbone, cache_dir).values())
    return max(0, images * grid_bytes(backbone) - held)


def verify_grids(backbone: Backbone, cache_dir: Path, repair: bool = False) -> int:
    """Check every byte of the shards that a backbone may read. `repair` deletes the damaged ones, so that
    the next `prepare_grids` extracts their images again. Returns their number."""
    if not backbone.needs_images:
        return open_imported(backbone, cache_dir).verify(repair)
    backbone.recall(cache_dir)
    return sum(
        store.verify(repair)
        for storage in dict.fromkeys([backbone.storage, FLOAT16])
        for store in candidate_stores(backbone, cache_dir, storage).values()
    )


def _extract(
    backbone: Backbone,
    images: Mapping[str, Path],
    with_views: Collection[str],
    cache_dir: Path,
    devices: int | Sequence[int],
    accelerator: str,
    skip: bool,
) -> tuple[Store, dict[str, str], dict[str, str]]:
    """The store, each image's key in it, and what is wrong with each image that is not in it."""
    keys: dict[str, str] = {}
    problems: dict[str, str] = {}
    paths: dict[str, Path] = {}  # by key: copies of a picture are extracted once
    for (image, path), digest in zip(
        images.items(), digest_files(list(images.values()), cache_dir), strict=True
    ):
        if isinstance(digest, OSError):
            problems[image] = f"{path}: {digest.strerror}"
        else:
            keys[image] = digest
            paths[digest] = path
    if not keys:
        raise _bad_images(problems, len(images), cache_dir)
    if skip or not problems:  # else the run is to be refused
        for image in [image for image in with_views if image in keys]:
            for number in range(1, backbone.views + 1):
                key = keys[view_name(image, number)] = view_key(keys[image], number, backbone.flip)
                paths[key] = images[image]

    backbone.recall(cache_dir)
    store = choose_store(backbone, paths, cache_dir, accelerator)
    convert_from_float16(backbone, store, paths, cache_dir)
    unreadable: dict[str, str] = {}
    # Corrupt files come to light as they are extracted. If the run is to be refused anyway, only look.
    if problems and not skip:
        for key, path in tqdm(
            paths.items(), desc="Checking images", unit="image", delay=2, leave=False, disable=None
        ):
            if key not in store and (problem := _problem_with(path)):
                unreadable[key] = problem
    elif _has_work(store, paths, unreadable):
        backbone.load()
        if backbone.identity() != store.made_by:  # the hub has other weights now than it had for these grids
            store = Store(cache_dir, backbone.identity()).refresh()
        backbone.remember(cache_dir)
        _fill(backbone, store, paths, unreadable, cache_dir, devices, accelerator)
        store = Store(cache_dir, store.made_by).refresh()  # notes the new shards for the next start
    backbone.remember(cache_dir)
    for name, key in keys.items():
        if key in unreadable:  # files with the same bytes were opened once, under one of their names
            image = image_in(name)
            problems[image] = unreadable[key].replace(str(paths[key]), str(images[image]))
    return store, keys, problems


def _has_work(store: Store, paths: Mapping[str, Path], unreadable: dict[str, str]) -> bool:
    """Whether a readable image is missing from the store. Corrupt ones alone do not load the network."""
    for key, path in paths.items():
        if key not in store and key not in unreadable:
            if (problem := _problem_with(path)) is None:
                return True
            unreadable[key] = problem
    return False


def _problem_with(path: Path) -> str | None:
    try:
        open_image(path)
    except (VQAError, OSError) as error:
        return str(error)
    return None


def _fill(
    backbone: Backbone,
    store: Store,
    paths: Mapping[str, Path],
    unreadable: dict[str, str],
    cache_dir: Path,
    devices: int | Sequence[int],
    accelerator: str,
) -> None:
    missing = {key: path for key, path in paths.items() if key not in store and key not in unreadable}
    kind = device_kind(accelerator)
    indices = list(range(devices) if isinstance(devices, int) else devices)[: len(missing)]
    device = (
        torch.device(kind, own_gpu() if devices == 1 else indices[0])
        if kind == "cuda"
        else torch.device(kind)
    )
    work = f"Extracting {backbone.name} features ({backbone.precision}) of {len(missing):,} images"
    store.announce(work, len(missing) * grid_bytes(backbone))
    if len(indices) > 1:
        extract_on_devices(kind, indices, backbone, missing, cache_dir)
    if _has_work(store.refresh(), missing, unreadable):
        unreadable |= Extractor(backbone, store, missing, device).run()
        backbone.load("cpu")  # leaves the device's memory to training
        torch.cuda.empty_cache()


def _bad_images(problems: Mapping[str, str], total: int, cache_dir: Path) -> VQAError:
    lines = list(problems.values())
    message = [f"{len(lines):,} of {total:,} images are missing or unreadable:"]
    message += [f"  {line}" for line in lines[:_LISTED]]
    if len(lines) > _LISTED:
        text = "\n".join(lines).encode(errors="backslashreplace")
        listing = cache_dir / "features" / "bad-images" / f"{digest_bytes(text)[:8]}.txt"
        message.append(f"  and {len(lines) - _LISTED:,} more.")
        with contextlib.suppress(OSError):
            with replacing(listing) as temporary:
                temporary.write_bytes(text)
            message[-1] += f" All are listed in {listing}"
    if len(lines) == total:
        message.append("None can be used: check that this is the right place for the data set's images.")
    else:
        message.append("Mend them, or pass skip_bad_images=true to leave their questions out.")
    return VQAError("\n".join(message))
