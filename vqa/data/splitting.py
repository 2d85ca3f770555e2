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


def in_fold(keys: Iterable[str], fold: int, folds: int) -> set[str]:
    """A larger share holds out the same keys and more, so the folds are disjoint."""
    distinct = set(keys)
    up_to_here = distinct if fold + 1 == folds else hold_out(distinct, (fold + 1) / folds)
    return up_to_here - hold_out(distinct, fold / folds)


def check_fold(fold: int | None, folds: int, train_on: str = "train") -> None:
    if not isinstance(folds, int) or folds < 2:
        raise VQAError(f"data.folds={folds} must be a whole number, 2 or more.")
    if fold is not None and not (isinstance(fold, int) and 0 <= fold < folds):
        raise VQAError(f"data.fold={fold} must be from 0 to {folds - 1}, as data.folds={folds}.")
    if fold is not None and train_on != "train":
        raise VQAError(f"data.fold holds questions out, and data.train_on={train_on} does not. Give one.")
