"""A checkpoint of format 1 or 2 keeps the first reading of questions, which drops minus signs."""

from typing import Any


def keep_first_reading(header: dict[str, Any]) -> None:
    header["vocabulary"]["reading"] = 1
    if header.get("wordings"):
        header["wordings"] = f"1:{header['wordings']}"
