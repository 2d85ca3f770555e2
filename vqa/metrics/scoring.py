"""How a data set's answers are compared and scored, and the built-in ways."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from vqa.errors import VQAError
from vqa.metrics import wordnet
from vqa.metrics.answers import RULES, answer_key
from vqa.metrics.consensus import vqa_accuracy
from vqa.metrics.matching import exact_match, fold, token_f1, token_recall, visual7w_accuracy
from vqa.metrics.wu_palmer import wups

Scorer = Callable[[str, Sequence[str]], float]  # (prediction, the question's answers) -> 0 to 1


@dataclass(frozen=True)
class Scoring:
    """A data set's metrics.

    Args:
        key: The rule for which spellings are one answer to a classifier; a name in `answers.RULES`.
        scorers: Functions by their names in `metrics.json`. The one named `accuracy` is the headline,
            which picks the best epoch and is broken down by type.
        broken_down: The further scorers that are given for each type too.
    """

    key: str
    scorers: Mapping[str, Scorer]
    broken_down: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.key not in RULES:
            raise VQAError(f"Scoring's key {self.key!r} is not known. Choose from {', '.join(RULES)}.")
        if "accuracy" not in self.scorers:
            raise VQAError("Scoring needs a scorer named 'accuracy', which is the headline score.")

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


@dataclass(frozen=True)
class TableScoring(Scoring):
    """Exact match with any answer. If `counts_votes`, VQA accuracy where the answers are a panel's."""

    counts_votes: bool = True

    def scorers_for(self, references: Sequence[Sequence[str]]) -> Mapping[str, Scorer]:
        if not self.counts_votes or any(map(is_panel, references)):
            return self.scorers
        return {name: scorer for name, scorer in self.scorers.items() if name != "exact_match"}

    def synonyms(self, references: Sequence[str]) -> Sequence[str]:
        return () if self.counts_votes and is_panel(references) else references


def table_scoring(
    key: str, counts_votes: bool = True, separator: str | None = None, broken_down: tuple[str, ...] = ()
) -> TableScoring:
    """Every scorer compares answers under the rule `key`. `separator` parts a set's items as a comma does."""
    scorers: dict[str, Scorer] = {
        "accuracy": _votes_or_match if counts_votes else exact_match,
        "exact_match": exact_match,
        "token_f1": token_f1,
        "token_recall": token_recall,
    }
    keyed = {name: partial(_by_key, scorer, key, separator) for name, scorer in scorers.items()}
    return TableScoring(key, keyed, broken_down, counts_votes)


def _by_key(
    scorer: Scorer, key: str, separator: str | None, prediction: str, answers: Sequence[str]
) -> float:
    if separator:
        prediction = prediction.replace(separator, ",")
    return scorer(answer_key(prediction, key), [answer_key(answer, key) for answer in answers])


def is_panel(answers: Sequence[str]) -> bool:
    """Whether the answers are people's votes. A list of synonyms is not: none of them could score 1."""
    count = len(answers)
    return count >= 10 or (count >= 4 and len(set(map(fold, answers))) < count)


def _wups(prediction: str, answers: Sequence[str], threshold: float) -> float:
    return wups(prediction, answers[0], threshold)


def _visual7w(prediction: str, answers: Sequence[str]) -> float:
    return visual7w_accuracy(prediction, answers[0])


def _votes_or_match(prediction: str, answers: Sequence[str]) -> float:
    return vqa_accuracy(prediction, answers) if is_panel(answers) else exact_match(prediction, answers)


BUILT_IN: dict[str, Scoring] = {
    "exact": Scoring("exact", {"accuracy": exact_match}),
    "wups": _WupsScoring(
        "wups",
        {
            "accuracy": partial(_wups, threshold=-1),
            "wups_0.9": partial(_wups, threshold=0.9),
            "wups_0.0": partial(_wups, threshold=0.0),
        },
    ),
    "vqa": _VQAScoring("vqa", {"accuracy": vqa_accuracy}),
    "visual7w": _ConsensusScoring("visual7w", {"accuracy": _visual7w}),
    "custom": table_scoring("custom"),
}
