"""Which questions training saw word for word. A question's wording is its tokens."""

import base64
import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from vqa.errors import VQAError
from vqa.text import READING, tokenize

DIGEST = np.dtype("<u4")  # among 200,000 wordings, a new one passes for seen once in 20,000


@dataclass(frozen=True)
class Wordings:
    digests: np.ndarray  # sorted, each once
    reading: int = READING

    @classmethod
    def of(cls, questions: Iterable[str]) -> "Wordings":
        return cls(np.unique(_digests(set(questions), READING)))

    @classmethod
    def decode(cls, text: str) -> "Wordings":
        reading, _, digests = text.rpartition(":")
        return cls(np.frombuffer(base64.urlsafe_b64decode(digests), DIGEST), int(reading or READING))

    def encode(self) -> str:
        """As text, for a checkpoint's header."""
        return f"{self.reading}:{base64.urlsafe_b64encode(self.digests.tobytes()).decode()}"

    def labels(self, questions: Sequence[str]) -> list[str]:
        """`seen` or `unseen` for each."""
        distinct = np.array(list(set(questions)), object)
        seen = set(distinct[np.isin(_digests(distinct, self.reading), self.digests)])
        return ["seen" if question in seen else "unseen" for question in questions]


def _digests(questions: Iterable[str], reading: int) -> np.ndarray:
    return np.frombuffer(b"".join(_digest(question, reading) for question in questions), DIGEST)


def _digest(question: str, reading: int) -> bytes:
    try:
        wording = " ".join(tokenize(question, reading))
    except VQAError:  # too long for a model here, but another system's answer to it is scored
        wording = question
    return hashlib.blake2b(wording.encode(errors="replace"), digest_size=DIGEST.itemsize).digest()
