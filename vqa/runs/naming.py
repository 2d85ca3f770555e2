"""What makes two jobs the same, and folder names that are the same each time a sweep is run.

The names hold only ASCII letters, digits and `._-`: Hydra's parser refuses `=` and `,` in a path such as
`checkpoint=FOLDER/checkpoints/best.ckpt`, and a `/` in a value would nest folders.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from vqa.migrations.settings import with_later_keys
from vqa.runs.record import RunRecord

# These keys say how a run is watched or fed, and cannot change what it learns.
INCIDENTAL_KEYS = ("logger", "cache_dir", "download", "resume", "workers", "grids_on_device", "save_every")
MAX_VALUE = 24
MAX_NAME = 72  # two of these, and the files under them, fit in Windows' 260 characters


def identity(config: Mapping[str, Any]) -> dict[str, Any]:
    """The part of a configuration that decides the result."""
    return {key: value for key, value in config.items() if key not in INCIDENTAL_KEYS}


def is_same_job(record: RunRecord, config: Mapping[str, Any]) -> bool:
    """A job that an earlier release began counts too, though it keeps its own division of a table."""
    then, now = identity(record.config), identity(with_later_keys(config))
    version = now.get("data", {}).get("reader_version")
    if version and "data.reader_version" not in map(key_of, record.overrides):
        then["data"] = then["data"] | {"reader_version": version}
    return then == now


def other_settings(run: Path, keys: Iterable[str]) -> str:
    """The refusal to resume `run` with these keys changed."""
    return (
        f"{run} was trained with other settings ({', '.join(keys)}). Resume with the same ones, or start a "
        "new run from its weights with init_from."
    )


def other_data(run: Path, what: str) -> str:
    return (
        f"The {what} have changed since {run} was trained, so it cannot be resumed. Without resume=, the "
        "model is trained again, and an earlier one in that folder moves to earlier-N/."
    )


def key_of(override: str) -> str:
    return override.lstrip("+~").partition("=")[0]


def significant_overrides(overrides: Iterable[str]) -> dict[str, str]:
    """The overrides that can change a result, as key -> value, sorted by key."""
    pairs = (override.lstrip("+").partition("=") for override in overrides)
    return dict(sorted((key, value) for key, _, value in pairs if key.split(".")[0] not in INCIDENTAL_KEYS))


def sweep_name(fixed_overrides: Iterable[str]) -> str:
    """Named by what the jobs share, so that a sweep with more seeds or values finds the earlier jobs."""
    settings = significant_overrides(fixed_overrides)
    settings.pop("seed", None)
    settings.pop("profile", None)
    experiment = settings.pop("experiment", None)
    return _slug(settings, prefix=experiment) or "sweep"


def job_name(overrides: Iterable[str], config: dict[str, Any]) -> str:
    """The overrides for people to read, then a digest that keeps different configurations apart."""
    settings = significant_overrides(overrides)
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
