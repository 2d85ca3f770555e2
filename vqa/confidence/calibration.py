"""The chance that an answer is right, and the confidence above which the error stays under a risk.

With p the model's own probability of its answer (Platt scaling; 1 / scale is a temperature):

    confidence = sigmoid(scale logit(p) + shift)

The two minimise the cross-entropy with validation's scores. A Gaussian prior around (1, 0), which gives p
back, keeps them finite on a tiny, all-right or all-wrong split.

Thresholds are tested in a fixed sequence (Angelopoulos et al., "Learn then Test", 2021): from a first one
downwards, until one fails. The best of many separate tests would pass by luck far more often than stated.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

EDGE = 1e-6  # float32 probabilities nearer than this to 0 or 1 are mostly rounding
PRIOR_MEAN = np.array([1.0, 0.0])  # its variance is 1
LEAST_SCALE = 0.05  # so that a likelier answer never gets the lower confidence
CERTAINTY = 0.8  # that the error above a threshold is under its bound
MOST_THRESHOLDS = 1000
SLACK = 1e-6  # equal confidences differ in their last bits from one batch to another


@dataclass
class Calibration:
    """For one form of answer: open-ended, or a choice."""

    scale: float
    shift: float
    thresholds: list[tuple[float, float]]  # rising confidences, each with the least risk that it passes at

    def __post_init__(self) -> None:
        if not self.thresholds:
            raise ValueError("the calibration has no thresholds")

    @classmethod
    def fit(cls, probabilities: np.ndarray, scores: np.ndarray) -> "Calibration":
        """From each validation answer's probability and its score, both from 0 to 1."""
        from vqa.evaluation.reliability import error_bound, errors_above  # an export has no SciPy

        log_odds = _log_odds(probabilities)
        scale, shift = _logistic_regression(log_odds, scores).tolist()
        levels, answered, errors = errors_above(log_odds, scores)
        _, _, expected_errors = errors_above(log_odds, _sigmoid(log_odds))
        tested = np.unique(np.linspace(0, len(levels) - 1, MOST_THRESHOLDS).round().astype(int))
        # The first test must not depend on the scores. It is where the model itself expects the lowest bound.
        tested = tested[error_bound(expected_errors[tested], answered[tested], CERTAINTY).argmin() :]
        bounds = np.maximum.accumulate(error_bound(errors[tested], answered[tested], CERTAINTY))
        confidences = _sigmoid(scale * levels[tested] + shift)
        return cls(scale, shift, list(zip(confidences.tolist(), bounds.tolist(), strict=True))[::-1])

    def confidence(self, probability: float) -> float:
        return float(_sigmoid(self.scale * _log_odds(probability) + self.shift))

    def threshold(self, risk: float) -> float:
        """The lowest whose error stays under `risk`; infinite if validation shows none that does."""
        lowest, overall_bound = self.thresholds[0]
        if overall_bound <= risk:  # all of validation passes, and says nothing against what lies below it
            return min(lowest, 1 - risk) - SLACK
        return next((confidence for confidence, bound in self.thresholds if bound <= risk), np.inf) - SLACK


def _log_odds(probabilities: ArrayLike) -> np.ndarray:
    clipped = np.clip(probabilities, EDGE, 1 - EDGE)
    return np.log(clipped) - np.log1p(-clipped)


def _sigmoid(log_odds: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -log_odds))


def _logistic_regression(log_odds: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The scale and the shift."""
    from scipy.optimize import minimize  # slow to import, and asking does not need it

    features = np.stack([log_odds, np.ones_like(log_odds)], 1)

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = features @ weights
        away = weights - PRIOR_MEAN
        loss = (np.logaddexp(0, logits) - scores * logits).sum() + away @ away / 2
        return loss, features.T @ (_sigmoid(logits) - scores) + away

    bounds = [(LEAST_SCALE, None), (None, None)]
    return minimize(loss_and_gradient, PRIOR_MEAN, jac=True, bounds=bounds, tol=1e-12).x
