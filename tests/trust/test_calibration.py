"""The fit and its thresholds, on simulated answers whose true chances are known."""

import numpy as np
import pytest
import torch
from scipy.special import expit, logit

from vqa.batching.parsed import parse
from vqa.confidence.calibration import Calibration
from vqa.confidence.novelty import NoveltyDetector
from vqa.data.example import Example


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


def test_new_questions_seldom_exceed_the_risk():
    """Without the allowance for the split's size, about half of these would."""
    probabilities, chances, _ = overconfident(20_000, seed=1000)
    errors = []
    for seed in range(50):
        own, _, scores = overconfident(1000, seed)
        fitted = Calibration.fit(own, scores)
        is_answered = expit(fitted.scale * logit(probabilities) + fitted.shift) >= fitted.threshold(0.15)
        errors.append(1 - chances[is_answered].mean())
    assert np.mean(np.array(errors) > 0.15) <= 0.3
    assert np.mean(errors) > 0.12  # nor does it abstain much more than it must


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
