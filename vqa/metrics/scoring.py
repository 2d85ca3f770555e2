"""How a data set's answers are compared and scored, and the built-in ways."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from vqa.errors import VQAError
from vqa.metrics import wordnet
from vqa.metrics.answers import RULES
from vqa.metrics.consensus import vqa_accuracy
from vqa.metrics.matching import exact_match, fold, token_f1, visual7w_accuracy
from vqa.metrics.wu_palmer import wups

Scorer = Callable[[str, Sequence[str]], float]  # (prediction, the question's answers) -> 0 to 1


@dataclass(frozen=True)
class Scoring:
    """A data set's metrics.

    Args:
        key: The rule for which spellings are one answer to a classifier; a name in `answers.RULES`.
        scorers: Functions by their names in `metrics.json`. The one named `accuracy` is the headline,
            which picks the best epoch and is broken down by type.
    """

    key: str
    scorers: Mapping[str, Scorer]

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


class _CustomScoring(Scoring):
    def scorers_for(self, references: Sequence[Sequence[str]]) -> Mapping[str, Scorer]:
        if any(map(is_panel, references)):
            return self.scorers
        return {name: scorer for name, scorer in self.scorers.items() if name != "exact_match"}

    def synonyms(self, references: Sequence[str]) -> Sequence[str]:
        return () if is_panel(references) else references


def is_panel(answers: Sequence[str]) -> bool:
    """Whether the answers are people's votes. A list of synonyms is not: none of them could score 1."""
    count = len(answers)
    return count >= 10 or (count >= 4 and len(set(map(fold, answers))) < count)


def _wups(prediction: str, answers: Sequence[str], threshold: float) -> float:
    return wups(prediction, answers[0], threshold)


def _visual7w(prediction: str, answers: Sequence[str]) -> float:
    return visual7w_accuracy(prediction, answers[0])


def _custom(prediction: str, answers: Sequence[str]) -> float:
    if is_panel(answers):  # folded first, or `Yes` would miss a unanimous `yes`
        return vqa_accuracy(fold(prediction), [fold(answer) for answer in answers])
    return exact_match(prediction, answers)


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
    "custom": _CustomScoring(
        "custom", {"accuracy": _custom, "exact_match": exact_match, "token_f1": token_f1}
    ),
}
