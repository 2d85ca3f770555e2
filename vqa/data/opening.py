"""A data set from its settings."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from vqa.building import build, find_class
from vqa.data.dataset import Dataset, scoring_of
from vqa.metrics.scoring import with_metric


def open_dataset(
    settings: Mapping[str, Any],
    data_dir: Path,
    trust: bool = True,
    cache_dir: Path | None = None,
    skip_bad_images: bool = True,
) -> Dataset:
    """`metric` is a key of every data set, so no constructor takes it."""
    keys = {key: value for key, value in settings.items() if key != "metric"}
    dataset = build("data set", keys, Dataset, trust, data_dir=data_dir.expanduser())  # type: ignore[type-abstract]
    scoring = scoring_of(dataset)  # refuses an unknown one now, not after the first epoch
    if metric := settings.get("metric"):
        dataset.scoring = with_metric(scoring, metric)
    dataset.cache_dir = cache_dir.expanduser() if cache_dir else None
    dataset.skip_bad_images = skip_bad_images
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
