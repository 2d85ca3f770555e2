"""What Weights & Biases may be told of a job. Public benchmarks have nothing to withhold."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from vqa.digests import digest_value
from vqa.sharing.privacy import is_path, is_public, withhold_data

PUBLIC_EXAMPLES = 16
_PATH_KEYS = ("data_dir", "cache_dir", "init_from", "resume", "file")


@dataclass(frozen=True)
class Disclosure:
    config: dict[str, Any]
    name: str
    group: str | None
    examples: int  # validation questions to send with their images
    private: bool

    @classmethod
    def of(cls, config: Mapping[str, Any], overrides: Mapping[str, str], sweep: str | None) -> "Disclosure":
        """`overrides` name the run. `sweep` is the name of the sweep's folder, which may quote them."""
        logger = config["logger"]
        private = not is_public(config.get("data"))
        shown = dict(config)
        if private:
            shown = _without_paths(config) | {"data": withhold_data(config.get("data") or {}, _stand_in)}
        settings = overrides.keys() - config.get("choices", {}).keys()
        withheld = {key for key in settings if _lookup(shown, key) != _lookup(config, key)}
        name = " ".join(
            f"{key}={_stand_in(text) if key in withheld else text}" for key, text in overrides.items()
        )
        if sweep and any(f"{key}-" in sweep for key in withheld):
            sweep = _stand_in(sweep)
        examples = logger["examples"]
        if examples is None:
            examples = 0 if private else PUBLIC_EXAMPLES
        return cls(shown, name or "defaults", logger["group"] or sweep, examples, private)


def _stand_in(value: Any) -> str:
    """Different for different values, so that a sweep over tables can still be grouped by them."""
    return f"withheld-{digest_value(value)[:6]}"


def _without_paths(value: Any, key: str = "") -> Any:
    if isinstance(value, Mapping):
        return (
            value
            if key in ("choices", "logger")
            else {name: _without_paths(item, name) for name, item in value.items()}
        )
    if isinstance(value, list):
        return [_without_paths(item, key) for item in value]
    if not isinstance(value, str):
        return value
    is_label = key == "name" and "/" not in value  # as in model.name=san, beside a folder named san
    names_a_file = key in _PATH_KEYS or is_path(value) or (os.path.lexists(value) and not is_label)
    return _stand_in(value) if names_a_file else value


def _lookup(found: Any, key: str) -> Any:
    for part in key.split("."):
        found = found.get(part) if isinstance(found, Mapping) else found
    return found
