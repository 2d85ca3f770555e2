"""Running the backbone over images, on one device or several, and writing the shards."""

import contextlib
import math
import os
import sys
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from time import sleep
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from vqa.cluster import usable_cores
from vqa.digests import digest_file
from vqa.errors import VQAError
from vqa.features.backbone import Backbone
from vqa.features.cache import store as stores
from vqa.features.cache.shards import region_bytes, write_shard
from vqa.features.cache.store import Claim, Store
from vqa.features.images import open_image
from vqa.features.precision import arithmetic
from vqa.features.views import digest_in, view_of

_POLL_SECONDS = 0.2
_MOST_DECODERS = 32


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


def _extract_on_rank(fabric: Any, backbone: Backbone, paths: Mapping[str, Path], cache_dir: Path) -> None:
    with contextlib.suppress(VQAError):  # the parent meets the same fault, and reports it once
        store = Store(cache_dir, backbone.identity())
        extractor = Extractor(backbone, store, paths, fabric.device)
        extractor.run(processes=fabric.world_size, quiet=fabric.local_rank > 0)


def batch_size_on(device: torch.device) -> int:
    return 8 if device.type == "cpu" else 64


def background_writes_on(device: torch.device) -> int:
    """How many shards may be on their way to disk while the next is encoded. A CPU would gain nothing."""
    return 0 if device.type == "cpu" else 4


class Extractor:
    """One process's share of the work: claim a shard's worth of images, decode, encode, write, repeat."""

    def __init__(
        self, backbone: Backbone, store: Store, paths: Mapping[str, Path], device: torch.device
    ) -> None:
        self.backbone = backbone
        self.store = store
        self.paths = paths
        self.device = device
        self.batch_size = batch_size_on(device)  # halved whenever the device runs out of memory
        self.network = backbone.load(device)
        self.unreadable: dict[str, str] = {}

    def run(self, processes: int = 1, quiet: bool = False) -> dict[str, str]:
        """Returns once every image is stored, by whichever process, or known to be unreadable."""
        limit = min(images_per_shard(self.backbone), math.ceil(len(self.paths) / processes))
        threads = max(1, min(_MOST_DECODERS, usable_cores() // processes))
        with (
            tqdm(
                total=len(self.paths), desc="Extracting", unit="image", smoothing=0.05, disable=quiet or None
            ) as bar,
            ThreadPoolExecutor(threads) as decoders,
            ThreadPoolExecutor(background_writes_on(self.device) + 1) as writers,
        ):
            self.bar = bar
            self.decoders = decoders
            self.writers = writers
            while queue := deque(k for k in self.paths if k not in self.store and k not in self.unreadable):
                bar.update(len(self.paths) - len(queue) - bar.n)  # counts what other processes have done
                if not self._drain(queue, limit):
                    sleep(_POLL_SECONDS)  # the rest is claimed; if its owner dies, it falls to us
                self.store.refresh()
            bar.update(len(self.paths) - bar.n)
        return self.unreadable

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
        batches: list[torch.Tensor] = []
        for start in range(0, len(claim.keys), step):
            wanted = claim.keys[start : start + step]
            good = {key: pixels for key in wanted if (pixels := next(decoded)) is not None}
            batches += self._forward_what_fits(list(good.values()))
            keys += good
            claim.renew()
            self.bar.update(len(wanted))
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        return keys, [grid for batch in batches for grid in batch.numpy()]

    def _forward_what_fits(self, pictures: list[np.ndarray]) -> list[torch.Tensor]:
        batches = []
        while part := pictures[: self.batch_size]:
            try:
                batches.append(self._forward(part))
            except torch.OutOfMemoryError:
                if len(part) == 1:
                    raise VQAError(
                        f"{self.device} has too little free memory to run {self.backbone.name} on one "
                        "picture. Free some, or choose a smaller backbone.size."
                    ) from None
                self.batch_size = len(part) // 2
                tqdm.write(f"Out of memory: going on with {self.batch_size} images a batch.", sys.stderr)
            else:
                pictures = pictures[len(part) :]
        return batches

    def _forward(self, pictures: list[np.ndarray]) -> torch.Tensor:
        """[pictures, regions, channels] on the host. From a GPU, it is filled once that has caught up."""
        on_gpu = self.device.type == "cuda"
        batch = torch.empty(len(pictures), *pictures[0].shape, dtype=torch.uint8, pin_memory=on_gpu)
        np.stack(pictures, out=batch.numpy())
        with arithmetic(self.device, self.backbone.precision):
            grids = self.network(batch.to(self.device, non_blocking=on_gpu))
        return grids.flatten(1, 2).to("cpu", non_blocking=on_gpu)

    def _decode(self, key: str) -> np.ndarray | None:
        path = self.paths[key]
        try:
            image = open_image(path)
            if digest_file(path) != digest_in(key):
                raise VQAError(f"{path} changed while features were being extracted.")
        except (VQAError, OSError) as error:
            self.unreadable[key] = str(error)
            return None
        return self.backbone.pixels(view_of(image, key))

    def _write(self, claim: Claim, keys: list[str], grids: list[np.ndarray]) -> None:
        try:
            if keys:
                store = self.store
                write_shard(
                    store.folder, store.made_by, keys, grids, self.network.shape, partial=claim.partial
                )
        finally:
            self.store.release(claim)
