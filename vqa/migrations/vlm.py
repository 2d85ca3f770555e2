"""Format 2 kept the adapter of `model=vlm` apart from its language model. Format 3 has peft's own names."""

import re
from typing import Any


def rename_adapter(contents: dict[str, Any]) -> None:
    """The parameters keep their order, so the optimiser's state needs no change."""
    if (contents["vqa"]["backbone"] or {}).get("library") == "vlm":
        contents["state_dict"] = {_new_name(key): value for key, value in contents["state_dict"].items()}


def _new_name(key: str) -> str:
    if match := re.fullmatch(r"adapter\.(.+)\.([AB])\.weight", key):
        return f"network.model.{match[1].replace('/', '.')}.lora_{match[2]}.default.weight"
    return key
