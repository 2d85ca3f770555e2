"""Splits that are the same on every machine and for every seed."""

import hashlib
from collections.abc import Iterable

from vqa.errors import VQAError


def hold_out(keys: Iterable[str], fraction: float) -> set[str]:
    """That share of the distinct keys, whatever their order. Given two keys, neither side is empty."""
    if not 0 <= fraction < 1:
        raise VQAError(f"The share to hold out must be at least 0 and below 1, not {fraction}.")
    ranked = sorted(set(keys), key=lambda key: hashlib.sha256(key.encode("utf-8")).digest())
    if fraction == 0 or len(ranked) < 2:
        return set()
    return set(ranked[: min(max(round(fraction * len(ranked)), 1), len(ranked) - 1)])
