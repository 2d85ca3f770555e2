"""How far a system's confidences can be trusted, from the rows of `predictions.jsonl`.

The risk-coverage curve is that of Reliable VQA (Whitehead et al., 2022). An answer's error is 1 less its
score, so partial credit is a partial error.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv

Rows = Sequence[Mapping[str, Any]]

BINS = 10  # of equal width, for the expected calibration error
DIGITS = 4  # of a confidence and of a share; further ones depend on the batch size
RISKS = (5, 10, 20)  # percent
CERTAINTY = 0.975  # of each end of a 95% interval


class CurvePoint(NamedTuple):
    """What comes of answering only from this confidence up. All three go from 0 to 1."""

    coverage: float
    risk: float
    confidence: float


def risk_coverage_curve(rows: Rows, points: int = 200) -> list[CurvePoint]:
    """At most so many points, by rising coverage. None if the rows lack scores or confidences."""
    if (known := _confidences_and_scores(rows)) is None:
        return []
    confidences, answered, errors = errors_above(*known)
    kept = np.unique(np.linspace(len(confidences) - 1, 0, points).round().astype(int))
    table = np.stack([answered / answered[-1], errors / answered, confidences], 1)
    return [CurvePoint(*point) for point in table[kept].tolist()]


def reliability(rows: Rows) -> dict[str, float] | None:
    """The `reliability` entry of `metrics.json`, in percent. None if the rows lack scores or confidences."""
    if (known := _confidences_and_scores(rows)) is None:
        return None
    confidences, scores = known
    bins = np.minimum(confidences * BINS, BINS - 1).astype(int)
    _, answered, errors = errors_above(confidences, scores)
    coverage = answered / len(scores)
    risks = errors / answered
    shares = {
        "calibration_error": np.abs(np.bincount(bins, confidences - scores)).sum() / len(scores),
        "risk_coverage_area": np.diff(coverage, prepend=0) @ risks,
        **{f"coverage_at_{risk}": coverage[risks <= risk / 100].max(initial=0) for risk in RISKS},
    }
    return {name: round(100 * float(share), DIGITS - 2) for name, share in shares.items()}


def abstention(rows: Rows, risk: float) -> dict[str, Any]:
    """The `abstention` entry of `metrics.json`, in percent: what was answered, and how much of it wrongly."""
    rows = [row for row in rows if "score" in row] or rows
    entry = {"risk": 100 * risk, **_answered(rows)}
    above_risk = set()
    for name, groups in by_type(rows).items():
        entry[name] = {label: _answered(group) for label, group in groups.items()}
        for label, group in entry[name].items():
            if group["error"] is not None and group["error_interval"][0] > 100 * risk:
                above_risk.add(label)
    return entry | {"types_above_risk": sorted(above_risk)}


def by_type(rows: Rows) -> dict[str, dict[str, Rows]]:
    """The rows of each label of each breakdown, named as in `metrics.json`."""
    breakdowns: dict[str, dict[str, list[Mapping[str, Any]]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        labels = {kind: row.get(kind) for kind in ("answer_type", "question_type")} | row.get("types", {})
        for name, label in labels.items():
            if label is not None:
                breakdowns[f"by_{name}"][label].append(row)
    return {name: dict(sorted(groups.items())) for name, groups in breakdowns.items()}


def errors_above(confidences: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each distinct confidence, falling, with the number of answers from there up and their errors' sum."""
    negated, index, counts = np.unique(-confidences, return_inverse=True, return_counts=True)
    return -negated, counts.cumsum(), np.bincount(index, 1 - scores).cumsum()


def error_bound(errors: Any, answered: Any, certainty: float) -> np.ndarray:
    """The Clopper-Pearson upper bound on an error rate, with that certainty."""
    right = answered - errors
    return np.where(right > 1e-9, betaincinv(errors + 1, np.maximum(right, 1e-9), certainty), 1.0)


def _answered(rows: Rows) -> dict[str, Any]:
    answered = [row for row in rows if not row["abstained"]]
    count = len(answered)
    found = {"count": len(rows), "answered": count, "coverage": 100 * count / len(rows)}
    if not answered or "score" not in answered[0]:
        return found | {"error": None, "error_interval": None}
    errors = sum(1 - row["score"] for row in answered)
    ends = [1 - error_bound(count - errors, count, CERTAINTY), error_bound(errors, count, CERTAINTY)]
    return found | {"error": 100 * errors / count, "error_interval": [100 * float(end) for end in ends]}


def _confidences_and_scores(rows: Rows) -> tuple[np.ndarray, np.ndarray] | None:
    """Of the rows that have a score. A question that got no answer has confidence 0."""
    scored = [row for row in rows if "score" in row]
    given = [row.get("confidence") for row in scored if row["answer"] is not None]
    if not given or not all(confidence is not None and 0 <= confidence <= 1 + 1e-4 for confidence in given):
        return None
    confidences = np.array([row.get("confidence") or 0.0 for row in scored]).clip(max=1).round(DIGITS)
    return confidences, np.array([row["score"] for row in scored], float)
