"""Which spellings are one answer. A checkpoint stores its rule's name, so a rule never changes."""

import re
from collections.abc import Callable
from functools import lru_cache

from vqa.metrics.consensus import normalise
from vqa.metrics.matching import fold
from vqa.metrics.wu_palmer import items
from vqa.text import mark_signs

# What autocorrection and other keyboards put in place of ' " - and ...
_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("’‘ʼ´`′", "'") | dict.fromkeys("“”„″", '"') | dict.fromkeys("‐‑‒–—−", "-") | {"…": "..."}
)
_SENTENCE_END = ".!。！। "
_WHOLE_NUMBER = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")
_TRAILING_ZEROS = re.compile(r"(?<![0-9.])([0-9]+)(?:\.0+|(\.[0-9]*[1-9])0+)(?![0-9.])")
_ARTICLE = re.compile(r"^(?:a|an|the) (?=[^\W\d]{2})")
_JOINT = re.compile(r"(?<=[^\W\d_])[ _-](?=[^\W\d_])")  # between two letters
_NUMBER_WORDS = (
    "zero one two three four five six seven eight nine ten "
    "eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen twenty"
)
_SAME_WORDS = {word: str(n) for n, word in enumerate(_NUMBER_WORDS.split())} | {"true": "yes", "false": "no"}


def _vqa(text: str) -> str:
    return normalise(text) or fold(text)  # the letter `a` is not an article


def _exact(text: str) -> str:
    return fold(text).removesuffix(".")


def _wups(text: str) -> str:
    return ", ".join(sorted(set(items(_exact(text)))))


def _text(text: str) -> str:
    """Punctuation stays, as it may carry meaning in a field that we do not know."""
    return " ".join(fold(text).translate(_TYPOGRAPHY).split())


def _phrase(text: str) -> str:
    """`Yes.` and `yes!` are `yes`, and `2.0` is `2`. `007` and `1.10` may be codes, so they stay."""
    text = _text(text).rstrip(_SENTENCE_END) or _text(text)
    return number[1] if (number := _WHOLE_NUMBER.fullmatch(text)) else text


def _normalised(text: str) -> str:
    """VQA's normalisation, except that a minus sign stays and zeros at the end of a decimal go."""
    return _TRAILING_ZEROS.sub(r"\1\2", normalise(mark_signs(_phrase(text)))) or _phrase(text)


def _as_set(rule: Callable[[str], str]) -> Callable[[str], str]:
    return lambda text: ", ".join(sorted(set(map(rule, items(text))) - {""}))


RULES: dict[str, Callable[[str], str]] = {
    "exact": _exact,
    "wups": _wups,
    "vqa": _vqa,
    "visual7w": _vqa,  # one rule, so that the two can share a vocabulary
    "custom": fold,
    "text": _text,
    "set": _as_set(_text),
    "phrase": _phrase,
    "phrase_set": _as_set(_phrase),
    "normalised": _normalised,
    "normalised_set": _as_set(_normalised),
}
SET_RULES = ("wups", "set", "phrase_set", "normalised_set")


@lru_cache(maxsize=2**19)
def answer_key(text: str, key: str) -> str:
    """Texts that are equal under the rule named `key` are one class to the classifier."""
    return RULES[key](text)


@lru_cache(maxsize=2**17)
def meaning(text: str) -> str:
    """A looser key, by which a choice finds its answer: `Two` is `2`, and `a T-shirt` is `t_shirt`."""
    words = _ARTICLE.sub("", _phrase(text)).split()
    return _JOINT.sub("", " ".join(_SAME_WORDS.get(word, word) for word in words))
