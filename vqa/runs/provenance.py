"""The code, packages and machine behind a run."""

import json
import platform
import shutil
import subprocess
from importlib import metadata
from importlib.resources import files
from pathlib import Path
from typing import Any

import psutil

from vqa.cluster import usable_cores

SOURCE_ROOT = Path(str(files("vqa"))).resolve().parent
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
        **source_version(SOURCE_ROOT),
        "directory": str(Path.cwd()),  # relative paths in the configuration start here
        "python": platform.python_version(),
        "packages": {name: _version(name) for name in PACKAGES},
        "hardware": _hardware(),
    }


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
        "cores": usable_cores(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9, 1),
        "gpus": [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())],
    }
