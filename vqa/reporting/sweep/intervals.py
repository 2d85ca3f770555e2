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
from scipy.special import ndtri, stdtrit

QUANTILE = 0.975
POWER = 0.8
MAX_SEEDS = 1000


@dataclass(frozen=True)
class Estimate:
    """In the units of the scores."""

    value: float
    margin: float | None  # half the interval; None with a single image, which shows no spread
    floor: float = 0.0  # the margin that would remain with endless seeds
    seed_variance: float | None = None  # of the value with one seed a system; None if none has several

    @property
    def excludes_zero(self) -> bool:
        return self.margin is not None and abs(self.value) > self.margin

    def seeds_to_tell(self, gap: float) -> int | None:
        """The seeds a system with which a true difference of `gap` excludes zero, four times in five."""
        seeds = np.arange(2, MAX_SEEDS + 1)
        error = np.sqrt((self.seed_variance or 0) / seeds)
        margins = np.hypot(self.floor, stdtrit(2 * seeds - 2, QUANTILE) * error)
        return next(iter(seeds[gap - ndtri(POWER) * error > margins].tolist()), None)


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
    seed_variance = interactions = single_seed = 0.0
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
            interactions += interaction
            single_seed += seeds * max(spread, interaction)
            spreads.append((spread, seeds - 1))

    # Each part gets its own t quantile: there are hundreds of images, and few seeds.
    quantile, image_variance = stdtrit(count - 1, QUANTILE), unbias * (by_image**2).sum()
    squared = quantile**2 * image_variance
    if spreads:
        freedom = sum(v for v, _ in spreads) ** 2 / sum(v**2 / df for v, df in spreads)  # Welch-Satterthwaite
        squared += stdtrit(freedom, QUANTILE) ** 2 * seed_variance
    floor = float(quantile * np.sqrt(max(image_variance - interactions, 0)))
    return Estimate(value, float(np.sqrt(squared)), floor, single_seed if spreads else None)
