"""Rows of unequal length in two flat arrays: a million of them load at once and take no Python objects."""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Ragged:
    values: np.ndarray
    offsets: np.ndarray  # row i is values[offsets[i]:offsets[i + 1]]

    @classmethod
    def of(cls, rows: Iterable[Iterable[int]]) -> "Ragged":
        values, offsets = array("i"), array("q", [0])
        for row in rows:
            values.extend(row)
            offsets.append(len(values))
        return cls(np.asarray(values), np.asarray(offsets))

    def __getitem__(self, row: int) -> np.ndarray:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    def positions(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where these rows lie in `values`, padded to the longest, and the mask of what is not padding."""
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        steps = np.arange(lengths.max())
        mask = steps < lengths[:, None]
        return (starts[:, None] + steps) * mask, mask
