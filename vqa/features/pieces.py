"""What the frozen text networks are given to read. Exports carry this file, so it imports no torch."""

from bisect import bisect
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from vqa.text import tokenize

CAPTION = "a photo of a {}."


def caption_subject(answer: str) -> str:
    return answer.replace("_", " ").rstrip(".").lower()


def fusion_prompt(words: Sequence[str]) -> str:
    """Made from the words, so that case and punctuation change no answer."""
    return " ".join(words) + "?"


def answer_words(text: str, reading: int) -> list[str]:
    return tokenize(text[:200].replace("_", " "), reading) or [text[:200] or "?"]


def tokenizer_input(words: Sequence[str], reading: int) -> str | list[str]:
    """Reading 1 gives the words one by one, so that byte-level BPE sees no spaces between them."""
    return list(words) if reading == 1 else " ".join(words)


def piece_owners(words: Sequence[str], pieces: Any, reading: int) -> list[int]:
    """Each piece's word, or -1 if it has none. `pieces` is the `Encoding` of `tokenizer_input`."""
    ends = list(accumulate(len(word) + 1 for word in words))  # each with the space that follows it
    found = pieces.word_ids if reading == 1 else [bisect(ends, end) for _, end in pieces.offsets]
    return [-1 if known is None else word for word, known in zip(found, pieces.word_ids, strict=True)]
