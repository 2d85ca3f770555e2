"""Makes sure that the store holds a grid for every image, and returns their reader."""

import contextlib
import math
import os
import sys
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from time import sleep
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from vqa.errors import VQAError
from vqa.features import store as stores
from vqa.features.backbone import Backbone
from vqa.features.files import digest_bytes, digest_file, digest_files
from vqa.features.grids import Grids
from vqa.features.images import open_image
from vqa.features.imported import import_features, match_images, open_imported
from vqa.features.shards import VALUE_TYPE, write_shard
from vqa.features.store import Claim, Store, in_units
from vqa.files import replacing

_LISTED = 20  # bad images named in a message
_POLL_SECONDS = 0.2


def prepare_grids(
    backbone: Backbone,
    images: Mapping[str, Path],
    cache_dir: Path,
    *,
    devices: int | Sequence[int] = 1,
    accelerator: str = "auto",
    skip_bad_images: bool = False,
) -> Grids:
    """Extract what the cache lacks. Any number of processes may do so at once: they share the work.

    `devices` is how many of this machine's to use, or which.
    """
    if not images:
        raise VQAError("There are no images to get features for: the data set has no questions.")
    if backbone.needs_images:
        store, keys, problems = _extract(backbone, images, cache_dir, devices, accelerator, skip_bad_images)
    else:
        store, names = import_features(backbone, cache_dir)
        keys, problems = match_images(images, names)
    if problems:
        problems = {image: problems[image] for image in images if image in problems}
        if not skip_bad_images or len(problems) == len(images):
            raise _bad_images(problems, len(images), cache_dir)
        print(
            f"Skipping {len(problems):,} of {len(images):,} images: missing or unreadable.", file=sys.stderr
        )
    return store.grids({image: keys[image] for image in images if image not in problems}, list(problems))


def verify_grids(backbone: Backbone, cache_dir: Path, repair: bool = False) -> int:
    """Check every byte of a backbone's shards. `repair` deletes the damaged ones, so that the next
    `prepare_grids` extracts their images again. Returns their number."""
    if not backbone.needs_images:
        return open_imported(backbone, cache_dir).verify(repair)
    backbone.recall(cache_dir)
    return Store(cache_dir, backbone.identity()).verify(repair)


def _extract(
    backbone: Backbone,
    images: Mapping[str, Path],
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

    backbone.recall(cache_dir)
    store = Store(cache_dir, backbone.identity()).refresh()
    unreadable: dict[str, str] = {}
    # Corrupt files come to light as they are extracted. If the run is to be refused anyway, only look.
    if problems and not skip:
        for key, path in tqdm(paths.items(), desc="Checking images", unit="image", delay=2, leave=False):
            if key not in store and (problem := _problem_with(path)):
                unreadable[key] = problem
    elif _has_work(store, paths, unreadable):
        backbone.load()
        if backbone.identity() != store.made_by:  # the hub has other weights now than it had for these grids
            store = Store(cache_dir, backbone.identity()).refresh()
        backbone.remember(cache_dir)
        _fill(backbone, store, paths, unreadable, cache_dir, devices, accelerator)
    backbone.remember(cache_dir)
    for image, key in keys.items():
        if key in unreadable:  # files with the same bytes were opened once, under one of their names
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
    kind = _device_kind(accelerator)
    indices = list(range(devices) if isinstance(devices, int) else devices)[: len(missing)]
    device = (
        torch.device(kind, _own_gpu() if devices == 1 else indices[0])
        if kind == "cuda"
        else torch.device(kind)
    )
    needed = len(missing) * _grid_bytes(backbone)
    store.require_space(needed)
    print(
        f"Extracting {backbone.name} features of {len(missing):,} images: "
        f"{in_units(needed)} in {store.folder}",
        file=sys.stderr,
    )
    if len(indices) > 1:
        _spawn(kind, indices, backbone, missing, cache_dir)
    if _has_work(store.refresh(), missing, unreadable):
        unreadable |= _Extractor(backbone, store, missing, device).run()
        backbone.load("cpu")  # leaves the device's memory to training
        torch.cuda.empty_cache()


def _grid_bytes(backbone: Backbone) -> int:
    description = backbone.describe()
    return math.prod(description["shape"]) * description["channels"] * VALUE_TYPE.itemsize


def _device_kind(accelerator: str) -> str:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    wanted = {"auto": list(available), "gpu": ["cuda", "mps"]}.get(accelerator, [accelerator])
    kind = next((kind for kind in wanted if available.get(kind)), None)
    if kind is None:
        raise VQAError(
            f"This machine has no {accelerator} to extract features on. Use the accelerator `cpu`."
        )
    return kind


def _own_gpu() -> int:
    rank = int(os.environ.get("LOCAL_RANK", os.environ.get("SLURM_LOCALID", 0)))  # set by torchrun or Slurm
    return rank % torch.cuda.device_count() if rank else torch.cuda.current_device()


def _spawn(kind: str, indices: list[int], *arguments: Any) -> None:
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
        extractor = _Extractor(backbone, store, paths, fabric.device)
        extractor.run(processes=fabric.world_size, quiet=fabric.local_rank > 0)


def batch_size_on(device: torch.device) -> int:
    return 8 if device.type == "cpu" else 64


class _Extractor:
    """One process's share of the work: claim a shard's worth of images, decode, encode, write, repeat."""

    def __init__(
        self, backbone: Backbone, store: Store, paths: Mapping[str, Path], device: torch.device
    ) -> None:
        self.backbone, self.store, self.paths, self.device = backbone, store, paths, device
        self.network = backbone.load(device)
        self.unreadable: dict[str, str] = {}

    def run(self, processes: int = 1, quiet: bool = False) -> dict[str, str]:
        """Returns once every image is stored, by whichever process, or known to be unreadable."""
        by_size = max(1, stores.SHARD_BYTES // _grid_bytes(self.backbone))
        limit = min(stores.SHARD_IMAGES, by_size, math.ceil(len(self.paths) / processes))
        threads = max(1, min(32, (os.cpu_count() or 1) // processes))
        with (
            tqdm(
                total=len(self.paths), desc="Extracting", unit="image", smoothing=0.05, disable=quiet
            ) as bar,
            ThreadPoolExecutor(threads) as decoders,
            ThreadPoolExecutor(1) as writer,
        ):
            self.bar, self.decoders, self.writer = bar, decoders, writer
            while queue := deque(k for k in self.paths if k not in self.store and k not in self.unreadable):
                bar.update(len(self.paths) - len(queue) - bar.n)  # counts what other processes have done
                if not self._drain(queue, limit):
                    sleep(_POLL_SECONDS)  # the rest is claimed; if its owner dies, it falls to us
                self.store.refresh()
            bar.update(len(self.paths) - bar.n)
        return self.unreadable

    def _drain(self, queue: deque[str], limit: int) -> bool:
        """Extract all of `queue` that no one else has claimed. Returns whether there was any."""
        writing: Future[None] | None = None
        while queue:
            waiting = len(queue)
            if (claim := self.store.claim(queue, limit)) is None:
                break
            self.bar.update(waiting - len(queue) - len(claim.keys))
            try:
                keys, grids = self._encode(claim.keys)
                if writing:
                    writing.result()
            except BaseException:
                self.store.release(claim)
                raise
            writing = self.writer.submit(self._write, claim, keys, grids)
            if self.device.type == "cpu":  # only a GPU gains by going on during the write
                writing.result()
        if writing:
            writing.result()
        return writing is not None

    def _encode(self, claimed: list[str]) -> tuple[list[str], list[np.ndarray]]:
        decoded = self.decoders.map(self._decode, claimed)
        step, on_gpu = batch_size_on(self.device), self.device.type == "cuda"
        keys: list[str] = []
        batches: list[torch.Tensor] = []
        for start in range(0, len(claimed), step):
            wanted = claimed[start : start + step]
            good = {key: pixels for key in wanted if (pixels := next(decoded)) is not None}
            if good:
                arrays = list(good.values())
                batch = torch.empty(len(arrays), *arrays[0].shape, dtype=torch.uint8, pin_memory=on_gpu)
                np.stack(arrays, out=batch.numpy())
                grids = self.network(batch.to(self.device, non_blocking=on_gpu)).flatten(1, 2)
                batches.append(grids.to("cpu", non_blocking=on_gpu))
                keys += good
            self.bar.update(len(wanted))
        if on_gpu:
            torch.cuda.synchronize(self.device)
        return keys, [grid for batch in batches for grid in batch.numpy()]

    def _decode(self, key: str) -> np.ndarray | None:
        path = self.paths[key]
        try:
            image = open_image(path)
            if digest_file(path) != key:
                raise VQAError(f"{path} changed while features were being extracted.")
        except (VQAError, OSError) as error:
            self.unreadable[key] = str(error)
            return None
        return self.backbone.pixels(image)

    def _write(self, claim: Claim, keys: list[str], grids: list[np.ndarray]) -> None:
        try:
            if keys:
                store = self.store
                write_shard(
                    store.folder, store.made_by, keys, grids, self.network.shape, partial=claim.partial
                )
        finally:
            self.store.release(claim)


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
