"""95% intervals for an accuracy, or a difference of two, that allow for new seeds and new images.

Questions about one image succeed and fail together, so the image is the unit of sampling. A system's scores
form a seeds x images table, taken as crossed random effects:

    variance of the mean = images / I + interaction / (S I) + seeds / S

The spread over images of the seed-averaged scores estimates the first two terms. The spread over seeds
estimates the last two, so the interaction is subtracted from it. In a difference the systems share their
images, and what an image does to both cancels; their seeds are independent.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

QUANTILE = 0.975


@dataclass(frozen=True)
class Estimate:
    """In the units of the scores."""

    value: float
    margin: float | None  # half the interval; None with a single image, which shows no spread

    @property
    def excludes_zero(self) -> bool:
        return self.margin is not None and abs(self.value) > self.margin


def mean_interval(scores: np.ndarray, images: np.ndarray) -> Estimate:
    """`scores` is [seeds, questions]; `images` labels each question's image."""
    return _contrast([scores], images)


def difference_interval(scores: np.ndarray, baseline: np.ndarray, images: np.ndarray) -> Estimate:
    """`scores` less `baseline`, on the same questions. The two may differ in their number of seeds."""
    return _contrast([scores, -baseline], images)


def _contrast(systems: Sequence[np.ndarray], images: np.ndarray) -> Estimate:
    value = float(sum(scores.mean() for scores in systems))
    labels, image_index = np.unique(images, return_inverse=True)
    count = len(labels)
    if count < 2:
        return Estimate(value, None)
    unbias = count / (count - 1)

    by_image = np.zeros(count)
    seed_variance = 0.0
    spreads = []  # per system with several seeds: the variance of its mean over seeds, and its freedom
    for scores in systems:
        seeds, questions = scores.shape
        seed_means = scores.mean(axis=1)
        centred = (scores - seed_means[:, None]) / questions
        residuals = np.stack([np.bincount(image_index, row, count) for row in centred])  # [seeds, images]
        average = residuals.mean(axis=0)
        by_image += average
        if seeds > 1 and (spread := seed_means.var(ddof=1) / seeds) > 1e-18:
            interaction = unbias * ((residuals - average) ** 2).sum() / (seeds * (seeds - 1))
            seed_variance += max(spread - interaction, 0.0)
            spreads.append((spread, seeds - 1))

    # Each part gets its own t quantile: there are hundreds of images, and few seeds.
    squared = stdtrit(count - 1, QUANTILE) ** 2 * unbias * (by_image**2).sum()
    if spreads:
        freedom = sum(v for v, _ in spreads) ** 2 / sum(v**2 / df for v, df in spreads)  # Welch-Satterthwaite
        squared += stdtrit(freedom, QUANTILE) ** 2 * seed_variance
    return Estimate(value, float(np.sqrt(squared)))
