"""The code, packages and machine behind a run."""

import hashlib
import json
import os
import platform
import shutil
import subprocess
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from vqa.errors import VQAError

DISTRIBUTION = "lightning-vqa"
PACKAGES = (
    DISTRIBUTION,
    "torch",
    "torchvision",
    "pytorch-lightning",
    "hydra-core",
    "omegaconf",
    "timm",
    "transformers",
    "h5py",
    "nltk",
    "numpy",
    "pillow",
    "wandb",
)


def provenance() -> dict[str, Any]:
    return {
        **source_version(Path(__file__).resolve().parents[2]),
        "directory": str(Path.cwd()),  # relative paths in the configuration start here
        "python": platform.python_version(),
        "packages": {name: _version(name) for name in PACKAGES},
        "hardware": _hardware(),
    }


def data_digest(config: dict[str, Any]) -> str | None:
    """The digest that a run of `config` would record now; None if its question files are not at hand."""
    from vqa.batching.parsed import SplitCache
    from vqa.data.opening import open_dataset

    try:
        dataset = open_dataset(config["data"], Path(config["data_dir"]))
        splits = [split for split in ("train", "val") if split in dataset.splits]
        caches = [SplitCache(dataset, config["data"], split, Path(config["cache_dir"])) for split in splits]
    except (OSError, VQAError):
        return None
    return hashlib.sha256("".join(cache.digest for cache in caches).encode()).hexdigest()


def source_version(root: Path) -> dict[str, Any]:
    """The commit of the checkout at `root`, or the one that pip noted when installing from a git URL."""
    # Git searches upwards, and would name the commit of any repository that holds the environment.
    if (root / ".git").exists() and shutil.which("git"):
        changes = _git(root, "status", "--porcelain", "--untracked-files=no")
        return {"commit": _git(root, "rev-parse", "--verify", "HEAD") or None, "modified": bool(changes)}
    origin = (
        metadata.distribution(DISTRIBUTION).read_text("direct_url.json") if _version(DISTRIBUTION) else None
    )
    return {"commit": json.loads(origin or "{}").get("vcs_info", {}).get("commit_id"), "modified": None}


def _git(root: Path, *arguments: str) -> str:
    command = ["git", "--no-optional-locks", "-C", str(root), *arguments]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", check=False)
    return done.stdout.strip()


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _hardware() -> dict[str, Any]:
    import torch

    return {
        "system": platform.platform(),
        "processor": platform.processor() or platform.machine(),
        "cores": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9, 1),
        "gpus": [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())],
    }
