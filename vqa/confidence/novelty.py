"""Whether a picture or a question is unlike all of training.

    a picture's novelty  = 1 - its cosine with the nearest of a sample of training pictures
    a question's novelty = the share of its words that no training question has

Each limit comes from training itself, with every picture and its questions measured against the others'.
"""

from dataclasses import dataclass
from itertools import compress

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from vqa.batching.parsed import ParsedSplit
from vqa.batching.vocabulary import UNKNOWN
from vqa.nn.parts import Questions

NEW_PICTURE = "This picture is unlike those that the model was trained on."
NEW_QUESTION = "This question is unlike those that the model was trained on."
FAMILIAR_SHARE = 0.99  # of training's own novelties stay within a limit
PICTURE_MARGIN = 1.5  # as training often has near copies, a new picture of its kind lies a little further out
ROUNDING = 1e-3  # cosine distances below this are float16's error


@dataclass
class NoveltyDetector:
    question_limit: float
    picture_limit: float = 0.0
    pictures: Tensor | None = None  # [pictures, D] float16, of unit length; None if the model does not look

    def __post_init__(self) -> None:
        if self.pictures is not None and (self.pictures.ndim != 2 or not len(self.pictures)):
            raise ValueError("the training pictures' vectors are not a table")

    @classmethod
    def fit(cls, train: ParsedSplit, pictures: Tensor | None) -> "NoveltyDetector":
        """`pictures` are the vectors of two training pictures or more."""
        question_limit = _limit(_shares_of_lone_words(train))
        if pictures is None:
            return cls(question_limit)
        pictures = F.normalize(pictures.float().cpu(), dim=-1)
        nearest = (pictures @ pictures.T).fill_diagonal_(-1).amax(1)
        picture_limit = max(PICTURE_MARGIN * _limit(1 - nearest.numpy()), ROUNDING)
        return cls(question_limit, picture_limit, pictures.half())

    def warnings(self, questions: Questions, pictures: Tensor | None) -> list[list[str]]:
        """For each question of a batch. `pictures` [Q, D] are the model's `picture_vectors`."""
        flags = {sentence: flag.tolist() for sentence, flag in self.flags(questions, pictures).items()}
        return [list(compress(flags, row)) for row in zip(*flags.values(), strict=True)]

    def flags(self, questions: Questions, pictures: Tensor | None) -> dict[str, Tensor]:
        """For each warning, [Q]: whether it applies."""
        shares = (questions.tokens == UNKNOWN).sum(1).cpu().double() / questions.mask.sum(1).cpu()
        flags = {NEW_QUESTION: shares > shares.new_tensor(self.question_limit)}  # the limit is float64
        if self.pictures is not None and pictures is not None:
            cosines = F.normalize(pictures.float().cpu(), dim=-1) @ self.pictures.float().T
            flags[NEW_PICTURE] = 1 - cosines.amax(1) > self.picture_limit
        return flags


def _shares_of_lone_words(train: ParsedSplit) -> np.ndarray:
    """[questions]: the share of each one's words that no other picture's questions have."""
    words = train.tokens.values
    lengths = np.diff(train.tokens.offsets)
    pictures = np.repeat(train.image, lengths)  # of each entry of `words`
    one_picture = np.zeros(len(train.words), pictures.dtype)
    one_picture[words] = pictures  # any of those that have the word
    is_lone = np.bincount(words, pictures != one_picture[words]) == 0
    return np.add.reduceat(is_lone[words].astype(int), train.tokens.offsets[:-1]) / lengths


def _limit(novelties: np.ndarray) -> float:
    return float(np.quantile(novelties, FAMILIAR_SHARE, method="higher"))
