"""A batch sampler that groups questions by image. Its order depends on the seed and epoch alone."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np


@dataclass
class RankSlice:
    """One rank's part of a step. All ranks get as many rows: the step's last row is repeated as padding."""

    rows: np.ndarray
    real: int  # how many of `rows`, from the first, are not padding
    total: int  # the step's real rows over all ranks
    draw: tuple[int, int] | None = None  # in training, the seed and the epoch

    @classmethod
    def whole(cls, rows: np.ndarray) -> "RankSlice":
        return cls(rows, len(rows), len(rows))


class GroupedBatchSampler:
    """Yields this rank's slice of each step. The steps are the same for any number of ranks.

    Args:
        rows: The questions to draw.
        images: The image of every question of the split.
        batch_size: Questions a step, over all ranks.
        per_image: The most of an image's questions that stay together; None for all.
        seed: None gives a fixed order.
    """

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
        self.rows = rows
        self.images = images[rows]
        self.batch_size = batch_size
        self.per_image = per_image or len(rows)
        self.seed = seed
        self.rank = rank
        self.ranks = ranks
        self.position = (0, 0)  # the epoch and the batch that the next pass starts at

    def __len__(self) -> int:
        return -(-len(self.rows) // self.batch_size)

    def __iter__(self) -> Iterator[RankSlice]:
        epoch, offset = self.position
        order = self._order(epoch)
        draw = None if self.seed is None else (self.seed, epoch)
        for start in range(offset * self.batch_size, len(order), self.batch_size):
            step = order[start : start + self.batch_size]
            size = -(-len(step) // self.ranks)
            places = np.arange(self.rank * size, (self.rank + 1) * size)
            real = int((places < len(step)).sum())
            yield RankSlice(step[places.clip(max=len(step) - 1)], real, len(step), draw)

    def _order(self, epoch: int) -> np.ndarray:
        if self.seed is None:
            return self.rows[np.argsort(self.images, kind="stable")]
        random = np.random.default_rng([self.seed, epoch])
        by_image = np.lexsort((random.random(len(self.rows)), self.images))
        groups = np.cumsum(positions_in_groups(self.images[by_image]) % self.per_image == 0) - 1
        group_order = random.permutation(groups[-1] + 1)[groups]
        return self.rows[by_image[np.argsort(group_order, kind="stable")]]


def positions_in_groups(groups: np.ndarray) -> np.ndarray:
    """Each entry's position among the entries of its own group: [7, 3, 7, 7] -> [0, 0, 1, 2]."""
    order = np.argsort(groups, kind="stable")
    ordered = groups[order]
    positions = np.empty(len(groups), dtype=np.int64)
    positions[order] = np.arange(len(groups)) - np.searchsorted(ordered, ordered)
    return positions
