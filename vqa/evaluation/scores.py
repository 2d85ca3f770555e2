"""A split's official scores and their breakdowns."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import fsum, nan
from typing import Any

from vqa.data.dataset import Dataset, Scoring, Task
from vqa.data.example import Example
from vqa.evaluation.predictions import Prediction
from vqa.metrics import vqa_accuracy, wordnet, wups
from vqa.metrics.answers import answer_key
from vqa.metrics.matching import exact_match, fold, token_f1, visual7w_accuracy

FREQUENCY_BANDS = ("never", "1-20", "21-100", "more")

Scorer = Callable[[str, Example], float]


@dataclass(frozen=True)
class Scores:
    summary: dict[str, Any]  # what `metrics.json` holds under the split, in percent
    per_question: list[float]  # 0 to 1, aligned with the examples; NaN where the truth is not known


def score(
    dataset: Dataset,
    examples: Sequence[Example],
    predictions: Sequence[Prediction],
    seen: Mapping[str, int] | None = None,
    classes: Collection[str] | None = None,
) -> Scores:
    """Score every example that has an answer; one without a prediction scores 0.

    `seen` gives each answer key's count in training, and `classes` the keys that the classifier knows.
    """
    scoring = dataset.scoring
    known = [example for example in examples if example.answer is not None]
    if not known:
        return Scores({"questions": 0}, [nan] * len(examples))
    by_id = {prediction.question_id: prediction for prediction in predictions}
    given = [by_id.get(example.question_id) for example in known]
    answers = [prediction.answer if prediction else None for prediction in given]

    def each(scorer: Scorer, texts: Sequence[str | None]) -> list[float]:
        return [0.0 if text is None else scorer(text, e) for text, e in zip(texts, known, strict=True)]

    values = each(_accuracy(scoring, dataset.task), answers)
    summary: dict[str, Any] = {"accuracy": _percent(values)}
    for name, scorer in _further_scorers(scoring, known).items():
        summary[name] = _percent(each(scorer, answers))
    for task in ("open_ended", "multiple_choice"):
        texts = [getattr(prediction, task) if prediction else None for prediction in given]
        if any(text is not None for text in texts):
            if task != dataset.task:  # a question without choices has just one form
                texts = [t if e.choices else a for t, a, e in zip(texts, answers, known, strict=True)]
            form = values if task == dataset.task else each(_accuracy(scoring, task), texts)
            summary[f"{task}_accuracy"] = _percent(form)

    keys = [answer_key(str(example.answer), scoring) for example in known]
    per_answer = _breakdown(keys, values).values()
    summary["mean_per_answer"] = fsum(group["accuracy"] for group in per_answer) / len(per_answer)
    if classes is not None:
        summary["coverage"] = _coverage(known, keys, set(classes), scoring)
    summary["questions"] = len(known)
    for kind in ("answer_type", "question_type"):
        if groups := _breakdown((getattr(example, kind) for example in known), values):
            summary[f"by_{kind}"] = groups
    if seen is not None:
        groups = _breakdown((frequency_band(seen.get(key, 0)) for key in keys), values)
        summary["by_frequency"] = {band: groups[band] for band in FREQUENCY_BANDS if band in groups}

    remaining = iter(values)
    return Scores(summary, [nan if example.answer is None else next(remaining) for example in examples])


def frequency_band(count: int) -> str:
    """The band of an answer that was the truth of `count` training questions."""
    return FREQUENCY_BANDS[(count > 0) + (count > 20) + (count > 100)]


def _accuracy(scoring: Scoring, task: Task) -> Scorer:
    if scoring == "vqa" and task == "multiple_choice":  # the official scorer accepts only a candidate
        return lambda text, e: vqa_accuracy(text, _accepted(e)) if text in e.choices else 0.0
    scorers: dict[Scoring, Scorer] = {
        "exact": lambda text, e: exact_match(text, _accepted(e)),
        "wups": lambda text, e: wups(text, str(e.answer), -1),
        "vqa": lambda text, e: vqa_accuracy(text, _accepted(e)),
        "visual7w": lambda text, e: visual7w_accuracy(text, str(e.answer)),
        "custom": _custom_accuracy,
    }
    return scorers[scoring]


def _further_scorers(scoring: Scoring, examples: Sequence[Example]) -> dict[str, Scorer]:
    scorers: dict[str, Scorer] = {}
    if scoring == "wups" and wordnet.available():
        scorers["wups_0.9"] = lambda text, e: wups(text, str(e.answer), 0.9)
        scorers["wups_0.0"] = lambda text, e: wups(text, str(e.answer), 0.0)
    if scoring == "custom":
        if any(map(_has_votes, examples)):
            scorers["exact_match"] = lambda text, e: exact_match(text, _accepted(e))
        scorers["token_f1"] = lambda text, e: token_f1(text, _accepted(e))
    return scorers


def _custom_accuracy(text: str, example: Example) -> float:
    if _has_votes(example):  # folded first, or `Yes` would miss a unanimous `yes`
        return vqa_accuracy(fold(text), [fold(answer) for answer in example.answers])
    return exact_match(text, _accepted(example))


def _has_votes(example: Example) -> bool:
    """Whether the answers are a panel's. A list of synonyms is not: none of them could score 1."""
    count = len(example.answers)
    return count >= 10 or (count >= 4 and len(set(map(fold, example.answers))) < count)


def _accepted(example: Example) -> tuple[str, ...]:
    return example.answers or (str(example.answer),)


def _coverage(examples: Sequence[Example], keys: Sequence[str], classes: set[str], scoring: Scoring) -> float:
    def has_synonym(example: Example) -> bool:
        if scoring != "custom" or _has_votes(example):
            return False
        return any(answer_key(answer, scoring) in classes for answer in example.answers)

    return _percent([key in classes or has_synonym(e) for key, e in zip(keys, examples, strict=True)])


def _breakdown(labels: Iterable[str | None], values: Sequence[float]) -> dict[str, dict[str, float]]:
    groups = defaultdict(list)
    for label, value in zip(labels, values, strict=True):
        if label is not None:
            groups[label].append(value)
    return {
        name: {"accuracy": _percent(group), "count": len(group)} for name, group in sorted(groups.items())
    }


def _percent(values: Sequence[float]) -> float:
    return 100 * fsum(values) / len(values)
