"""A model that chooses from a table of answers. Shapes are named in vqa/nn/parts.py."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vqa.batching.batch import Batch, Choices
from vqa.batching.collation import Collator
from vqa.checkpoint import ModelConfig
from vqa.models.base import Model
from vqa.nn.parts import Attended, Encoded, Regions, Votes
from vqa.result import Answer
from vqa.text import tokenize

TIE = 2e-4  # relative; candidates that are this close may agree in their first five digits


@dataclass
class ModelOutput:
    """One forward pass. Only `logits` is needed; `attended` and `regions` give the attention figures."""

    logits: Tensor  # [Q, classes]
    attended: Attended | None = None
    regions: Regions | None = None
    question: Encoded | None = None
    query: Tensor | None = None  # [Q, D] what a memory is asked
    features: Tensor | None = None  # [Q, D + the memory's width] what the head is given
    member_logits: Tensor | None = None  # [Q, members, classes] of an ensemble; `logits` is their mean


@dataclass
class Probabilities:
    output: ModelOutput
    answers: Tensor  # [Q, the whole answer table]
    choices: Tensor | None = None  # [Q, candidates]
    votes: Votes | None = None


class Classifier(Model):
    """A subclass implements `forward(batch) -> ModelOutput`, with a logit for each of `vocabulary.classes`.

    It is trained by cross-entropy, -sum_a y_a log softmax(logits)_a, where y holds the targets' shares.
    It answers with softmax(logits - prior_penalty * log(how often training saw each answer)).
    """

    log_counts: Tensor
    reads_any_word = False  # true with a pretrained encoder

    def __init__(self, config: ModelConfig | None = None, prior_penalty: float = 0.0) -> None:
        super().__init__(config)
        self.prior_penalty = float(prior_penalty)
        counts = torch.tensor(self.vocabulary.counts[: self.vocabulary.classes], device="cpu")
        self.register_buffer("log_counts", counts.log(), persistent=False)

    def forward(self, batch: Batch) -> ModelOutput:
        raise NotImplementedError

    def trainable(self, train: Collator) -> np.ndarray:
        return train.has_target()

    def loss(self, batch: Batch) -> Tensor:
        return self.output_loss(batch, self(batch))

    def output_loss(self, batch: Batch, output: ModelOutput) -> Tensor:
        log_probabilities = output.logits.log_softmax(-1)
        losses = -(log_probabilities.gather(1, batch.targets) * batch.target_weights).sum(1)
        if smoothing := self.training_config.regularization.label_smoothing:
            uniform = -log_probabilities.mean(-1) * batch.target_weights.sum(1)
            losses = (1 - smoothing) * losses + smoothing * uniform
        return losses

    @property
    def possible_answers(self) -> Collection[str]:
        return self.vocabulary.answers[: self.vocabulary.classes]

    def predict(self, batch: Batch, output: ModelOutput | None = None) -> Probabilities:
        """Probabilities for the answers and the choices. `output` saves the forward pass."""
        return self._with_choices(batch, self.answer_probabilities(batch, output or self(batch)))

    def _with_choices(self, batch: Batch, found: Probabilities) -> Probabilities:
        if batch.choices is not None:
            scores = self.choice_scores(batch, batch.choices, found)
            found.choices = F.normalize(scores * batch.choices.mask, p=1, dim=-1, eps=1e-36)
        return found

    def answer_probabilities(self, batch: Batch, output: ModelOutput) -> Probabilities:
        return Probabilities(output, self.softmax(output.logits))

    def softmax(self, logits: Tensor) -> Tensor:
        """Over the whole answer table, in which only the classes get any."""
        probabilities = (logits - self.prior_penalty * self.log_counts).softmax(-1)
        return F.pad(probabilities, (0, len(self.vocabulary.answers) - self.vocabulary.classes))

    def choice_scores(self, batch: Batch, choices: Choices, found: Probabilities) -> Tensor:
        """[Q, candidates], not yet summing to 1: their probabilities as answers."""
        return at_choices(found.answers, choices) + 1e-30  # so that unknown candidates tie

    def answer(self, batch: Batch, explain: bool = False, top: int = 1) -> list[Answer]:
        found = self.predict(batch)
        if top == 1:
            probabilities, ids = found.answers.max(-1, keepdim=True)
        else:
            probabilities, ids = found.answers.sort(descending=True, stable=True)
        answers = [
            Answer([(self.vocabulary.answers[i], p) for i, p in zip(*row, strict=True)])
            for row in zip(ids[:, :top].tolist(), probabilities[:, :top].tolist(), strict=True)
        ]
        if batch.choices is not None and found.choices is not None:
            rankings = rank_choices(batch.texts, batch.choices.texts, found.choices.cpu().numpy(), top)
            for answer, ranking in zip(answers, rankings, strict=True):
                answer.choices = ranking
        if (shares := self.taught_shares(found)) is not None:
            self._add_teaching(answers, shares, batch, found)
        if explain:
            for row, answer in enumerate(answers):
                self.add_explanation(answer, batch, found, row)
        return answers

    def taught_shares(self, found: Probabilities) -> list[float] | None:
        """Each question's `Answer.taught_share`, for a subclass that can be taught."""
        return None

    def without_teaching(self, found: Probabilities) -> Probabilities:
        """What `answer_probabilities` would have given if nothing had been taught."""
        return found

    def _add_teaching(
        self, answers: list[Answer], shares: list[float], batch: Batch, found: Probabilities
    ) -> None:
        for answer, share in zip(answers, shares, strict=True):
            answer.taught_share = share
        if not any(shares):
            return
        untaught = self._with_choices(batch, self.without_teaching(found))
        by_task = {
            "open_ended": (found.answers, untaught.answers),
            "multiple_choice": (found.choices, untaught.choices),
        }
        for task, (now, before) in by_task.items():
            if now is not None and before is not None:
                of_the_best = before.gather(1, now.argmax(1, keepdim=True))[:, 0]
                for answer, probability in zip(answers, of_the_best.tolist(), strict=True):
                    answer.untaught_probabilities[task] = probability

    def add_explanation(self, answer: Answer, batch: Batch, found: Probabilities, row: int) -> None:
        words = tokenize(batch.texts[row]) or ["?"]
        if not self.reads_any_word:
            known = self.vocabulary.word_index
            answer.unknown_words = [word for word in dict.fromkeys(words) if word not in known]
        attended = found.output.attended
        regions = found.output.regions
        if attended is not None and attended.words is not None:
            answer.word_attention = attended.words[row, : len(words)].cpu().numpy()
        if attended is None or attended.regions is None or regions is None:
            return
        image = int(regions.index[row])
        real = slice(None) if regions.mask is None else regions.mask[image]
        weights = attended.regions[row][:, real].cpu().numpy()
        answer.attention = weights.reshape(-1, *regions.shape) if regions.shape else weights
        answer.boxes = None if regions.boxes is None else regions.boxes[image][real].cpu().numpy()


def at_choices(values: Tensor, choices: Choices) -> Tensor:
    """[Q, answer table] -> [Q, candidates], with 0 for a candidate that is not in the table."""
    return values.gather(1, choices.answers.clamp(min=0)) * (choices.answers >= 0)


def rank_choices(
    questions: list[str], candidates: list[list[str]], probabilities: np.ndarray, top: int
) -> list[list[tuple[str, float]]]:
    """Each question's `top` candidates, best first. A tie goes by a hash of the text, never by position."""
    cutoff = np.sort(probabilities, -1)[:, -top:][:, :1]
    contends = ~(probabilities < cutoff * (1 - TIE))  # usually just `top` of them, so little is hashed
    rankings: list[list[tuple[str, float]]] = [[] for _ in questions]
    for (row, column), probability in zip(
        np.argwhere(contends).tolist(), probabilities[contends].tolist(), strict=True
    ):
        if column < len(candidates[row]):
            rankings[row].append((candidates[row][column], probability))
    for question, ranking in zip(questions, rankings, strict=True):
        if len(ranking) > 1:
            ranking.sort(key=lambda choice, question=question: _choice_order(question, *choice))  # type: ignore[misc]
    return [ranking[:top] for ranking in rankings]


def _choice_order(question: str, candidate: str, probability: float) -> tuple[float, bytes]:
    # Five digits: a sum's last bits may differ between two candidates that are equally likely.
    return -float(f"{probability:.4e}"), hashlib.blake2b(f"{question}\n{candidate}".encode()).digest()
