"""Scores that compare spellings: exact match and its looser forms, token F1 and token recall."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

import regex
from rapidfuzz.distance import Levenshtein

# A character of a script without spaces, a number with its sign and decimals, or a word.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_TOKEN = regex.compile(
    rf"[{_UNSPACED}]\p{{M}}*|(?:(?<!\w)-)?\d+(?:[.,:]\d+)*|[\w--[_{_UNSPACED}]]+", regex.VERSION1
)


def visual7w_accuracy(prediction: str, answers: Iterable[str]) -> float:
    """Officially only case is ignored, so the final period must be there."""
    return float(prediction.lower() in map(str.lower, answers))


def exact_match(prediction: str, answers: Iterable[str]) -> float:
    """Whether the prediction is any accepted answer, after trimming and case folding."""
    return float(fold(prediction) in map(fold, answers))


def anls(prediction: str, answers: Iterable[str]) -> float:
    """DocVQA's normalised Levenshtein similarity with the nearest answer; 0 if that is below a half."""

    def similarity(answer: str) -> float:
        distance = Levenshtein.distance(*(" ".join(text.lower().split()) for text in (prediction, answer)))
        # The official script takes the lengths before it trims spaces, and in upper case.
        return 1 - distance / max(len(prediction.upper()), len(answer.upper()), 1)

    best = max(map(similarity, answers))
    return best if best >= 0.5 else 0.0


def relaxed_accuracy(prediction: str, answers: Iterable[str]) -> float:
    """ChartQA's: a number may be 5% off. Other answers, and a true 0, must match in all but case."""

    def is_right(answer: str) -> bool:
        given, true = _number(prediction), _number(answer)
        if given is None or not true:
            return prediction.lower() == answer.lower()
        return abs(given - true) / abs(true) <= 0.05

    return float(any(map(is_right, answers)))


def _number(text: str) -> float | None:
    try:
        return float(text.rstrip("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return None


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
