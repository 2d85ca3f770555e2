"""One table into training, validation and test questions. An image or a group is in one of them."""

import hashlib
from bisect import bisect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from vqa.data.splitting import check_fold, hold_out, in_fold
from vqa.data.tables.question_table import Entry
from vqa.data.tables.selection import SPLITS
from vqa.errors import VQAError


@dataclass(frozen=True)
class Division:
    val_fraction: float
    test_fraction: float
    fold: int | None
    folds: int
    by_content: bool  # or by the rank of the names, as released checkpoints and the benchmarks are

    def __post_init__(self) -> None:
        shares = (self.val_fraction, self.test_fraction)
        if not all(isinstance(share, int | float) and share >= 0 for share in shares) or sum(shares) >= 1:
            raise VQAError(
                "data.val_fraction and data.test_fraction must be 0 or more, and add up to less than 1."
            )
        check_fold(self.fold, self.folds)

    def divide(
        self, entries: list[Entry], digests_of: Callable[[set[str]], Mapping[str, str]]
    ) -> dict[str, list[Entry]]:
        """`digests_of` gives the digests of those images that have a file."""
        is_marked = entries[0].split is not None
        if not is_marked and not has_answers(entries):
            return {"train": [], "val": [], "test": entries}
        parts = {split: [e for e in entries if (e.split or "train") == split] for split in SPLITS}
        test_fraction = 0 if is_marked else self.test_fraction
        if self.fold is None and (parts["val"] or not (test_fraction or self.val_fraction)):
            return parts
        pool = [entry for entry in entries if entry.split != "test"]
        if self.by_content:
            keys = _content_keys(pool, digests_of({entry.example.image for entry in pool} - {""}))
        else:
            keys = [entry.group or entry.example.image for entry in pool]
        draw = self._by_threshold if self.by_content else self._by_rank
        val, test = draw(set(keys) - {""}, test_fraction)  # rows without an image are left out later
        parts |= {"train": [], "val": []}
        for entry, key in zip(pool, keys, strict=True):
            parts["test" if key in test else "val" if key in val else "train"].append(entry)
        return parts

    def _by_threshold(self, keys: set[str], test_fraction: float) -> tuple[set[str], set[str]]:
        # Test and validation take opposite ends of the range, so one's size does not move the other.
        shares = [test_fraction, 1 - test_fraction - self.val_fraction, self.val_fraction]
        test, _, val = _deal(keys, shares, seed="split")
        if self.fold is not None:
            val = _deal(keys - test, [1 / self.folds] * self.folds, seed="fold")[self.fold]
        return val, test

    def _by_rank(self, keys: set[str], test_fraction: float) -> tuple[set[str], set[str]]:
        test = hold_out(keys, test_fraction)
        if self.fold is not None:
            return in_fold(keys - test, self.fold, self.folds), test
        return hold_out(keys - test, self.val_fraction / (1 - test_fraction)), test


def has_answers(entries: list[Entry]) -> bool:
    return any(entry.example.answer is not None for entry in entries)


def _deal(keys: set[str], shares: Sequence[float], seed: str) -> list[set[str]]:
    """Each key goes to the share of [0, 1) that its hash falls in, whatever the other keys are.

    The one exception is for tiny tables: a share that gets no key borrows one from the fullest.
    """
    edges = list(accumulate(shares[:-1]))
    parts: list[list[str]] = [[] for _ in shares]
    for digest, key in sorted((hashlib.sha256(f"{seed}:{key}".encode()).digest(), key) for key in keys):
        parts[bisect(edges, int.from_bytes(digest[:6]) / 2**48)].append(key)
    for part, share in zip(parts, shares, strict=True):
        if share and not part and len(fullest := max(parts, key=len)) > 1:
            part.append(fullest.pop(0))
    return [set(part) for part in parts]


def _content_keys(entries: list[Entry], digests: Mapping[str, str]) -> list[str]:
    """Each row's image digest, or its group. Groups that share an image go by the first one's name."""
    contents = [digests.get(entry.example.image, entry.example.image) for entry in entries]
    if not any(entry.group for entry in entries):
        return contents
    from scipy.cluster.hierarchy import DisjointSet  # slow to import

    groups = DisjointSet(entry.group for entry in entries)
    first_group: dict[str, str | None] = {}
    for entry, content in zip(entries, contents, strict=True):
        if content:
            groups.merge(first_group.setdefault(content, entry.group), entry.group)
    names = {groups[name]: name for name in map(min, groups.subsets())}
    return [names[groups[entry.group]] for entry in entries]
