"""Which questions make each step. The plan depends on the seed and epoch alone, never on the ranks."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Share:
    """One rank's part of a step. All ranks get as many rows: the step's last row is repeated to fill up."""

    rows: np.ndarray
    real: int  # how many of `rows`, from the first, are not filling
    total: int  # the step's real rows over all ranks


class GroupedSampler:
    """Keeps an image's questions together, in runs of at most `per_image`. No seed gives a fixed order."""

    def __init__(
        self,
        rows: np.ndarray,
        images: np.ndarray,
        batch_size: int,
        per_image: int | None = None,
        seed: int | None = None,
        rank: int = 0,
        ranks: int = 1,
    ) -> None:
        self.rows, self.images = rows, images[rows]
        self.batch_size, self.per_image, self.seed = batch_size, per_image or len(rows), seed
        self.rank, self.ranks = rank, ranks
        self.epoch = self.offset = 0  # where the next pass starts; the training loop moves these

    def __len__(self) -> int:
        return -(-len(self.rows) // self.batch_size)

    def __iter__(self) -> Iterator[Share]:
        order = self._order()
        for start in range(self.offset * self.batch_size, len(order), self.batch_size):
            step = order[start : start + self.batch_size]
            size = -(-len(step) // self.ranks)
            places = np.arange(self.rank * size, (self.rank + 1) * size)
            yield Share(step[places.clip(max=len(step) - 1)], int((places < len(step)).sum()), len(step))

    def _order(self) -> np.ndarray:
        if self.seed is None:
            return self.rows[np.argsort(self.images, kind="stable")]
        random = np.random.default_rng([self.seed, self.epoch])
        by_image = np.lexsort((random.random(len(self.rows)), self.images))
        runs = np.cumsum(seats(self.images[by_image]) % self.per_image == 0) - 1
        turn = random.permutation(runs[-1] + 1)[runs]
        return self.rows[by_image[np.argsort(turn, kind="stable")]]


def seats(groups: np.ndarray) -> np.ndarray:
    """Each entry's position among the entries of its own group: [7, 3, 7, 7] -> [0, 0, 1, 2]."""
    order = np.argsort(groups, kind="stable")
    ordered = groups[order]
    positions = np.empty(len(groups), dtype=np.int64)
    positions[order] = np.arange(len(groups)) - np.searchsorted(ordered, ordered)
    return positions
