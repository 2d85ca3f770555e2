"""The baseline that gives each question type's most frequent training answer (GUESS, Ren et al., 2015).

It sees only the question. Of the question's openings and word pairs, it takes the phrase that predicts a
type best in training, by (questions with the phrase and that type) / (questions with the phrase + 1).
"""

from collections import Counter
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from vqa.batching.batch import Batch
from vqa.batching.collation import Collator
from vqa.batching.parsed import NONE
from vqa.checkpoint import ModelConfig
from vqa.models.classifier import Classifier, ModelOutput
from vqa.text import tokenize

OPENING_WORDS = 6  # at most, as in "what is the color of the"

Rules = dict[str, tuple[float, int]]


class Guess(Classifier):
    counts: Tensor  # [types + 1, classes]; the last row, for an unknown type, counts all questions

    def __init__(self, config: ModelConfig | None = None) -> None:
        super().__init__(config)
        self.register_buffer("counts", torch.zeros(len(self.vocabulary.types) + 1, self.vocabulary.classes))
        # A phrase's precision and type. None in a checkpoint of format 1, which reads the data set's label.
        self.rules: Rules | None = {}

    def initialize(self, train: Collator) -> None:
        types = train.type_ids[train.split.type]
        labels = train.answer_ids[train.split.label]
        is_class = (labels >= 0) & (labels < self.vocabulary.classes)
        places = (torch.from_numpy(types[is_class]), torch.from_numpy(labels[is_class]))
        self.counts.index_put_(places, torch.ones(()), accumulate=True)
        self.counts[-1] = self.counts.sum(0)
        self.rules = _learn_rules(train.split.texts, types.tolist())

    def forward(self, batch: Batch) -> ModelOutput:
        types = batch.types
        if self.rules is not None:
            phrases = [_best_phrase(question, self.rules) for question in batch.texts]
            types = types.new_tensor([self.rules[phrase][1] if phrase else NONE for phrase in phrases])
        overall = self.counts[-1] / self.counts[-1].sum()  # below one count, so it only settles ties
        return ModelOutput(F.normalize(self.counts[types] + overall / 2, p=1, dim=-1).log())

    def get_extra_state(self) -> Rules | None:
        return self.rules

    def set_extra_state(self, state: Rules | None) -> None:
        self.rules = state


def _learn_rules(questions: list[str], types: list[int]) -> Rules:
    """Only the phrases that decide some training question are kept."""
    with_type: Counter[tuple[str, int]] = Counter()
    totals: Counter[str] = Counter()
    for (question, kind), count in Counter(zip(questions, types, strict=True)).items():
        for phrase in _phrases(question):
            with_type[phrase, kind] += count
            totals[phrase] += count
    rules: Rules = {}
    for (phrase, kind), count in with_type.most_common():
        rules.setdefault(phrase, (count / (totals[phrase] + 1), kind))
    deciding = (_best_phrase(question, rules) for question in dict.fromkeys(questions))
    return {phrase: rules[phrase] for phrase in deciding if phrase}


def _best_phrase(question: str, rules: Rules) -> str | None:
    return max(filter(rules.__contains__, _phrases(question)), key=rules.__getitem__, default=None)


def _phrases(question: str) -> list[str]:
    words = ["<start>", *tokenize(question)]
    openings = [" ".join(words[: count + 1]) for count in range(1, min(len(words), OPENING_WORDS + 1))]
    return list(dict.fromkeys([*openings, *map(" ".join, pairwise(words))]))
