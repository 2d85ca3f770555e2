"""The words and answers that a model knows, from training questions only."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from vqa.errors import VQAError
from vqa.metrics.answers import RULES, answer_key, meaning
from vqa.result import Answer
from vqa.text import READING, tokenize

if TYPE_CHECKING:  # exports carry this file, and not that one
    from vqa.batching.parsed import ParsedSplit

NONE = -1
RESERVED = ["<pad>", "<unknown>"]
UNKNOWN = 1


@dataclass
class Vocabulary:
    words: list[str]
    answers: list[str]  # every training answer, the most frequent first, then taught ones
    counts: list[int]  # how often each was a training question's consensus answer
    classes: int  # how many of the first answers the classifier has
    types: list[str]
    scoring: str  # the rule for which spellings are one answer
    reading: int = READING  # how questions are cut into words

    def __post_init__(self) -> None:
        if not 0 < self.classes <= len(self.answers) == len(self.counts):
            raise ValueError("the answers, their counts and the number of classes disagree")
        if self.scoring not in RULES:
            raise ValueError(f"the answer rule {self.scoring!r} is not known")
        if not 1 <= self.reading <= READING:
            raise ValueError(f"the reading {self.reading} of questions is not known")

    @classmethod
    def example(cls, words: int = 1000, answers: int = 1000) -> "Vocabulary":
        """Made-up entries, for a model that is built without data."""
        return cls(
            words=RESERVED + [f"word{number}" for number in range(words)],
            answers=[f"answer{number}" for number in range(answers)],
            counts=[1] * answers,
            classes=answers,
            types=[""],
            scoring="exact",
        )

    @classmethod
    def of(cls, train: "ParsedSplit", top: int | None, scoring: str) -> "Vocabulary":
        counts = np.bincount(train.label[train.label != NONE], minlength=len(train.answers))
        ranked = sorted(np.flatnonzero(counts), key=lambda i: (-counts[i], train.answers[i]))
        if not ranked:
            raise VQAError("The training questions have no answers to learn from.")
        return cls(
            words=RESERVED + sorted(train.words),
            answers=[train.answers[i] for i in ranked],
            counts=counts[ranked].tolist(),
            classes=len(ranked[:top]),
            types=sorted(train.types),
            scoring=scoring,
            reading=train.reading,
        )

    def tokenize(self, question: str) -> list[str]:
        """The question's words, as this model was trained to read them."""
        return tokenize(question, self.reading)

    @cached_property
    def word_index(self) -> dict[str, int]:
        return {word: i for i, word in enumerate(self.words)}

    @cached_property
    def answer_index(self) -> dict[str, int]:
        """By answer key."""
        return {answer_key(answer, self.scoring): i for i, answer in enumerate(self.answers)}

    @cached_property
    def _meaning_index(self) -> dict[str, int]:
        """Of several answers with one meaning, the most frequent."""
        return {meaning(answer): i for i, answer in reversed(list(enumerate(self.answers)))}

    @property
    def seen(self) -> dict[str, int]:
        return dict(zip(self.answers, self.counts, strict=True))

    def word_ids(self, words: Sequence[str]) -> np.ndarray:
        return np.array([self.word_index.get(word, UNKNOWN) for word in words], dtype=np.int64)

    def answer_ids(self, answers: Sequence[str]) -> np.ndarray:
        """NONE for an answer that is not in the table."""
        keys = (answer_key(answer, self.scoring) for answer in answers)
        return np.array([self.answer_index.get(key, NONE) for key in keys], dtype=np.int64)

    def choice_ids(self, choices: Sequence[str]) -> np.ndarray:
        """The answer that each choice is, or else the one that it means; NONE if there is neither."""
        ids = self.answer_ids(choices)
        for place in np.flatnonzero(ids == NONE).tolist():
            ids[place] = self._meaning_index.get(meaning(choices[place]), NONE)
        return ids

    def remark_on_choices(
        self, answer: Answer, choices: Sequence[str], has_memory: bool, writes_text: bool = False
    ) -> None:
        """Notes in `answer` why its best choice may be poor. An answer that is no class needs a memory."""
        own = answer.top[0][0]
        *ids, own_id = self.choice_ids([*choices, own]).tolist()
        learned = range(len(self.answers) if has_memory else self.classes)
        unlearned = [f"“{choice}”" for choice, i in zip(choices, ids, strict=True) if i not in learned]
        if unlearned and not writes_text:
            answer.has_unlearned_choice = True
            answer.notes.append(f"The model never learned {', '.join(unlearned)} as an answer.")
        if (own_id == NONE or own_id not in ids) and meaning(own) not in map(meaning, choices):
            whose = "the taught" if (answer.taught_share or 0) > 0.5 else "the model's own"
            answer.notes.append(f"The choices leave out {whose} answer, “{own}”.")

    def add_answer(self, answer: str) -> int:
        """The answer's id, which is a new one at the table's end if it had none."""
        position = self.answer_index.setdefault(answer_key(answer, self.scoring), len(self.answers))
        if position == len(self.answers):
            self.answers.append(answer)
            self.counts.append(0)
            vars(self).pop("_meaning_index", None)
        return position

    def keep_answers(self, kept: np.ndarray) -> np.ndarray:
        """Drops the answers that the mask `kept` does not mark. Returns each old id's new one, or NONE."""
        self.answers = list(compress(self.answers, kept))
        self.counts = list(compress(self.counts, kept))
        vars(self).pop("answer_index", None)
        vars(self).pop("_meaning_index", None)
        return np.where(kept, kept.cumsum() - 1, NONE)
