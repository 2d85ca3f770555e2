"""The three lists of a review. Each refers to questions by their positions in the pool."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import OSA

from vqa.batching.parsed import ParsedSplit
from vqa.errors import VQAError
from vqa.metrics import wordnet
from vqa.metrics.answers import answer_key
from vqa.reviewing.folds import Opinion

SHORTEST_TYPO = 4  # letters; shorter words that differ in one are mostly different words
_JOINER = re.compile(r"(?<=[^\W\d])[ _]+(?=[^\W\d])")


class Suspect(NamedTuple):
    position: int
    suggested: str
    confidence: float  # the held-out probability of `suggested`
    label_probability: float  # infinite if the model does not know the label, and so cannot judge it


class Spelling(NamedTuple):
    answer: str
    questions: int
    commoner: str
    commoner_questions: int


def suspects(opinions: Iterable[Opinion]) -> list[Suspect]:
    """The questions whose label is not the model's first answer, the least probable label first."""
    found = []
    for position, answers, probabilities, is_label in opinions:
        best = int(probabilities.argmax())
        if not is_label[best]:
            of_label = float(probabilities[is_label].sum()) or math.inf
            found.append(Suspect(position, answers[best], float(probabilities[best]), of_label))
    return sorted(found, key=lambda suspect: (suspect.label_probability, -suspect.confidence))


def spellings(split: ParsedSplit) -> list[Spelling]:
    """Pairs of labels that are probably one answer. Those with the most questions to change come first."""
    counts = np.bincount(split.label)
    forms: dict[str, int] = {}  # the commonest label of each form
    by_initial: dict[str, dict[int, str]] = defaultdict(dict)  # few typos are in the first letter
    found = []
    for label in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist():
        text = answer_key(split.answers[label], "normalised_set")
        commoner = forms.setdefault(_JOINER.sub("", text), label)
        if commoner == label:
            near = process.extract_iter(text, by_initial[text[:1]], scorer=OSA.distance, score_cutoff=1)
            commoner = next((int(key) for other, _, key in near if _is_typo(text, other)), label)
            by_initial[text[:1]][label] = text
        if commoner != label:
            pair = [(split.answers[i], int(counts[i])) for i in (label, commoner)]
            found.append(Spelling(*pair[0], *pair[1]))
    return found


def _is_typo(text: str, other: str) -> bool:
    """For texts that are one edit apart: true of grey and gray, and not of beer and bear."""
    words = set(text.split()) ^ set(other.split())
    # `islower` leaves out scripts such as Chinese, where one character is a word.
    if len(words) != 2 or not all(len(w) >= SHORTEST_TYPO and w.isalpha() and w.islower() for w in words):
        return False
    try:
        first, second = (set(wordnet.load().synsets(word)) for word in words)
    except VQAError:  # without WordNet the list is only longer
        return True
    return not (first and second and first.isdisjoint(second))


def conflicts(split: ParsedSplit, images: np.ndarray) -> list[list[int]]:
    """Groups that ask one question of one image, and have no answer in common. `images` go by content."""
    groups = defaultdict(list)
    for row, image in enumerate(images.tolist()):
        groups[image, split.tokens[row].tobytes(), frozenset(split.choices[row].tolist())].append(row)
    repeated = (rows for rows in groups.values() if len(rows) > 1)
    return [rows for rows in repeated if not set.intersection(*(set(split.human_answers[r]) for r in rows))]
