"""The baseline that gives each question type's most frequent training answer (GUESS, Ren et al., 2015).

It sees only the question. Of the question's openings and word pairs, it takes the phrase that predicts a
type best in training, by (questions with the phrase and that type) / (questions with the phrase + 1).
A phrase is stored as a digest of its word ids, so a checkpoint quotes no question.

Shapes: Q questions, T words, N stored phrases.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from vqa.batching.batch import Batch
from vqa.batching.collation import Collator
from vqa.batching.parsed import NONE
from vqa.checkpoint import ModelConfig
from vqa.models.classifier import Classifier
from vqa.nn.parts import ModelOutput

OPENING_WORDS = 6  # at most, as in "what is the color of the"
OPENING, PAIR = 1, 2  # the digests before a phrase's first word

Rules = dict[str, tuple[float, int]]  # a phrase's digest in hexadecimal -> its precision and its type


class Guess(Classifier):
    recipe = "guess"
    counts: Tensor  # [types + 1, classes]; the last row, for an unknown type, counts all questions
    digests: Tensor  # [N] the most precise phrase last; the first stands for no phrase
    phrase_types: Tensor  # [N]

    def __init__(self, config: ModelConfig | None = None) -> None:
        super().__init__(config)
        self.register_buffer("counts", torch.zeros(len(self.vocabulary.types) + 1, self.vocabulary.classes))
        self.set_extra_state({})

    def initialize(self, train: Collator) -> None:
        types = train.type_ids[train.split.type]
        labels = train.answer_ids[train.split.label]
        is_class = (labels >= 0) & (labels < self.vocabulary.classes)
        places = (torch.from_numpy(types[is_class]), torch.from_numpy(labels[is_class]))
        self.counts.index_put_(places, torch.ones(()), accumulate=True)
        self.counts[-1] = self.counts.sum(0)
        questions = [tuple(train.word_ids[train.split.tokens[row]].tolist()) for row in range(len(types))]
        self.set_extra_state(_learn_rules(questions, types.tolist()))

    def forward(self, batch: Batch) -> ModelOutput:
        types = batch.types if self.rules is None else self._types(batch.questions.tokens)
        overall = self.counts[-1] / self.counts[-1].sum()  # below one count, so it only settles ties
        return ModelOutput(F.normalize(self.counts[types] + overall / 2, p=1, dim=-1).log())

    def _types(self, tokens: Tensor) -> Tensor:
        """`_phrases` on tensors. A phrase with padding in it matches no stored one."""
        words = F.pad(tokens, (0, OPENING_WORDS))
        openings = _openings(words[:, :OPENING_WORDS].unbind(1))
        pairs = _extend(_extend(PAIR, words[:, :-1]), words[:, 1:])
        phrases = torch.cat([torch.stack(openings, 1), pairs], 1)
        has_phrase = (phrases[..., None] == self.digests).any(1)  # [Q, N]
        return self.phrase_types[(has_phrase * torch.arange(len(self.digests), device=words.device)).amax(1)]

    def get_extra_state(self) -> Rules | None:
        return self.rules

    def set_extra_state(self, state: Rules | None) -> None:
        """None comes from a checkpoint of format 1, which reads the data set's own label of the type."""
        self.rules = state
        ranked = sorted((state or {}).items(), key=lambda item: item[1])
        rows = [(-1, NONE), *((int(digest, 16), kind) for digest, (_, kind) in ranked)]
        digests, types = torch.tensor(rows, device=self.counts.device).T
        self.register_buffer("digests", digests, persistent=False)
        self.register_buffer("phrase_types", types, persistent=False)


def _learn_rules(questions: list[tuple[int, ...]], types: list[int]) -> Rules:
    """Only the phrases that decide some training question are kept."""
    with_type: Counter[tuple[int, int]] = Counter()
    totals: Counter[int] = Counter()
    for (question, kind), count in Counter(zip(questions, types, strict=True)).items():
        for phrase in _phrases(question):
            with_type[phrase, kind] += count
            totals[phrase] += count
    rules: dict[int, tuple[float, int]] = {}
    for (phrase, kind), count in with_type.most_common():
        rules.setdefault(phrase, (count / (totals[phrase] + 1), kind))
    deciding = (max(_phrases(question), key=rules.__getitem__) for question in dict.fromkeys(questions))
    return {f"{phrase:x}": rules[phrase] for phrase in deciding}


def _phrases(question: tuple[int, ...]) -> list[int]:
    pairs = [_extend(_extend(PAIR, first), second) for first, second in pairwise(question)]
    return list(dict.fromkeys([*_openings(question[:OPENING_WORDS]), *pairs]))


def _openings(words: Sequence[Any]) -> list[Any]:
    return list(accumulate(words, _extend, initial=OPENING))[1:]


def _extend(digest: Any, word: Any) -> Any:
    """A polynomial hash, on numbers or on tensors: its products fit an int64."""
    return (digest * 524_309 + word) % (2**43 - 57)
