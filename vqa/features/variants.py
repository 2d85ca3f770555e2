"""One network's stores, which differ in precision and storage: which to use, and one from another."""

from collections.abc import Collection
from pathlib import Path

import torch

from vqa.devices import device_kind
from vqa.features.backbone import Backbone
from vqa.features.cache.shards import FLOAT16, write_shard
from vqa.features.cache.store import Store
from vqa.features.extractor import grid_bytes, images_per_shard
from vqa.features.precision import AUTO, BFLOAT16, FLOAT32, has_native_bf16
from vqa.progress import progress


def candidate_stores(backbone: Backbone, cache_dir: Path, storage: str | None = None) -> dict[str, Store]:
    """The store of each precision that the backbone may still take, not yet read."""
    precisions = [FLOAT32, BFLOAT16] if backbone.precision == AUTO else [backbone.precision]
    return {precision: Store(cache_dir, backbone.identity(precision, storage)) for precision in precisions}


def choose_store(backbone: Backbone, keys: Collection[str], cache_dir: Path, accelerator: str) -> Store:
    """The store for these images. It settles `precision=auto`: the one that has most of them already,
    or else bfloat16 where it is native and the network is not convolutional."""
    stores = candidate_stores(backbone, cache_dir)
    missing: dict[str, list[str]] = {}
    for precision, store in stores.items():
        missing[precision] = _lacking(store, keys)
        if not missing[precision]:
            backbone.precision = precision
            return store
    if backbone.storage != FLOAT16:  # what can be converted is as good as there
        for precision, source in candidate_stores(backbone, cache_dir, FLOAT16).items():
            missing[precision] = _lacking(source, missing[precision])
    best = min(missing, key=lambda precision: len(missing[precision]))
    is_free_choice = backbone.precision == AUTO and len(missing[best]) == len(keys)
    if is_free_choice and has_native_bf16(torch.device(device_kind(accelerator))):
        # bfloat16 moves ResNet-50's features by 9%. A transformer's one convolution cuts its patches.
        convolutions = sum(isinstance(layer, torch.nn.Conv2d) for layer in backbone.load().modules())
        best = FLOAT32 if convolutions > 1 else BFLOAT16
    backbone.precision = best
    return stores[best]


def convert_from_float16(backbone: Backbone, store: Store, keys: Collection[str], cache_dir: Path) -> None:
    """Fills an int8 store with those of these images that the network's float16 store holds."""
    if backbone.storage == FLOAT16 or all(key in store for key in keys):
        return
    source = Store(cache_dir, backbone.identity(storage=FLOAT16)).refresh()
    if not any(key in source and key not in store for key in keys):
        return
    with store.writing_alone() as partial:
        wanted = [key for key in keys if key in source and key not in store]
        if not wanted:  # another job has done it meanwhile
            return
        work = f"Converting the features of {len(wanted):,} images from {source.folder}"
        store.announce(work, len(wanted) * grid_bytes(backbone))
        grids = source.grids({key: key for key in wanted})
        step = images_per_shard(backbone)
        for start in progress(range(0, len(wanted), step), "Converting", "shards"):
            part = wanted[start : start + step]
            values = grids.read(range(start, start + len(part))).values.numpy()
            write_shard(store.folder, store.made_by, part, list(values), grids.shape, partial=partial)
    store.refresh()


def _lacking(store: Store, keys: Collection[str]) -> list[str]:
    store.refresh()
    return [key for key in keys if key not in store]
