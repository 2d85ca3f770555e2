"""Which spellings are one answer."""

from functools import lru_cache

from vqa.data.dataset import Scoring
from vqa.metrics.consensus import normalise
from vqa.metrics.matching import fold
from vqa.metrics.wu_palmer import items


@lru_cache(maxsize=2**19)
def answer_key(text: str, scoring: Scoring) -> str:
    """Texts with one key are one class to the classifier. Checkpoints rely on keys never changing."""
    if scoring in ("vqa", "visual7w"):  # one rule, so that the two can share a vocabulary
        return normalise(text) or fold(text)  # the letter `a` is not an article
    if scoring == "custom":  # punctuation may carry meaning in a field that we do not know
        return fold(text)
    key = fold(text).removesuffix(".")
    return ", ".join(sorted(set(items(key)))) if scoring == "wups" else key
