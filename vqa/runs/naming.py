"""Folder names that are the same each time a sweep is run.

They hold only ASCII letters, digits and `._-`: Hydra's parser refuses `=` and `,` in a path such as
`checkpoint=FOLDER/checkpoints/best.ckpt`, and a `/` in a value would nest folders.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from vqa.migrations.settings import INCIDENTAL_KEYS, identity

MAX_VALUE = 24
MAX_NAME = 72  # two of these, and the files under them, fit in Windows' 260 characters


def telling(overrides: Iterable[str]) -> dict[str, str]:
    """The overrides that can change a result, as key -> value, sorted by key."""
    pairs = (override.lstrip("+").partition("=") for override in overrides)
    return dict(sorted((key, value) for key, _, value in pairs if key.split(".")[0] not in INCIDENTAL_KEYS))


def sweep_name(fixed_overrides: Iterable[str]) -> str:
    """Named by what the jobs share, so that a sweep with more seeds or values finds the earlier jobs."""
    settings = telling(fixed_overrides)
    settings.pop("seed", None)
    settings.pop("profile", None)
    experiment = settings.pop("experiment", None)
    return _slug(settings, prefix=experiment) or "sweep"


def job_name(overrides: Iterable[str], config: dict[str, Any]) -> str:
    """The overrides for people to read, then a digest that keeps different configurations apart."""
    settings = telling(overrides)
    settings.pop("experiment", None)
    settings.pop("profile", None)
    text = json.dumps(identity(config), sort_keys=True, default=str)
    return f"{_slug(settings) or 'job'}_{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def _slug(settings: Mapping[str, str], prefix: str | None = None) -> str:
    first = [prefix] if prefix else []
    parts = [f"{key}-{value[-MAX_VALUE:]}" for key, value in settings.items()]
    while len(parts) > 1 and len("_".join(first + parts)) > MAX_NAME:
        parts.remove(max(parts, key=len))  # the short ones, such as seed-0, are those that sweeps vary
    return re.sub(r"[^A-Za-z0-9._]+", "-", "_".join(first + parts))[:MAX_NAME].strip("._-")
