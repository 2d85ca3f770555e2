"""The baseline that gives each question type's most frequent training answer (GUESS, Ren et al., 2015).

It sees only the question. Its type is the one that most training questions with the same opening have.
"""

from collections import Counter, defaultdict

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


class Guess(Classifier):
    counts: Tensor  # [types + 1, classes]; the last row, for an unknown type, counts all questions

    def __init__(self, config: ModelConfig | None = None) -> None:
        super().__init__(config)
        self.register_buffer("counts", torch.zeros(len(self.vocabulary.types) + 1, self.vocabulary.classes))
        # None in a checkpoint of format 1, which takes the type from the data set's label.
        self.type_of_opening: dict[str, int] | None = {}

    def initialize(self, train: Collator) -> None:
        types = train.type_ids[train.split.type]
        labels = train.answer_ids[train.split.label]
        is_class = (labels >= 0) & (labels < self.vocabulary.classes)
        places = (torch.from_numpy(types[is_class]), torch.from_numpy(labels[is_class]))
        self.counts.index_put_(places, torch.ones(()), accumulate=True)
        self.counts[-1] = self.counts.sum(0)

        type_counts: dict[str, Counter[int]] = defaultdict(Counter)
        for (question, kind), count in Counter(zip(train.split.texts, types.tolist(), strict=True)).items():
            for opening in _openings(question):
                type_counts[opening][kind] += count
        commonest = {opening: counts.most_common(1)[0][0] for opening, counts in type_counts.items()}
        # An opening is kept only if it says something else than the one that is a word shorter.
        self.type_of_opening = {
            opening: kind
            for opening, kind in commonest.items()
            if commonest.get(opening.rpartition(" ")[0]) != kind
        }

    def forward(self, batch: Batch) -> ModelOutput:
        types = batch.types
        if self.type_of_opening is not None:
            types = torch.tensor([self._type(question) for question in batch.texts], device=self.device)
        overall = self.counts[-1] / self.counts[-1].sum()  # below one count, so it only settles ties
        return ModelOutput(F.normalize(self.counts[types] + overall / 2, p=1, dim=-1).log())

    def _type(self, question: str) -> int:
        """That of its longest known opening."""
        assert self.type_of_opening is not None
        known = (opening for opening in reversed(_openings(question)) if opening in self.type_of_opening)
        return self.type_of_opening.get(next(known, ""), NONE)

    def get_extra_state(self) -> dict[str, int] | None:
        return self.type_of_opening

    def set_extra_state(self, state: dict[str, int] | None) -> None:
        self.type_of_opening = state


def _openings(question: str) -> list[str]:
    words = tokenize(question)[:OPENING_WORDS]
    return [" ".join(words[:count]) for count in range(1, len(words) + 1)]
