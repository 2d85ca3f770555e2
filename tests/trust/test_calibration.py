"""The fit and its thresholds, on simulated answers whose true chances are known."""

import numpy as np
import pytest
import torch
from scipy.special import expit, logit

from vqa.batching.parsed import parse
from vqa.confidence.calibration import Calibration
from vqa.confidence.novelty import NoveltyDetector
from vqa.data.example import Example
from vqa.evaluation.reliability import error_bound, errors_above
from vqa.migrations.thresholds import upgrade_thresholds


def overconfident(count, seed):
    """The model's probabilities, the true chances, and scores that are drawn from those."""
    random = np.random.default_rng(seed)
    probabilities = expit(random.normal(3, 3, count))
    chances = expit(0.5 * logit(probabilities) - 0.3)
    return probabilities, chances, (random.random(count) < chances).astype(float)


def test_it_finds_the_true_chances():
    probabilities, _, scores = overconfident(50_000, seed=0)
    fitted = Calibration.fit(probabilities, scores)
    assert (fitted.scale, fitted.shift) == pytest.approx((0.5, -0.3), abs=0.03)
    assert len(fitted.thresholds) <= 1000


CURVES = {  # an answer's true chance by its log odds, and the least share to be answered at a risk of 0.1
    "steep": (lambda x: expit(0.8 * x - 0.3), 0.6),
    "levelling off under the risk": (lambda x: 0.95 * expit(x), 0.6),
    "levelling off just over it": (lambda x: 0.898 * expit(2 * x + 2), 0),
    "flat": (lambda x: np.full_like(x, 0.898), 0),
}


def simulate(chance, count, fit, repeats=200):
    """How often the true error of what is answered is above 0.1, and the mean share answered."""
    population = np.sort(np.random.default_rng(0).normal(3.5, 3, 20_000))[::-1]
    errors = np.cumsum(1 - chance(population)) / np.arange(1, len(population) + 1)
    answered = []
    for seed in range(1, repeats + 1):
        random = np.random.default_rng(seed)
        log_odds = random.normal(3.5, 3, count)
        fitted = fit(expit(log_odds), (random.random(count) < chance(log_odds)).astype(float))
        answered.append((expit(fitted.scale * population + fitted.shift) >= fitted.threshold(0.1)).sum())
    return np.mean([n > 0 and errors[n - 1] > 0.1 for n in answered]), np.mean(answered) / len(population)


def fit_as_released_then_upgrade(probabilities, scores):
    """Format 2 stored a bound for every confidence, each from a test of its own."""
    fitted = Calibration.fit(probabilities, scores)
    confidences, answered, errors = errors_above(
        expit(fitted.scale * logit(probabilities) + fitted.shift), scores
    )
    thresholds = list(zip(confidences, error_bound(errors, answered, 0.8), strict=True))[::-1]
    stored = vars(fitted) | {"thresholds": thresholds}
    upgrade_thresholds({"assessor": {"calibrations": {"open_ended": stored}}})
    return Calibration(**stored)


@pytest.mark.parametrize(("count", "fit"), [(500, Calibration.fit), (300, fit_as_released_then_upgrade)])
@pytest.mark.parametrize("curve", CURVES)
def test_the_risk_is_kept_with_the_stated_certainty(curve, count, fit):
    chance, least_answered = CURVES[curve]
    exceeded, answered = simulate(chance, count, fit, repeats=100)
    assert exceeded <= 0.2
    assert answered >= least_answered * (1 if fit == Calibration.fit else 0.5)


@pytest.mark.parametrize("probability", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("count", [1, 5, 500])
@pytest.mark.parametrize("score", [0.0, 1.0])
def test_a_split_that_is_all_right_or_all_wrong(probability, count, score):
    fitted = Calibration.fit(np.full(count, probability), np.full(count, score))
    confidence = fitted.confidence(probability)
    assert 0 < confidence < 1 and abs(confidence - score) < (0.05 if count == 500 else 0.6)
    assert (confidence >= fitted.threshold(0.1)) == (count == 500 and score == 1)


def test_a_split_that_contradicts_the_model_does_not_reverse_its_order():
    fitted = Calibration.fit(np.repeat([0.2, 0.9], 20), np.repeat([1.0, 0.0], 20))
    assert 0.4 < fitted.confidence(0.2) < fitted.confidence(0.9) < 0.6


def test_a_model_that_is_never_wrong_answers_below_validations_lowest_confidence():
    fitted = Calibration.fit(np.linspace(0.99, 0.999, 500), np.ones(500))
    assert fitted.threshold(0.1) == pytest.approx(0.9, abs=1e-5)


def test_the_limits_leave_out_each_picture_with_all_its_questions():
    asked = [("a", "is it red"), ("b", "is it red"), ("c", "is it a cat"), ("c", "it is a cat")]
    train = parse([Example(number, *pair) for number, pair in enumerate(asked)], "exact")
    detector = NoveltyDetector.fit(train, torch.tensor([[1.0, 0], [2, 0], [0.8, 0.6]]))
    assert (detector.question_limit, detector.picture_limit) == pytest.approx((2 / 4, 1.5 * (1 - 0.8)))
