"""Objects from plain settings. Unlike Hydra's `instantiate`, it is safe on settings from a stranger."""

import inspect
from collections.abc import Mapping
from importlib import import_module
from typing import Any, TypeVar

from vqa.errors import VQAError

T = TypeVar("T")


def find_class(group: str, settings: Mapping[str, Any], base: type[T], trust: bool) -> type[T]:
    """The subclass of `base` that `_target_` names. Without `trust`, only the project's own are imported."""
    target = str(settings.get("_target_"))
    module, _, name = target.rpartition(".")
    if not trust and not module.startswith("vqa."):
        raise VQAError(
            f"The checkpoint's {group} is {target}, which is not part of this project, and loading it would "
            "run its code. If you trust it, pass trust=true (--trust, or trust=True in Python)."
        )
    try:
        found = getattr(import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise VQAError(f"Cannot import the {group} {target}: {error}. Is its folder on PYTHONPATH?") from None
    if not (isinstance(found, type) and issubclass(found, base)):
        raise VQAError(f"The {group} {target} is not a subclass of {base.__module__}.{base.__name__}.")
    return found


def build(group: str, settings: Mapping[str, Any], base: type[T], trust: bool, **given: Any) -> T:
    """Calls the class with `given` and the settings' own keys. `name` only labels the settings."""
    cls = find_class(group, settings, base, trust)
    keys = {key: value for key, value in settings.items() if key not in ("_target_", "name")}
    try:
        inspect.signature(cls).bind(**given, **keys)
    except TypeError as error:
        raise VQAError(f"The {group} {cls.__name__} does not fit its settings: {error}.") from None
    return cls(**given, **keys)
