"""The files of conf/, read from Python. They give what the commands get, as Hydra composes both."""

import copy
import functools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf

from vqa.errors import VQAError
from vqa.files import cache_folder

_PACKAGE = Path(__file__).resolve().parent
# A wheel has conf/ inside the package, and a checkout beside it.
CONFIG_DIR = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"

FEWEST_EPOCHS = 6
MOST_EPOCHS = 50


def default_settings(
    data: str | None = None, model: str | None = None, profile: str | None = None, **groups: str | None
) -> dict[str, Any]:
    """The resolved configuration of `train.py data=DATA model=MODEL profile=PROFILE GROUP=CHOICE ...`.

    A data set that conf/ lacks counts as a small one. A model that it lacks gets recipe/default.yaml.
    """
    if model not in choices("model"):
        model, groups = "san", {"recipe": "default", **groups}
    named = {"data": data if data in choices("data") else "custom", "model": model, "profile": profile}
    overrides = []
    for group, choice in (named | groups).items():
        if choice is not None and choice not in choices(group):
            raise VQAError(f"There is no {group}={choice}. Choose from: {', '.join(choices(group))}.")
        overrides += [f"{group}={choice}"] if choice else []
    return cast(dict[str, Any], OmegaConf.to_container(_compose(tuple(overrides)), resolve=True))


@functools.cache
def choices(group: str) -> list[str]:
    return sorted(path.stem for path in (CONFIG_DIR / group).glob("*.yaml"))


def choice_of(group: str, cls: type) -> str | None:
    """The choice of an encoder, attention, memory or data set whose file names this class."""
    target = f"{cls.__module__}.{cls.__qualname__}"
    names = (name for name in choices(group) if read_file(f"{group}/{name}").get("_target_") == target)
    return next(names, None)


def read_file(name: str) -> dict[str, Any]:
    """The keys of conf/NAME.yaml alone, unresolved."""
    return copy.deepcopy(_load(name))


def auto_epochs(questions: int) -> int:
    """`max_epochs=auto`. The steps grow as the square root of the data: 26 epochs of 1,500, 10 of 10,000."""
    return min(max(round(1000 / questions**0.5), FEWEST_EPOCHS), MOST_EPOCHS)


@contextmanager
def own_hydra() -> Iterator[None]:
    """Hydra keeps global state. A caller that uses Hydra too gets its own back."""
    callers, version = GlobalHydra.instance().hydra, VersionBase.instance().version_base
    GlobalHydra.instance().clear()
    try:
        yield
    finally:
        GlobalHydra.instance().hydra, VersionBase.instance().version_base = callers, version


@functools.cache
def _load(name: str) -> dict[str, Any]:
    keys = cast(dict[str, Any], OmegaConf.to_container(OmegaConf.load(CONFIG_DIR / f"{name}.yaml")))
    return {key: value for key, value in keys.items() if key not in ("defaults", "hydra")}


@functools.cache
def _compose(overrides: tuple[str, ...]) -> DictConfig:
    with own_hydra(), hydra.initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
        return hydra.compose("config", list(overrides))


def _on_data(names: list[str], value: Any, otherwise: Any, *, _root_: DictConfig) -> Any:
    """`${on_data:[NAME, ...], VALUE, OTHERWISE}`, for what a paper changes on one data set."""
    return value if OmegaConf.select(_root_, "data.name") in names else otherwise


OmegaConf.register_new_resolver("on_data", _on_data, replace=True)
OmegaConf.register_new_resolver("user_cache", lambda: str(cache_folder()), replace=True)
