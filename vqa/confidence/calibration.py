"""The chance that an answer is right, and the confidence above which the error stays under a risk.

    confidence = sigmoid(weights . features)

The weights minimise the cross-entropy with validation's scores. A Gaussian prior keeps them near the weights
that give back the model's own probability, so a tiny, all-right or all-wrong split moves them only so far.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from vqa.evaluation.reliability import error_bound, errors_above

EDGE = 1e-6  # float32 probabilities nearer than this to 0 or 1 are mostly rounding
UNCALIBRATED = np.array([0.0, 1.0])
PRIOR_PRECISION = 1.0
CERTAINTY = 0.9  # that the error above a threshold is under its bound
MOST_THRESHOLDS = 1000
SLACK = 1e-6  # equal confidences differ in their last bits from one batch to another


def features_of(ranked: Sequence[tuple[str, float]]) -> list[float]:
    """A constant, and the log odds of the best answer."""
    return [1.0, float(logit(min(max(ranked[0][1], EDGE), 1 - EDGE)))]


@dataclass
class Calibration:
    """For one form of answer: open-ended, or a choice."""

    weights: list[float]
    thresholds: list[tuple[float, float]]  # confidences, falling, with a bound on the error from there up

    def __post_init__(self) -> None:
        if len(self.weights) != len(UNCALIBRATED):
            raise ValueError("the calibration has the wrong number of weights")

    @classmethod
    def fit(cls, features: np.ndarray, scores: np.ndarray) -> "Calibration":
        """`features` is [questions, F], and `scores` [questions] from 0 to 1."""
        weights = _logistic_regression(features, scores)
        confidences, answered, errors = errors_above(expit(features @ weights), scores)
        kept = np.unique(np.linspace(0, len(confidences) - 1, MOST_THRESHOLDS).round().astype(int))
        bounds = error_bound(errors[kept], answered[kept], CERTAINTY)
        return cls(weights.tolist(), list(zip(confidences[kept].tolist(), bounds.tolist(), strict=True)))

    def confidence(self, features: Sequence[float]) -> float:
        return float(expit(np.dot(self.weights, features)))

    def threshold(self, risk: float) -> float:
        """The lowest whose error stays under `risk`; infinite if validation shows none that does."""
        safe = (confidence for confidence, bound in reversed(self.thresholds) if bound <= risk)
        return next(safe, np.inf) - SLACK


def _logistic_regression(features: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Newton's method. A full step can overshoot where the model is sure and wrong, so it is halved."""

    def loss(weights: np.ndarray) -> float:
        logits = features @ weights
        prior = PRIOR_PRECISION / 2 * ((weights - UNCALIBRATED) ** 2).sum()
        return (np.logaddexp(0, logits) - scores * logits).sum() + prior

    weights = UNCALIBRATED
    for _ in range(100):
        p = expit(features @ weights)
        gradient = features.T @ (p - scores) + PRIOR_PRECISION * (weights - UNCALIBRATED)
        hessian = (features.T * (p * (1 - p))) @ features + PRIOR_PRECISION * np.eye(len(weights))
        step = np.linalg.solve(hessian, gradient)
        if gradient @ step < 1e-9:
            break
        before = loss(weights)
        while loss(weights - step) > before:
            step = step / 2
        weights = weights - step
    return weights
