"""What a model says about one question."""

import hashlib
import json
from dataclasses import asdict, dataclass, field

import numpy as np

TIE = 2e-4  # relative; candidates that are this close may agree in their first five digits


@dataclass(frozen=True)
class Evidence:
    """A stored example that voted for the answer."""

    image: str
    question: str
    answer: str
    similarity: float
    taught: bool


@dataclass(frozen=True)
class Lesson:
    """A taught example. `Answerer.forget(question=lesson.question, image=lesson.image_id)` removes it."""

    image: str  # the name that it was taught under
    question: str
    answer: str
    image_id: int  # tells images apart by their pixels


@dataclass(frozen=True)
class Result:
    answer: str
    top: list[tuple[str, float]]  # answers (or the given choices) with probabilities, best first
    # One map per layer, each summing to 1: [layers, height, width], or [layers, regions] for imported
    # regions. A grid covers the whole picture. No layers if the model does not look at the picture.
    attention: np.ndarray
    words: list[str]  # the question as the encoder read it
    word_attention: np.ndarray | None = None  # [words]; None if the model does not attend to words
    unknown_words: list[str] = field(default_factory=list)
    evidence: list[Evidence] = field(default_factory=list)
    boxes: np.ndarray | None = None  # [regions, 4] as x1, y1, x2, y2 in fractions of the picture
    confidence: float = 0.0  # the chance that `answer` is right
    calibrated: bool = False  # if not, `confidence` is the model's own probability
    abstained: bool = False  # under a `risk`: do not rely on `answer`
    warnings: list[str] = field(default_factory=list)  # sentences for the user
    notes: list[str] = field(default_factory=list)  # on the choices; warnings too, unless validation had any

    @property
    def cautions(self) -> list[str]:
        """The warnings and the notes, each once."""
        return list(dict.fromkeys(self.warnings + self.notes))


def as_json(question: str, result: Result) -> str:
    fields = {"question": question, **asdict(result)}
    return json.dumps(fields, default=lambda array: array.tolist())


@dataclass(frozen=True, slots=True)
class Assessment:
    """How far one answer can be trusted. The fields are those of `Result`."""

    confidence: float
    calibrated: bool = False
    abstained: bool = False
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass
class Answer:
    """What a model's `answer` gives for one question. Scores and a `Result` are made from it."""

    top: list[tuple[str, float]]  # open-ended answers with probabilities, best first; at least one
    choices: list[tuple[str, float]] = field(default_factory=list)  # the same for the question's choices
    # The share of the probability that is due to taught examples: 1 only for the very question that was
    # taught, and None if the model cannot tell.
    taught_share: float | None = None
    warnings: list[str] = field(default_factory=list)  # the base class adds those of unfamiliar inputs
    # These are needed only when an explanation is asked for, and are as in `Result`.
    attention: np.ndarray | None = None
    boxes: np.ndarray | None = None
    word_attention: np.ndarray | None = None
    unknown_words: list[str] = field(default_factory=list)
    evidence: list[Evidence] = field(default_factory=list)  # for any answer, nearest first
    # By task, the best answer's probability without the taught examples, if it is the best without them too.
    untaught_probabilities: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # `Vocabulary.remark_on_choices` sets these two
    has_unlearned_choice: bool = False

    def ranked(self, task: str) -> list[tuple[str, float]]:
        return self.choices if task == "multiple_choice" else self.top


def rank_choices(
    questions: list[str], candidates: list[list[str]], probabilities: np.ndarray, top: int
) -> list[list[tuple[str, float]]]:
    """Each question's `top` candidates, best first. A tie goes by a hash of the text, never by position."""
    cutoff = np.sort(probabilities, -1)[:, -top:][:, :1]
    contends = ~(probabilities < cutoff * (1 - TIE))  # usually just `top` of them, so little is hashed
    rankings: list[list[tuple[str, float]]] = [[] for _ in questions]
    for (row, column), probability in zip(
        np.argwhere(contends).tolist(), probabilities[contends].tolist(), strict=True
    ):
        if column < len(candidates[row]):
            rankings[row].append((candidates[row][column], probability))
    for question, ranking in zip(questions, rankings, strict=True):
        if len(ranking) > 1:
            ranking.sort(key=lambda choice, question=question: _choice_order(question, *choice))  # type: ignore[misc]
    return [ranking[:top] for ranking in rankings]


def _choice_order(question: str, candidate: str, probability: float) -> tuple[float, bytes]:
    # Five digits: a sum's last bits may differ between two candidates that are equally likely.
    return -float(f"{probability:.4e}"), hashlib.blake2b(f"{question}\n{candidate}".encode()).digest()
