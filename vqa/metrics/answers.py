"""Which spellings are one answer. A checkpoint stores its rule's name, so a rule never changes."""

from collections.abc import Callable
from functools import lru_cache

from vqa.metrics.consensus import normalise
from vqa.metrics.matching import fold
from vqa.metrics.wu_palmer import items

# What autocorrection and other keyboards put in place of ' " - and ...
_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("’‘ʼ´`′", "'") | dict.fromkeys("“”„″", '"') | dict.fromkeys("‐‑‒–—−", "-") | {"…": "..."}
)


def _vqa(text: str) -> str:
    return normalise(text) or fold(text)  # the letter `a` is not an article


def _exact(text: str) -> str:
    return fold(text).removesuffix(".")


def _wups(text: str) -> str:
    return ", ".join(sorted(set(items(_exact(text)))))


def _text(text: str) -> str:
    """Punctuation stays, as it may carry meaning in a field that we do not know."""
    return " ".join(fold(text).translate(_TYPOGRAPHY).split())


def _set(text: str) -> str:
    return ", ".join(sorted(set(items(_text(text))) - {""}))


RULES: dict[str, Callable[[str], str]] = {
    "exact": _exact,
    "wups": _wups,
    "vqa": _vqa,
    "visual7w": _vqa,  # one rule, so that the two can share a vocabulary
    "custom": fold,
    "text": _text,
    "set": _set,
}


@lru_cache(maxsize=2**19)
def answer_key(text: str, key: str) -> str:
    """Texts that are equal under the rule named `key` are one class to the classifier."""
    return RULES[key](text)
