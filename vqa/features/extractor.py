"""Running the backbone over images, on one device or several, and writing the shards."""

import contextlib
import math
import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from time import sleep
from typing import Any

import numpy as np
import torch
from PIL import Image

from vqa.cluster import usable_cores
from vqa.digests import digest_file
from vqa.errors import VQAError
from vqa.features.backbone import Backbone
from vqa.features.cache import store as stores
from vqa.features.cache.shards import region_bytes, write_shard
from vqa.features.cache.store import Claim, Store
from vqa.features.images import Reading
from vqa.features.precision import arithmetic
from vqa.features.views import digest_in, view_of
from vqa.progress import progress, say

_POLL_SECONDS = 0.2
_MOST_DECODERS = 32
_LARGE_IMAGE = 384  # pixels a side


@dataclass
class ImageFiles:
    """The file behind each key of a store, and what is wrong with those that could not be read."""

    reading: Reading
    paths: dict[str, Path] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)

    def lacking(self, store: Store) -> list[str]:
        return [key for key in self.paths if key not in store and key not in self.unreadable]

    def has_work(self, store: Store) -> bool:
        """Whether the store lacks a readable image. Corrupt files alone must not load the network."""
        return any(self.open(key) is not None for key in self.lacking(store))

    def open(self, key: str) -> Image.Image | None:
        path = self.paths[key]
        try:
            image = self.reading.open(path)
            if digest_file(path) != digest_in(key):
                raise VQAError(f"{path} changed while features were being extracted.")
        except (VQAError, OSError) as error:
            self.unreadable[key] = str(error)
            return None
        return view_of(image, key)


def grid_bytes(backbone: Backbone) -> int:
    description = backbone.describe()
    cached = description.get("cached", description)  # with `tune`, not the grid but the blocks' input
    return math.prod(cached["shape"]) * region_bytes(cached["channels"], backbone.storage)


def images_per_shard(backbone: Backbone) -> int:
    return max(1, min(stores.SHARD_IMAGES, stores.SHARD_BYTES // grid_bytes(backbone)))


def extract_on_devices(kind: str, indices: list[int], *arguments: Any) -> None:
    from lightning_fabric import Fabric
    from lightning_fabric.plugins.environments import LightningEnvironment

    if kind != "cpu" and max(indices) >= (present := torch.cuda.device_count() if kind == "cuda" else 1):
        raise VQAError(f"The devices {indices} were asked for, and this machine has {present}.")
    devices = indices if kind == "cuda" else len(indices)
    port = os.environ.pop("MASTER_PORT", None)  # Fabric would take training's port, and leave its own behind
    try:
        # Each node spawns its own processes, whatever Slurm says: nodes meet only through the store.
        fabric = Fabric(
            accelerator=kind, devices=devices, strategy="ddp_spawn", plugins=LightningEnvironment()
        )
        fabric.launch(_extract_on_rank, *arguments)  # type: ignore[arg-type]
    finally:
        os.environ.pop("MASTER_PORT", None)
        if port is not None:
            os.environ["MASTER_PORT"] = port


def _extract_on_rank(fabric: Any, backbone: Backbone, files: ImageFiles, cache_dir: Path) -> None:
    with contextlib.suppress(VQAError):  # the parent meets the same fault, and reports it once
        extractor = Extractor(backbone, Store(cache_dir, backbone.identity()).refresh(), files, fabric.device)
        extractor.run(processes=fabric.world_size, quiet=fabric.local_rank > 0)


def batch_size_on(device: torch.device, image_size: int = 0) -> int:
    """A CPU is a fifth faster on large images one at a time, as less of their work falls out of its cache."""
    if device.type != "cpu":
        return 64
    return 1 if image_size >= _LARGE_IMAGE else 8


def background_writes_on(device: torch.device) -> int:
    """How many shards may be on their way to disk while the next is encoded. A CPU would gain nothing."""
    return 0 if device.type == "cpu" else 4


class Extractor:
    """One process's share of the work: claim a shard's worth of images, decode, encode, write, repeat."""

    def __init__(self, backbone: Backbone, store: Store, files: ImageFiles, device: torch.device) -> None:
        self.backbone = backbone
        self.store = store
        self.files = files
        self.device = device
        self.network = backbone.load(device)
        self.batch_size = batch_size_on(device, backbone.describe()["size"])  # halved when memory runs out

    def run(self, processes: int = 1, quiet: bool = False) -> None:
        """Returns once every image is stored, by whichever process, or known to be unreadable."""
        total = len(self.files.lacking(self.store))
        limit = min(images_per_shard(self.backbone), math.ceil(total / processes))
        threads = max(1, min(_MOST_DECODERS, usable_cores() // processes))
        with (
            progress(None, "Extracting", "images", total, quiet) as self.bar,
            ThreadPoolExecutor(threads) as self.decoders,
            ThreadPoolExecutor(background_writes_on(self.device) + 1) as self.writers,
        ):
            while queue := deque(self.files.lacking(self.store)):
                self.bar.update(total - len(queue) - self.bar.n)  # counts what other processes have done
                if not self._drain(queue, limit):
                    sleep(_POLL_SECONDS)  # the rest is claimed; if its owner dies, it falls to us
                self.store.refresh()

    def _drain(self, queue: deque[str], limit: int) -> bool:
        """Extract all of `queue` that no one else has claimed. Returns whether there was any."""
        writing: deque[Future[None]] = deque()
        has_claimed = False
        while queue:
            waiting = len(queue)
            if (claim := self.store.claim(queue, limit)) is None:
                break
            has_claimed = True
            self.bar.update(waiting - len(queue) - len(claim.keys))
            try:
                keys, grids = self._encode(claim)
            except BaseException:
                self.store.release(claim)
                raise
            writing.append(self.writers.submit(self._write, claim, keys, grids))
            if len(writing) > background_writes_on(self.device):
                writing.popleft().result()
        for write in writing:
            write.result()
        return has_claimed

    def _encode(self, claim: Claim) -> tuple[list[str], list[np.ndarray]]:
        decoded = self.decoders.map(self._decode, claim.keys)
        step = self.batch_size
        keys: list[str] = []
        # One block for the shard: a small one for each batch would split the heap that the network reuses.
        shape = len(claim.keys), math.prod(self.network.shape), self.network.channels
        grids = torch.empty(shape, dtype=torch.float16, pin_memory=self.device.type == "cuda")
        for start in range(0, len(claim.keys), step):
            wanted = claim.keys[start : start + step]
            good = {key: pixels for key in wanted if (pixels := next(decoded)) is not None}
            self._forward_what_fits(list(good.values()), grids[len(keys) :])
            keys += good
            claim.renew()
            self.bar.update(len(wanted))
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        return keys, list(grids[: len(keys)].numpy())

    def _forward_what_fits(self, images: list[np.ndarray], grids: torch.Tensor) -> None:
        while part := images[: self.batch_size]:
            try:
                self._forward(part, grids[: len(part)])
            except RuntimeError as error:
                if "out of memory" not in str(error):  # Apple's MPS does not raise torch.OutOfMemoryError
                    raise
                if len(part) == 1:
                    raise VQAError(
                        f"{self.device} has too little free memory to run {self.backbone.name} on one "
                        "image. Free some, or choose a smaller backbone.size."
                    ) from None
                self.batch_size = len(part) // 2
                say(f"Out of memory: going on with {self.batch_size} images a batch.")
            else:
                images, grids = images[len(part) :], grids[len(part) :]

    def _forward(self, images: list[np.ndarray], grids: torch.Tensor) -> None:
        """Fills `grids`, [images, regions, channels] on the host: from a GPU, once that has caught up."""
        on_gpu = self.device.type == "cuda"
        batch = torch.empty(len(images), *images[0].shape, dtype=torch.uint8, pin_memory=on_gpu)
        np.stack(images, out=batch.numpy())
        with arithmetic(self.device, self.backbone.precision):
            values = self.network(batch.to(self.device, non_blocking=on_gpu))
        grids.copy_(values.flatten(1, 2), non_blocking=on_gpu)

    def _decode(self, key: str) -> np.ndarray | None:
        image = self.files.open(key)
        return None if image is None else self.backbone.pixels(image)

    def _write(self, claim: Claim, keys: list[str], grids: list[np.ndarray]) -> None:
        try:
            if keys:
                store = self.store
                write_shard(
                    store.folder, store.made_by, keys, grids, self.network.shape, partial=claim.partial
                )
        finally:
            self.store.release(claim)
