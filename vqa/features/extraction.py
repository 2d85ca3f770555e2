"""Makes sure that the store holds a grid for every image, and returns their reader."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import torch

from vqa.devices import choose_device
from vqa.digests import digest_bytes, digest_files
from vqa.errors import VQAError
from vqa.features.backbone import Backbone
from vqa.features.cache.grids import Grids
from vqa.features.cache.shards import FLOAT16
from vqa.features.cache.store import Store
from vqa.features.extractor import Extractor, ImageFiles, extract_on_devices, grid_bytes
from vqa.features.images import Reading
from vqa.features.importing.imported import import_features, match_images, open_imported, space_to_import
from vqa.features.survey import image_keys
from vqa.features.variants import candidate_stores, choose_store, convert_from_float16
from vqa.features.views import image_in, view_key, view_name
from vqa.files import replacing
from vqa.progress import progress, say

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
    reading: Reading | None = None,
    digests: Sequence[str | OSError] | None = None,
) -> Grids:
    """Extract what the cache lacks. Any number of processes may do so at once: they share the work.

    `devices` is how many of this machine's to use, or which. The images of `with_views` also get the
    backbone's further views, which follow the whole images under their `view_name`. `digests` are the
    files', if they are already known.
    """
    if not images:
        raise VQAError("There are no images to get features for: the data set has no questions.")
    if backbone.needs_images:
        files = ImageFiles(reading or Reading())
        digests = digests or digest_files(list(images.values()), cache_dir)
        keys, problems = _find_keys(images, digests, files, cache_dir)
        is_refused = bool(problems) and not skip_bad_images
        for image in [image for image in with_views if image in keys and not is_refused]:
            for number in range(1, backbone.views + 1):
                key = keys[view_name(image, number)] = view_key(keys[image], number, backbone.flip)
                files.paths[key] = images[image]
        backbone.load_cached_description(cache_dir)
        store = choose_store(backbone, files.paths, cache_dir, accelerator)
        convert_from_float16(backbone, store, files.paths, cache_dir)
        if is_refused:  # corrupt files are listed with the missing ones, and nothing is extracted
            for key in progress(files.lacking(store), "Checking", "images"):
                files.open(key)
        elif files.has_work(store):
            store = _fill(backbone, store, files, cache_dir, devices, accelerator)
        backbone.cache_description(cache_dir)
        for name in [name for name, key in keys.items() if key in files.unreadable]:
            image, key = image_in(name), keys[name]  # copies of a file were opened under one of their names
            problems[image] = files.unreadable[key].replace(str(files.paths[key]), str(images[image]))
    else:
        store, names = import_features(backbone, cache_dir)
        keys, problems = match_images(images, names)
    in_order = dict.fromkeys([*images, *keys])  # in the data set's order, and then the views
    usable = {name: keys[name] for name in in_order if image_in(name) not in problems}
    if problems := {image: problems[image] for image in images if image in problems}:
        if not skip_bad_images or len(problems) == len(images):
            raise _bad_images(problems, len(images), cache_dir)
        say(f"Skipping {len(problems):,} of {len(images):,} images: missing or unreadable.")
    return store.grids(usable, list(problems))


def space_needed(backbone: Backbone, images: int, cache_dir: Path) -> int:
    """The bytes that the grids of that many images take, less what their store holds already.

    It needs no image, and so cannot tell if the store holds another data set's; extraction checks again.
    Unless the cache has a note of the grids' shape, it loads the network.
    """
    if not backbone.needs_images:
        return space_to_import(backbone, open_imported(backbone, cache_dir))
    backbone.load_cached_description(cache_dir)
    backbone.cache_description(cache_dir)
    held = max(store.size_on_disk() for store in candidate_stores(backbone, cache_dir).values())
    return max(0, images * grid_bytes(backbone) - held)


def verify_grids(backbone: Backbone, cache_dir: Path, repair: bool = False) -> int:
    """Check every byte of the shards that a backbone may read. `repair` deletes the damaged ones, so that
    the next `prepare_grids` extracts their images again. Returns their number."""
    if not backbone.needs_images:
        return open_imported(backbone, cache_dir).verify(repair)
    backbone.load_cached_description(cache_dir)
    return sum(
        store.verify(repair)
        for storage in dict.fromkeys([backbone.storage, FLOAT16])
        for store in candidate_stores(backbone, cache_dir, storage).values()
    )


def _find_keys(
    images: Mapping[str, Path], digests: Sequence[str | OSError], files: ImageFiles, cache_dir: Path
) -> tuple[dict[str, str], dict[str, str]]:
    """Each image's key, under which `files` gains its path, and the problem of each image that has none."""
    keys, problems = {}, {}
    found = image_keys(list(images.values()), digests, files.reading, cache_dir)
    for (image, path), key in zip(images.items(), found, strict=True):
        if isinstance(key, OSError):
            problems[image] = f"{path}: {key.strerror}"
        else:
            keys[image], files.paths[key] = key, path
    if not keys:
        raise _bad_images(problems, len(images), cache_dir)
    return keys, problems


def _fill(
    backbone: Backbone,
    store: Store,
    files: ImageFiles,
    cache_dir: Path,
    devices: int | Sequence[int],
    accelerator: str,
) -> Store:
    backbone.load()
    if backbone.identity() != store.made_by:  # the hub has other weights now than it had for these grids
        store = Store(cache_dir, backbone.identity()).refresh()
    backbone.cache_description(cache_dir)
    count = len(files.lacking(store))
    indices = list(range(devices) if isinstance(devices, int) else devices)[:count]
    device = choose_device(accelerator, devices)
    work = f"Extracting {backbone.name} features ({backbone.precision}) of {count:,} images"
    store.announce(work, count * grid_bytes(backbone))
    if len(indices) > 1:
        extract_on_devices(device.type, indices, backbone, files, cache_dir)
    if files.has_work(store.refresh()):
        Extractor(backbone, store, files, device).run()
        backbone.load("cpu")  # leaves the device's memory to training
        torch.cuda.empty_cache()
    return Store(cache_dir, store.made_by).refresh()  # a new one notes the new shards for the next start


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
