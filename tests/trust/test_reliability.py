"""The measures, on rows that are small enough to work out by hand."""

import pytest
from scipy.stats import binomtest

from vqa.evaluation.reliability import abstention, reliability, risk_coverage_curve
from vqa.evaluation.table import format_table


def rows_of(*pairs, **fields):
    return [
        {"answer": "a", "confidence": confidence, "score": score, **fields} for confidence, score in pairs
    ]


ROWS = rows_of((0.55, 0), (0.95, 1), (0.75, 1), (0.95, 1), (0.75, 0.5))


def test_the_curve_takes_equal_confidences_together():
    expected = [(0.4, 0, 0.95), (0.8, 0.125, 0.75), (1, 0.3, 0.55)]
    assert risk_coverage_curve(ROWS) == risk_coverage_curve(ROWS[::-1]) == expected


def test_a_long_curve_is_thinned_and_keeps_its_ends():
    curve = risk_coverage_curve(rows_of(*((i / 1000, i % 2) for i in range(1000))), points=20)
    assert (len(curve), curve[0].coverage, curve[-1][:2]) == (20, 0.001, (1, 0.5))


def test_the_summary():
    assert reliability(ROWS) == pytest.approx(
        {
            "calibration_error": 100 * (0.55 + 2 * 0.05 + 0) / 5,
            "risk_coverage_area": 100 * (0.4 * 0.125 + 0.2 * 0.3),
            "coverage_at_5": 40,
            "coverage_at_10": 40,
            "coverage_at_20": 80,
        }
    )


def test_a_question_without_an_answer_comes_last_and_counts_as_wrong():
    unanswered = {"answer": None, "confidence": None, "score": 0.0}
    assert risk_coverage_curve([unanswered, *rows_of((0.9, 1))]) == [(0.5, 0, 0.9), (1, 0.5, 0)]


@pytest.mark.parametrize(
    "rows", [[], rows_of((None, 1), (0.5, 1)), rows_of((87.0, 1)), [{"answer": "a", "confidence": 0.5}]]
)
def test_nothing_is_made_up_without_scores_and_probabilities(rows):
    assert (reliability(rows), risk_coverage_curve(rows)) == (None, [])


def test_only_a_type_that_is_clearly_above_the_risk_is_named():
    def of_type(name, right, wrong, abstained=False):
        return rows_of(*[(0.9, 1)] * right, *[(0.9, 0)] * wrong, question_type=name, abstained=abstained)

    rows = of_type("easy", 100, 1) + of_type("hard", 30, 15) + of_type("few", 4, 1)
    entry = abstention(rows + of_type("hard", 0, 45, True) + of_type("skipped", 1, 1, True), 0.1)
    assert entry["types_above_risk"] == ["hard"]
    hard = entry["by_question_type"]["hard"]
    assert (hard["coverage"], hard["error"]) == pytest.approx((50, 100 / 3))
    assert hard["error_interval"] == pytest.approx([100 * end for end in binomtest(15, 45).proportion_ci()])
    assert entry["by_question_type"]["skipped"]["error"] is None
    assert "clearly above 10% for: hard." in format_table("test", {"accuracy": 1.0, "abstention": entry})
