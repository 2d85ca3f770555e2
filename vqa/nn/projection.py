"""A linear projection of regions, made only where it is needed. Shapes are named in parts.py."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vqa.nn.parts import Regions


class ProjectedRegions:
    """Stands for v = P f + b, [I, R, D], where f is `regions.values` and `projection` has P and b.

    A weighted mean of v is the projection of the same mean of f, and W v is (W P) f + W b. So v need not be
    made, which saves products if a batch has more regions than f has channels. It takes more operations,
    which on a GPU cost more than the products do.
    """

    def __init__(self, regions: Regions, projection: nn.Module) -> None:
        self.regions = regions
        f = regions.values
        images, count, channels = f.shape
        self.deferred: nn.Linear | None = None
        on_cpu = f.device.type == "cpu" and not torch.compiler.is_exporting()
        if isinstance(projection, nn.Linear) and on_cpu and images * count > channels:
            self.deferred = projection
        self.values = projection(f) if self.deferred is None else f

    def mean_over_regions(self) -> Tensor:
        """[I, D]."""
        return self._finish(self.regions.mean(self.values))

    def pool(self, weights: Tensor) -> Tensor:
        """[Q, 1, R], which sum to 1 -> [Q, D]."""
        return self._finish(self.regions.pool(weights, self.values).squeeze(1))

    def linear(self, weight: Tensor) -> Tensor:
        """W v for W [K, D] -> [I, R, K]."""
        if self.deferred is None:
            return F.linear(self.values, weight)
        return F.linear(self.values, weight @ self.deferred.weight, weight @ self.deferred.bias)

    def _finish(self, mean: Tensor) -> Tensor:
        return mean if self.deferred is None else self.deferred(mean)
