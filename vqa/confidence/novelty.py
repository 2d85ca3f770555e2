"""How unlike all of training a picture or a question is, and how unlike is worth a warning.

    a picture's novelty  = 1 - its cosine with the nearest of a sample of training pictures
    a question's novelty = the share of its pairs of neighbouring words that no training question has

Each limit comes from training itself, with every picture and its questions measured against the others'.
"""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vqa.batching.collation import Collator
from vqa.nn.parts import Questions

FAMILIAR_SHARE = 0.99  # of training stays within each limit


@dataclass
class KnownPictures:
    vectors: Tensor  # [pictures, D] float16, of unit length
    limit: float

    @classmethod
    def of(cls, vectors: Tensor) -> "KnownPictures":
        """From the vectors of two training pictures or more."""
        vectors = F.normalize(vectors.float().cpu(), dim=-1)
        cosines = (vectors @ vectors.T).fill_diagonal_(-1)
        return cls(vectors.half(), _limit(1 - cosines.amax(1).numpy()))

    def novelty(self, vectors: Tensor) -> list[float]:
        cosines = F.normalize(vectors.float().cpu(), dim=-1) @ self.vectors.float().T
        return (1 - cosines.amax(1)).tolist()


@dataclass
class KnownWording:
    pairs: Tensor  # sorted; see `_pair_ids`
    limit: float

    @classmethod
    def of(cls, train: Collator) -> "KnownWording":
        tokens = train.split.tokens
        lengths = np.diff(tokens.offsets)
        pairs = _pair_ids(train.word_ids[tokens.values], lengths)
        pictures = np.repeat(train.split.image, lengths)
        known, first, pair_index = np.unique(pairs, return_index=True, return_inverse=True)
        on_several_pictures = np.bincount(pair_index, pictures != pictures[first][pair_index]) > 0
        return cls(torch.from_numpy(known), _limit(_shares(~on_several_pictures[pair_index], lengths)))

    def novelty(self, questions: Questions) -> list[float]:
        mask = questions.mask.cpu().numpy()
        lengths = mask.sum(1)
        pairs = _pair_ids(questions.tokens.cpu().numpy()[mask], lengths)
        known = self.pairs.numpy()
        nearest = known[np.searchsorted(known, pairs).clip(max=len(known) - 1)]
        return _shares(nearest != pairs, lengths).tolist()


def _pair_ids(words: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """For the questions' word ids in a row, a number for each word with the one before it."""
    before = np.roll(words, 1)
    before[lengths.cumsum() - lengths] = 0  # a first word follows padding
    return before << 32 | words


def _shares(is_new: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return np.add.reduceat(is_new.astype(float), lengths.cumsum() - lengths) / lengths


def _limit(novelties: np.ndarray) -> float:
    return float(np.quantile(novelties, FAMILIAR_SHARE, method="higher"))
