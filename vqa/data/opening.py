"""A data set from its settings."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from vqa.building import build, find_class
from vqa.data.dataset import Dataset, scoring_of


def open_dataset(
    settings: Mapping[str, Any], data_dir: Path, trust: bool = True, cache_dir: Path | None = None
) -> Dataset:
    dataset = build("data set", settings, Dataset, trust, data_dir=data_dir.expanduser())  # type: ignore[type-abstract]
    scoring_of(dataset)  # refuses an unknown one now, not after the first epoch
    if cache_dir is not None:
        dataset.use_cache(cache_dir.expanduser())
    return dataset


def with_absolute_paths(settings: Mapping[str, Any], trust: bool = True) -> dict[str, Any]:
    """Settings that mean the same from any working directory, to be stored in a checkpoint."""
    cls = find_class("data set", settings, Dataset, trust)  # type: ignore[type-abstract]
    paths = [key for key in getattr(cls, "path_keys", ()) if settings.get(key) is not None]
    return {**settings, **{key: _absolute(settings[key]) for key in paths}}


def _absolute(setting: Any) -> str | list[Any]:
    if isinstance(setting, Sequence) and not isinstance(setting, str):
        return [_absolute(item) for item in setting]
    return str(Path(str(setting)).expanduser().absolute())
