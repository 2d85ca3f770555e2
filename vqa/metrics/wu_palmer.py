"""WUPS (Malinowski and Fritz, 2014), as their `compute_wups.py` gives it with the NLTK of its time.

NLTK supplies the taxonomy. The similarity is computed here because later releases changed which
subsumer wins a tie, and because NLTK walks the graph anew for each pair of senses.
"""

from functools import cache, lru_cache
from math import prod
from typing import Any

from vqa.metrics import wordnet

_BELOW_THRESHOLD = 0.1  # a weak match is scaled down, not zeroed


def wups(prediction: str, answer: str, threshold: float) -> float:
    """How close two comma-separated sets of words are in WordNet. A threshold of -1 asks for equality."""
    predicted, true = items(prediction), items(answer)
    if threshold == -1:
        return float(set(predicted) == set(true))
    return min(_covered(true, predicted, threshold), _covered(predicted, true, threshold))


def items(answer: str) -> list[str]:
    return [item.strip() for item in answer.split(",")]


def _covered(these: list[str], by: list[str], threshold: float) -> float:
    best = (max(_item_similarity(item, other) for other in by) for item in these)
    return prod(value if value >= threshold else value * _BELOW_THRESHOLD for value in best)


def _item_similarity(first: str, second: str) -> float:
    return 1.0 if first == second else _best_senses(min(first, second), max(first, second))


@lru_cache(maxsize=2**18)
def _best_senses(first: str, second: str) -> float:
    return max((_similarity(a, b) for a in _senses(first) for b in _senses(second)), default=0.0)


@lru_cache(maxsize=2**16)
def _senses(item: str) -> tuple[str, ...]:
    return tuple(synset.name() for synset in wordnet.load().synsets(item, pos="n"))


def _similarity(first: str, second: str) -> float:
    shared = _ancestors(first).keys() & _ancestors(second).keys()  # all nouns descend from `entity`
    subsumer = min(shared, key=_deepest_first)
    depth = _synset(subsumer).max_depth() + 1
    return 2 * depth / (_distance(first, subsumer) + _distance(second, subsumer) + 2 * depth)


@cache
def _distance(sense: str, ancestor: str) -> int:
    """The shortest path, which may pass above `ancestor`."""
    steps = _ancestors(sense)
    return min(steps[name] + further for name, further in _ancestors(ancestor).items())


@cache
def _ancestors(sense: str) -> dict[str, int]:
    """The fewest upward steps to each ancestor, the sense itself included."""
    steps = {sense: 0}
    for parent in _synset(sense).hypernyms() + _synset(sense).instance_hypernyms():
        for name, further in _ancestors(parent.name()).items():
            steps[name] = min(further + 1, steps.get(name, further + 1))
    return steps


@cache
def _deepest_first(sense: str) -> tuple[int, str]:
    return -_synset(sense).min_depth(), sense


@cache
def _synset(sense: str) -> Any:
    return wordnet.load().synset(sense)
