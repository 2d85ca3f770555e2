"""What a model is for, told to someone who did not train it."""

import logging
from collections import Counter, defaultdict
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from vqa.checkpoint import ModelConfig
from vqa.data.example import Example
from vqa.data.opening import open_dataset
from vqa.errors import VQAError
from vqa.files import cache_folder
from vqa.sharing.about import read_about

_KINDS = 12
_IMAGES = 6

log = logging.getLogger(__name__)


class Examples(NamedTuple):
    kinds: list[tuple[list[str], list[str]]]  # common questions of one kind, and their common answers
    pictured: list[tuple[Path, str]]  # an image file, and a question


class Introduction:
    """A saved folder shows what its author gave. A checkpoint shows its data, if that is on this machine."""

    def __init__(self, config: ModelConfig, source: Path, description: str | None, trust: bool) -> None:
        self._config = config
        self._trust = trust
        self._about = read_about(source)
        self.description = description or self._about.description
        self.is_from_data = source.is_file()

    @cached_property
    def examples(self) -> Examples:
        """Read on first use, as a large data set takes seconds and the JSON route needs none."""
        try:
            return self._from_data() if self.is_from_data else Examples([], list(self._about.examples))
        except (VQAError, OSError) as error:
            log.warning("The page has no examples, as the model's data cannot be read here: %s", error)
            return Examples([], [])

    def _from_data(self) -> Examples:
        data_dir = Path(self._config.data_dir or "data")
        dataset = open_dataset(self._config.data or {}, data_dir, self._trust, cache_folder())
        split = "val" if "val" in dataset.splits else "train"
        dataset.require([split], images=False, download=False)
        known = set(self._config.vocabulary.answers)  # the table may have changed since training
        by_kind: dict[str, list[Example]] = defaultdict(list)
        for example in dataset.read(split):
            if example.answer in known:
                opening = " ".join(example.question.lower().split()[:2])
                by_kind[example.question_type or opening].append(example)

        kinds = []
        images: dict[Path, str] = {}
        for group in sorted(by_kind.values(), key=len, reverse=True)[:_KINDS]:
            questions = _commonest([example.question for example in group], 2)
            asked = [example for example in group if example.question in questions]
            kinds.append((questions, _commonest([str(example.answer) for example in asked], 4)))
            shown = asked[len(asked) * (len(kinds) - 1) // _KINDS]  # neighbours in a file look alike
            images.setdefault(dataset.image_path(shown.image), shown.question)
        return Examples(kinds, list(images.items())[:_IMAGES])


def _commonest(texts: list[str], count: int) -> list[str]:
    return [text for text, _ in Counter(texts).most_common(count)]
