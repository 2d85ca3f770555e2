"""Objects from plain settings. Unlike Hydra's `instantiate`, it is safe on settings from a stranger."""

import inspect
from collections.abc import Mapping
from importlib import import_module
from typing import Any, TypeVar

import pydantic
from pydantic_core import ErrorDetails, to_jsonable_python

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


def settings_of(cls: type, **keys: Any) -> dict[str, Any]:
    """The plain settings that `build` makes this class from.

    Its defaults are written out, so that a checkpoint keeps its meaning when they change.
    """
    parameters = inspect.signature(cls).parameters.values()
    defaults = {item.name: item.default for item in parameters if item.default is not item.empty}
    defaults.pop("config", None)  # a model's first argument, which no file gives
    return {"_target_": f"{cls.__module__}.{cls.__qualname__}", **to_jsonable_python(defaults | keys)}


def validated(schema: type[T], values: Mapping[str, Any]) -> T:
    """The dataclass `schema` with these values, converted to its fields' types and checked against them."""
    try:
        return pydantic.TypeAdapter(schema).validate_python(values)
    except pydantic.ValidationError as error:
        raise VQAError(_explain(error.errors()[0])) from None


def _explain(error: ErrorDetails) -> str:
    key = ".".join(map(str, error["loc"]))
    given = f"{error['input']!r:.80}"
    context = error.get("ctx", {})
    match error["type"]:
        case "greater_than_equal":
            return f"{key} must be {context['ge']:g} or more, not {given}."
        case "literal_error":
            options = context["expected"].replace("'", "")
            options = f"one of {options.replace(' or ', ', ')}" if "," in options else options
            return f"{key} must be {options}, not {given}."
        case "unexpected_keyword_argument":
            return f"Unknown key {key!r}."
        case "missing":
            return f"{key} is missing."
    return f"{key} cannot be {given}: {error['msg'].removeprefix('Input ')}."
