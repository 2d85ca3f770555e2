"""A split's official scores and their breakdowns."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import fsum, nan
from typing import Any

from vqa.data.dataset import TASKS, Dataset, Task, scoring_of
from vqa.data.example import Example
from vqa.evaluation.predictions import Prediction
from vqa.evaluation.wording import Wordings
from vqa.metrics.answers import answer_key
from vqa.metrics.scoring import Scorer, Scoring, with_metric

FREQUENCY_BANDS = ("never", "1-20", "21-100", "more")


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
    wordings: Wordings | None = None,
) -> Scores:
    """Score every example that has an answer; one that was given none scores 0.

    `seen` gives each answer's count in training, `classes` the answers that the classifier knows, and
    `wordings` those of the training questions.
    """
    scoring = scoring_of(dataset)
    known = [example for example in examples if example.answer is not None]
    if not known:
        return Scores({"questions": 0}, [nan] * len(examples))
    by_id = {prediction.question_id: prediction for prediction in predictions}
    given = [by_id.get(example.question_id) for example in known]
    answers = [prediction.answer if prediction else None for prediction in given]

    values = accuracies(scoring, dataset.task, answers, known)
    summary: dict[str, Any] = {"accuracy": _percent(values)}
    if scoring.metric:
        summary["metric"] = scoring.metric
    references = [_references(scoring, dataset.task, example) for example in known]
    by_scorer = {"accuracy": values}
    for name, scorer in scoring.scorers_for(references).items():
        if name != "accuracy":
            by_scorer[name] = _scored(scorer, answers, references)
            summary[name] = _percent(by_scorer[name])
    broken_down = {name: by_scorer[name] for name in by_scorer if name in ("accuracy", *scoring.broken_down)}
    for task in TASKS:
        texts = [getattr(prediction, task) if prediction else None for prediction in given]
        if any(text is not None for text in texts):
            if task != dataset.task:  # a question without choices has just one form
                texts = [t if e.choices else a for t, a, e in zip(texts, answers, known, strict=True)]
            form = values if task == dataset.task else accuracies(scoring, task, texts, known)
            summary[f"{task}_accuracy"] = _percent(form)

    keys = [answer_key(str(example.answer), scoring.key) for example in known]
    per_answer = _breakdown(keys, {"accuracy": values}).values()
    summary["mean_per_answer"] = fsum(group["accuracy"] for group in per_answer) / len(per_answer)
    if classes is not None:
        summary["coverage"] = _coverage(scoring, known, classes)
    summary["questions"] = len(known)
    novelty = [None if p and p.trained_image else "new" for p in given]
    if None in novelty:
        summary["new_images"] = _breakdown(novelty, by_scorer).get("new", {"count": 0})
    for name, labels in _labels(known).items():
        if groups := _breakdown(labels, broken_down):
            summary[f"by_{name}"] = groups
    if wordings is not None:
        summary["by_wording"] = _breakdown(wordings.labels([e.question for e in known]), broken_down)
    if seen is not None:
        counts = counts_by_key(seen, scoring.key)
        groups = _breakdown((frequency_band(counts[key]) for key in keys), {"accuracy": values})
        summary["by_frequency"] = {band: groups[band] for band in FREQUENCY_BANDS if band in groups}

    remaining = iter(values)
    return Scores(summary, [nan if example.answer is None else next(remaining) for example in examples])


def normalised_gain(
    dataset: Dataset, examples: Sequence[Example], rows: Sequence[Mapping[str, Any]]
) -> dict[str, Any]:
    """What `data.metric=normalised` would give these rows of `predictions.jsonl`, if that is more."""
    scoring = scoring_of(dataset)
    known = [(example, row) for example, row in zip(examples, rows, strict=True) if "score" in row]
    if scoring.metric or not known:
        return {}
    texts = [row["answer"] for _, row in known]
    values = accuracies(with_metric(scoring, "normalised"), dataset.task, texts, [e for e, _ in known])
    gained = sum(value > row["score"] + 1e-9 for value, (_, row) in zip(values, known, strict=True))
    return {"if_normalised": {"accuracy": _percent(values), "gained": gained}} if gained else {}


def frequency_band(count: int) -> str:
    """The band of an answer that was the truth of `count` training questions."""
    return FREQUENCY_BANDS[(count > 0) + (count > 20) + (count > 100)]


def counts_by_key(counts: Mapping[str, int], key: str) -> Counter[str]:
    """The counts of answers, with those that are one under the rule `key` added up."""
    merged: Counter[str] = Counter()
    for answer, count in counts.items():
        merged[answer_key(answer, key)] += count
    return merged


def _labels(examples: Sequence[Example]) -> dict[str, list[str | None]]:
    """For each breakdown, every example's label."""
    labels = {kind: [getattr(e, kind) for e in examples] for kind in ("answer_type", "question_type")}
    for name in dict.fromkeys(name for example in examples for name, _ in example.types):
        free_name = f"{name}_column" if name in ("frequency", "wording") else name
        labels[free_name] = [dict(example.types).get(name) for example in examples]
    return labels


def _references(scoring: Scoring, task: Task, example: Example) -> Sequence[str]:
    if task == "multiple_choice" and example.choice is not None:
        return (example.choice,)
    return scoring.references(str(example.answer), example.answers)


def _scored(scorer: Scorer, texts: Sequence[str | None], references: Sequence[Sequence[str]]) -> list[float]:
    pairs = zip(texts, references, strict=True)
    return [0.0 if text is None else float(scorer(text, answers)) for text, answers in pairs]


def accuracies(
    scoring: Scoring, task: Task, texts: Sequence[str | None], examples: Sequence[Example]
) -> list[float]:
    """Each answer's headline score, from 0 to 1."""

    def accuracy(text: str, example: Example) -> float:
        references = _references(scoring, task, example)
        if task == "open_ended" or not example.choices:
            return scoring.open_ended(text, references)
        if scoring.key == "phrase" and {text, *references} <= {*example.choices}:
            return text in references  # two choices may differ in form alone, as 2 and 2.0 do
        return scoring.admits(text, example.choices) and scoring.scorers["accuracy"](text, references)

    return [
        0.0 if text is None else float(accuracy(text, e)) for text, e in zip(texts, examples, strict=True)
    ]


def _coverage(scoring: Scoring, examples: Sequence[Example], classes: Collection[str]) -> float:
    keys = {answer_key(answer, scoring.key) for answer in classes}

    def is_covered(example: Example) -> bool:
        answers = (str(example.answer), *scoring.synonyms(example.answers))
        return any(answer_key(answer, scoring.key) in keys for answer in answers)

    return _percent([is_covered(example) for example in examples])


def _breakdown(
    labels: Iterable[str | None], scores: Mapping[str, Sequence[float]]
) -> dict[str, dict[str, float]]:
    groups = defaultdict(list)
    for index, label in enumerate(labels):
        if label is not None:
            groups[label].append(index)
    return {
        label: {name: _percent([values[i] for i in group]) for name, values in scores.items()}
        | {"count": len(group)}
        for label, group in sorted(groups.items())
    }


def _percent(values: Sequence[float]) -> float:
    return 100 * fsum(values) / len(values)
