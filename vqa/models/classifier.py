"""A model that chooses from a table of answers. Shapes are named in vqa/nn/parts.py."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vqa.batching.batch import Batch, Choices
from vqa.batching.collation import Collator
from vqa.batching.inputs import GridInput, Input, PictureIdInput, WordStateInput
from vqa.building import find_class
from vqa.checkpoint import ModelConfig, Parts
from vqa.models.base import Model
from vqa.models.exemplar import ExemplarMemory, Votes
from vqa.models.retrieval import Retrieval
from vqa.nn.parts import Attention, Encoder, Memory, ModelOutput, Network, Questions
from vqa.result import Answer, rank_choices


@dataclass
class Probabilities:
    output: ModelOutput
    answers: Tensor  # [Q, the whole answer table]
    votes: Votes | None = None
    choices: Tensor | None = None  # [Q, candidates]


class Classifier(Model):
    """A subclass gives a logit for each of `vocabulary.classes`: it overrides `forward`, or calls `attach`.

    It is trained by cross-entropy, -sum_a y_a log softmax(logits)_a, where y holds the targets' shares.
    It answers with softmax(logits - prior_penalty * log(how often training saw each answer)).
    """

    network: Network  # if it `has_parts`
    log_counts: Tensor
    reads_any_word = False  # true with a pretrained encoder

    def __init__(self, config: ModelConfig | None = None, prior_penalty: float = 0.0) -> None:
        super().__init__(config)
        self.prior_penalty = float(prior_penalty)
        self.possible_answers = self.vocabulary.answers[: self.vocabulary.classes]
        counts = torch.tensor(self.vocabulary.counts[: self.vocabulary.classes], device="cpu")
        self.register_buffer("log_counts", counts.log(), persistent=False)
        self._unwritten: list[tuple[Tensor, Batch]] = []  # this step's queries, for the memory

    def attach(self, network: Network, retrieval: type[Retrieval] = Retrieval) -> None:
        """Makes `network` the forward pass, wrapped in `retrieval` if its memory stores examples."""
        self.network = network
        self.reads_any_word = network.encoder.needs_text_model
        if isinstance(network.memory, ExemplarMemory):
            self.retrieval = retrieval(self, network.memory)

    @classmethod
    def inputs(cls, parts: Parts) -> list[Input]:
        if not cls.has_parts:
            return []
        attention = find_class("attention", parts["attention"], Attention, trust=True)
        encoder = find_class("encoder", parts["encoder"], Encoder, trust=True)
        memory = find_class("memory", parts["memory"], Memory, trust=True)
        store = memory if issubclass(memory, ExemplarMemory) else None
        is_needed = {
            GridInput: attention.needs_image,
            WordStateInput: encoder.needs_text_model or (store and store.has_frozen_keys),
            PictureIdInput: store,
        }
        return [item() for item, needed in is_needed.items() if needed]

    def forward(self, batch: Batch) -> ModelOutput:
        return self.network(self.questions(batch), batch.inputs.get("grids"), batch.image_ids)

    def questions(self, batch: Batch) -> Questions:
        inputs = batch.inputs
        return replace(
            batch.questions,
            states=inputs.get("word_states"),
            captions=inputs.get("word_captions"),
            fused=inputs.get("fusion_states"),
        )

    # Training

    def trainable(self, train: Collator) -> np.ndarray:
        return train.has_target()

    def loss(self, batch: Batch) -> Tensor:
        output = self(batch)
        if self.training and self.has_parts and self.network.memory.width:
            self._unwritten.append((output.query.detach(), batch))
        return self.output_loss(batch, output)

    def output_loss(self, batch: Batch, output: ModelOutput) -> Tensor:
        log_probabilities = output.logits.log_softmax(-1)
        losses = -(log_probabilities.gather(1, batch.targets) * batch.target_weights).sum(1)
        if smoothing := self.training_config.regularization.label_smoothing:
            uniform = -log_probabilities.mean(-1) * batch.target_weights.sum(1)
            losses = (1 - smoothing) * losses + smoothing * uniform
        return losses

    def on_train_start(self) -> None:
        super().on_train_start()
        self._unwritten = []
        if self.retrieval:
            self.retrieval.start_training()
        # Not in `__init__`, because a compiled module cannot be sent to a spawned rank.
        if self.training_config.compile and self.has_parts:
            self.network.attention.compile(dynamic=True)

    def after_backward(self) -> None:
        """Writes the step's examples of all ranks, so that every rank's memory stays the same."""
        pieces = []
        for query, batch in self._unwritten:
            written = [query, batch.labels, batch.image_ids]
            if self.trainer.world_size > 1:
                written = [self.trainer.strategy.all_gather(tensor).flatten(0, 1) for tensor in written]
                written = [tensor[: batch.slice.total] for tensor in written]
            pieces.append(written)
        self._unwritten = []
        if pieces:
            self.network.memory.write(*(torch.cat(column) for column in zip(*pieces, strict=True)))

    def before_scoring(self, train: Iterable[Batch]) -> None:
        if self.retrieval:
            self.retrieval.refresh(train)

    # Answering

    def predict(self, batch: Batch, output: ModelOutput | None = None) -> Probabilities:
        """Probabilities for the answers and the choices. `output` saves the forward pass."""
        output = output or self(batch)
        answers = self.softmax(output.logits)
        votes = self.retrieval.vote(batch, output, answers) if self.retrieval else None
        return self.with_choices(
            batch, Probabilities(output, votes.probabilities if votes else answers, votes)
        )

    def with_choices(self, batch: Batch, found: Probabilities) -> Probabilities:
        if batch.choices is not None:
            scores = self.choice_scores(batch, batch.choices, found)
            found.choices = F.normalize(scores * batch.choices.mask, p=1, dim=-1, eps=1e-36)
        return found

    def softmax(self, logits: Tensor) -> Tensor:
        """[Q, classes] -> [Q, answer table], with 0 for the answers that are no class."""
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
        if self.retrieval:
            self.retrieval.annotate(answers, batch, found, explain)
        if explain:
            for row, answer in enumerate(answers):
                self._add_explanation(answer, batch, found, row)
        return answers

    def _add_explanation(self, answer: Answer, batch: Batch, found: Probabilities, row: int) -> None:
        words = self.vocabulary.tokenize(batch.texts[row]) or ["?"]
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
