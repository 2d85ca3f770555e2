"""The baseline that gives each question type's most frequent training answer."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vqa.batching.batch import Batch
from vqa.models.base import Belief, Blueprint, Model


class Guess(Model):
    counts: Tensor  # [types + 1, classes]; the last row, for an unknown type, counts all questions

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.register_buffer("counts", torch.zeros(len(self.vocabulary.types) + 1, self.vocabulary.classes))

    def count(self, types: np.ndarray, labels: np.ndarray) -> None:
        known = (labels >= 0) & (labels < self.vocabulary.classes)
        places = torch.from_numpy(types[known]), torch.from_numpy(labels[known])
        self.counts.zero_().index_put_(places, torch.ones(()), accumulate=True)
        self.counts[-1] = self.counts.sum(0)

    def believe(self, batch: Batch) -> Belief:
        overall = self.counts[-1] / self.counts[-1].sum()  # below one count, so it only settles ties
        shares = F.normalize(self.counts[batch.types] + overall / 2, p=1, dim=-1)
        return Belief(F.pad(shares, (0, len(self.vocabulary.answers) - self.vocabulary.classes)))
