"""Scores that compare spellings: Visual7W's accuracy, exact match, token F1 and token recall."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

import regex

# A character of a script without spaces, a number with its sign and decimals, or a word.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_TOKEN = regex.compile(
    rf"[{_UNSPACED}]\p{{M}}*|(?:(?<!\w)-)?\d+(?:[.,:]\d+)*|[\w--[_{_UNSPACED}]]+", regex.VERSION1
)


def visual7w_accuracy(prediction: str, answer: str) -> float:
    """Officially only case is ignored, so the final period must be there."""
    return float(prediction.lower() == answer.lower())


def exact_match(prediction: str, answers: Iterable[str]) -> float:
    """Whether the prediction is any accepted answer, after trimming and case folding."""
    return float(fold(prediction) in map(fold, answers))


def token_f1(prediction: str, answers: Iterable[str]) -> float:
    """The best F1 between the prediction's words and an accepted answer's."""
    return max(_f1(fold(prediction), fold(answer)) for answer in answers)


def token_recall(prediction: str, answers: Iterable[str]) -> float:
    """The largest share of an accepted answer's words that the prediction has."""
    return max(_recall(fold(prediction), fold(answer)) for answer in answers)


@lru_cache(maxsize=2**18)
def fold(text: str) -> str:
    # An accent typed as one code point or as two is the same letter.
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", text.strip()).casefold())


@lru_cache(maxsize=2**18)
def _recall(prediction: str, answer: str) -> float:
    if prediction == answer:
        return 1.0
    true = Counter(_TOKEN.findall(answer))
    return (Counter(_TOKEN.findall(prediction)) & true).total() / true.total() if true else 0.0


@lru_cache(maxsize=2**18)
def _f1(prediction: str, answer: str) -> float:
    if prediction == answer:  # also where there is no word, as in `+`
        return 1.0
    predicted, true = Counter(_TOKEN.findall(prediction)), Counter(_TOKEN.findall(answer))
    common = (predicted & true).total()
    return 2 * common / (predicted.total() + true.total()) if common else 0.0
