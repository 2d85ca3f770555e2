"""VQA accuracy: agreement with a panel of people, with every quirk of the official `vqaEval.py`."""

import json
import re
from collections.abc import Sequence
from functools import lru_cache
from importlib.resources import files

from vqa.errors import VQAError

_TABLES = json.loads(files("vqa.metrics").joinpath("vqa_normalisation.json").read_text(encoding="utf-8"))
_THOUSANDS = re.compile(r"[0-9],[0-9]")
_PERIOD = re.compile(r"\.(?![0-9])")


def vqa_accuracy(prediction: str, answers: Sequence[str]) -> float:
    """The mean of min(matches / 3, 1) over the panels that leave out one of the human `answers`."""
    if isinstance(answers, str) or len(answers) == 0:
        raise VQAError("vqa_accuracy needs the list of human answers, such as ['2', '2', '3', ...].")
    unanimous, panel = _panel(tuple(answers))
    # Officially nothing is normalised when all agree, so `Yes` misses ten `yes`.
    matches = panel.count(_clean(prediction) if unanimous else normalise(prediction))
    without_a_match = matches * min((matches - 1) / 3, 1)
    without_another = (len(panel) - matches) * min(matches / 3, 1)
    return (without_a_match + without_another) / len(panel) if matches else 0.0


@lru_cache(maxsize=2**18)
def normalise(answer: str) -> str:
    """The official form of an answer: `The Two.` gives `2`."""
    text = cleaned = _clean(answer)
    has_thousands = _THOUSANDS.search(cleaned) is not None
    for mark in _TABLES["punctuation"]:
        if mark in cleaned:
            delete = has_thousands or f"{mark} " in cleaned or f" {mark}" in cleaned
            text = text.replace(mark, "" if delete else " ")
    # The official code passes a regex flag where the count belongs.
    text = _PERIOD.sub("", text, count=_TABLES["max_periods_removed"])
    words = (_TABLES["number_words"].get(word, word) for word in text.lower().split())
    return " ".join(_TABLES["contractions"].get(w, w) for w in words if w not in _TABLES["articles"])


def _clean(answer: str) -> str:
    return answer.replace("\n", " ").replace("\t", " ").strip()


@lru_cache(maxsize=2**18)  # holds VQA v2's validation split, which is scored after every epoch
def _panel(answers: tuple[str, ...]) -> tuple[bool, tuple[str, ...]]:
    distinct = {_clean(answer) for answer in set(answers)}
    if len(distinct) == 1:
        return True, tuple(distinct) * len(answers)
    return False, tuple(map(normalise, answers))
