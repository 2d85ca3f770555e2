"""How a data set's answers are compared and scored, and the built-in ways."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial

from vqa.errors import VQAError
from vqa.metrics import matching, wordnet
from vqa.metrics.answers import RULES, SET_RULES, answer_key
from vqa.metrics.consensus import vqa_accuracy
from vqa.metrics.matching import exact_match, fold
from vqa.metrics.wu_palmer import wups

Scorer = Callable[[str, Sequence[str]], float]  # (prediction, the question's answers) -> 0 to 1

METRICS = {  # the values of data.metric
    "normalised": "a match after VQA's normalisation",
    "anls": "ANLS, as in DocVQA",
    "relaxed": "relaxed accuracy, as in ChartQA",
}


@dataclass(frozen=True)
class Scoring:
    """A data set's metrics.

    Args:
        key: The rule for which spellings are one answer to a classifier; a name in `answers.RULES`.
        scorers: Functions by their names in `metrics.json`. The one named `accuracy` is the headline,
            which picks the best epoch and is broken down by type.
        broken_down: The further scorers that are given for each type too.
        metric: One of `METRICS`, which replaces `accuracy` for open-ended answers.
        counts_votes: Whether a long list of answers is a panel's votes, and not a list of synonyms.
        separator: What parts the items of a set, beside a comma.
    """

    key: str
    scorers: Mapping[str, Scorer]
    broken_down: tuple[str, ...] = ()
    _: KW_ONLY
    metric: str | None = None
    counts_votes: bool = True
    separator: str | None = None

    def __post_init__(self) -> None:
        if self.key not in RULES:
            raise VQAError(f"Scoring's key {self.key!r} is not known. Choose from {', '.join(RULES)}.")
        if "accuracy" not in self.scorers:
            raise VQAError("Scoring needs a scorer named 'accuracy', which is the headline score.")
        if self.metric not in (None, *METRICS):
            raise VQAError(f"data.metric={self.metric} is not known. Choose from {', '.join(METRICS)}.")

    def open_ended(self, prediction: str, references: Sequence[str]) -> float:
        """The headline score of an answer that was not picked from choices."""
        match self.metric:
            case "normalised":
                key = "normalised_set" if self.key in SET_RULES else "normalised"
                return _votes_or_match(key, self.separator, self.counts_votes, prediction, references)
            case "anls":
                return matching.anls(prediction, references)
            case "relaxed":
                return matching.relaxed_accuracy(prediction, references)
        return self.scorers["accuracy"](prediction, references)

    def references(self, answer: str, answers: Sequence[str]) -> Sequence[str]:
        """What the scorers compare with, given a question's consensus answer and its list of answers."""
        return answers or (answer,)

    def scorers_for(self, references: Sequence[Sequence[str]]) -> Mapping[str, Scorer]:
        """The scorers to report for a split whose questions have these references."""
        return self.scorers

    def admits(self, prediction: str, choices: Sequence[str]) -> bool:
        """Whether a multiple-choice answer is scored at all."""
        return True

    def synonyms(self, references: Sequence[str]) -> Sequence[str]:
        """The answers that are as good as the consensus answer."""
        return ()


class _VQAScoring(Scoring):
    def admits(self, prediction: str, choices: Sequence[str]) -> bool:
        return prediction in choices  # as the official scorer has it


class _ConsensusScoring(Scoring):
    def references(self, answer: str, answers: Sequence[str]) -> Sequence[str]:
        return (answer,)


class _WupsScoring(_ConsensusScoring):
    def scorers_for(self, references: Sequence[Sequence[str]]) -> Mapping[str, Scorer]:
        return self.scorers if wordnet.available() else {"accuracy": self.scorers["accuracy"]}


class TableScoring(Scoring):
    """Exact match with any answer. If `counts_votes`, VQA accuracy where the answers are a panel's."""

    def scorers_for(self, references: Sequence[Sequence[str]]) -> Mapping[str, Scorer]:
        if self.metric or not self.counts_votes or any(map(is_panel, references)):
            return self.scorers
        return {name: scorer for name, scorer in self.scorers.items() if name != "exact_match"}

    def synonyms(self, references: Sequence[str]) -> Sequence[str]:
        return () if self.counts_votes and is_panel(references) else references


def with_metric(scoring: Scoring, metric: str) -> Scoring:
    """The same scoring with another headline. ANLS and relaxed accuracy accept any answer of a list."""
    return replace(scoring, metric=metric, counts_votes=scoring.counts_votes and metric == "normalised")


def table_scoring(
    key: str, counts_votes: bool = True, separator: str | None = None, broken_down: tuple[str, ...] = ()
) -> TableScoring:
    """Every scorer compares answers under the rule `key`."""
    scorers: dict[str, Scorer] = {"accuracy": partial(_votes_or_match, key, separator, counts_votes)}
    for scorer in (exact_match, matching.token_f1, matching.token_recall):
        scorers[scorer.__name__] = partial(_by_key, scorer, key, separator)
    return TableScoring(key, scorers, broken_down, counts_votes=counts_votes, separator=separator)


def is_panel(answers: Sequence[str]) -> bool:
    """Whether the answers are people's votes. A list of synonyms is not: none of them could score 1."""
    count = len(answers)
    return count >= 10 or (count >= 4 and len(set(map(fold, answers))) < count)


def _by_key(
    scorer: Scorer, key: str, separator: str | None, prediction: str, answers: Sequence[str]
) -> float:
    if separator:
        prediction = prediction.replace(separator, ",")
    return scorer(answer_key(prediction, key), [answer_key(answer, key) for answer in answers])


def _votes_or_match(
    key: str, separator: str | None, counts_votes: bool, prediction: str, answers: Sequence[str]
) -> float:
    scorer = vqa_accuracy if counts_votes and is_panel(answers) else exact_match
    return _by_key(scorer, key, separator, prediction, answers)


def _wups(threshold: float, prediction: str, answers: Sequence[str]) -> float:
    return wups(prediction, answers[0], threshold)


_WUPS_THRESHOLDS = {"accuracy": -1, "wups_0.9": 0.9, "wups_0.0": 0.0}
BUILT_IN: dict[str, Scoring] = {
    "exact": Scoring(
        "phrase", {"accuracy": partial(_by_key, exact_match, "phrase", None)}, counts_votes=False
    ),
    "wups": _WupsScoring("wups", {name: partial(_wups, value) for name, value in _WUPS_THRESHOLDS.items()}),
    "vqa": _VQAScoring("vqa", {"accuracy": vqa_accuracy}),
    "visual7w": _ConsensusScoring("visual7w", {"accuracy": matching.visual7w_accuracy}),
    "custom": table_scoring("phrase"),
}
