"""A classifier whose encoder, attention and memory the config can swap."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from pytorch_lightning import Trainer
from torch import Tensor, nn

from vqa.batching.batch import Batch
from vqa.batching.inputs import GridInput, Input, PictureIdInput, WordStateInput
from vqa.building import build, find_class
from vqa.checkpoint import ModelConfig, Parts
from vqa.datamodules.base import LoaderConfig
from vqa.errors import VQAError
from vqa.models.base import Lesson
from vqa.models.classifier import Classifier, ModelOutput, Probabilities
from vqa.nn.layers import unit_mean_square
from vqa.nn.parts import LESSON_VOTE, Attention, Encoder, Examples, Memory, Questions, Regions, masked_mean
from vqa.result import Answer


class AttentionClassifier(Classifier):
    """It builds `encoder` and `attention`. A subclass then builds `memory`, its head and `forward`."""

    memory: Memory

    def __init__(self, config: ModelConfig | None, normalize: bool, prior_penalty: float) -> None:
        super().__init__(config, prior_penalty)
        self.normalize = normalize
        self.encoder, self.attention = self.build_encoder_and_attention()
        self.reads_any_word = self.encoder.needs_text_model
        self._unwritten: list[tuple[Tensor, Batch]] = []
        self._store_is_final = False

    @classmethod
    def inputs(cls, parts: Parts) -> list[Input]:
        inputs: list[Input] = []
        if find_class("attention", parts["attention"], Attention, trust=True).needs_image:
            inputs.append(GridInput())
        encoder = find_class("encoder", parts["encoder"], Encoder, trust=True)
        memory = find_class("memory", parts["memory"], Memory, trust=True)
        if encoder.needs_text_model or memory.has_frozen_keys:
            inputs.append(WordStateInput())
        if memory.stores_examples:
            inputs.append(PictureIdInput())
        return inputs

    # The parts

    def build_encoder_and_attention(self) -> tuple[Encoder, Attention]:
        encoder = self._build_encoder()
        attention = self._build_attention(encoder)
        if not attention.needs_question_vector:  # DDP refuses a parameter that gets no gradient
            for parameter in encoder.vector_parameters():
                parameter.requires_grad_(False)
        return encoder, attention

    def _build_encoder(self) -> Encoder:
        # `grid` stands for the grid's channels, which no config file knows.
        settings = self.config.parts["encoder"]
        settings = {
            key: self.config.channels if value == "grid" else value for key, value in settings.items()
        }
        sizes = {"vocabulary_size": len(self.vocabulary.words), "text_width": self.config.text_width}
        return build("encoder", settings, Encoder, trust=True, **sizes)

    def _build_attention(self, encoder: Encoder) -> Attention:
        sizes = {
            "channels": self.config.channels,
            "question_width": encoder.width,
            "word_width": encoder.word_width,
        }
        return build("attention", self.config.parts["attention"], Attention, trust=True, **sizes)

    def build_memory(self, query_width: int) -> Memory:
        return build("memory", self.config.parts["memory"], Memory, trust=True, query_width=query_width)

    def questions(self, batch: Batch) -> Questions:
        return replace(batch.questions, states=batch.inputs.get("word_states"))

    def regions(self, batch: Batch) -> Regions | None:
        """None for a model that does not look."""
        regions = batch.inputs.get("grids")
        if regions is None:
            return None
        rates = self.training_config.regularization
        if self.training and rates.region_dropout:
            regions = regions.sample(math.ceil((1 - rates.region_dropout) * regions.values.shape[1]))
        values = self.scale_regions(regions.values)
        if self.training and rates.channel_dropout:
            values = values * F.dropout(torch.ones_like(values[:, :1]), rates.channel_dropout)
        return replace(regions, values=values)

    def scale_regions(self, values: Tensor) -> Tensor:
        """From the grids' own type to the step's type. `normalize` gives each region a mean square of 1."""
        device = values.device.type
        full = self.log_counts.dtype
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else full
        return unit_mean_square(values, full, dtype) if self.normalize else values.to(dtype)

    def append_memory_read(self, query: Tensor, batch: Batch) -> Tensor:
        """[query, what the memory reads for it]. A memory of width 0 adds nothing."""
        return torch.cat([query, self.memory.read(query, batch.image_ids).to(query.dtype)], -1)

    # Training

    def parameter_groups(self) -> dict[str, list[nn.Parameter]]:
        return {
            "question": [parameter for _, encoder in self._encoders() for parameter in encoder.parameters()],
            "embedding": [self.get_parameter(name) for name in self._word_embeddings()],
        }

    def rows_by_text(self) -> dict[str, str]:
        return dict.fromkeys(self._word_embeddings(), "words")

    def _encoders(self) -> list[tuple[str, nn.Module]]:
        return [(name, module) for name, module in self.named_modules() if isinstance(module, Encoder)]

    def _word_embeddings(self) -> list[str]:
        modules = (pair for name, encoder in self._encoders() for pair in encoder.named_modules(prefix=name))
        return [f"{name}.weight" for name, module in modules if isinstance(module, nn.Embedding)]

    @property
    def groups_by_image(self) -> bool:
        return super().groups_by_image and not self.memory.sequential

    def check_training(self, trainer: Trainer, loader: LoaderConfig) -> None:
        accumulated = trainer.accumulate_grad_batches
        if self.memory.sequential and (trainer.world_size > 1 or accumulated > 1):
            raise VQAError(
                "memory=literal takes examples one after another, so it runs on one device and without "
                "accumulated gradients. Use memory=lrua."
            )
        if self.memory.sequential and loader.questions_per_image not in (None, 1):
            raise VQAError(
                "memory=literal would leak answers between a picture's questions: "
                "leave questions_per_image out."
            )
        writes = loader.batch_size * accumulated
        if self.memory.max_writes is not None and writes > self.memory.max_writes:
            raise VQAError(
                f"A step writes {writes} examples, and this memory takes {self.memory.max_writes}. "
                f"Set memory.slots={8 * writes}, or lower batch_size."
            )

    def on_train_start(self) -> None:
        super().on_train_start()
        self._unwritten = []
        self._store_is_final = False
        if self.training_config.compile:  # here, because a compiled module cannot be sent to a spawned rank
            self.attention.compile(dynamic=True)

    def loss(self, batch: Batch) -> Tensor:
        output = self(batch)
        if self.memory.width and self.training:
            self._unwritten.append((output.query.detach(), batch))
        return self.output_loss(batch, output)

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
            self.memory.write(*(torch.cat(column) for column in zip(*pieces, strict=True)))

    def statistics(self) -> dict[str, Tensor]:
        return {f"memory/{name}": value for name, value in self.memory.statistics().items()}

    # A memory of examples

    @property
    def can_learn(self) -> bool:  # type: ignore[override]
        return self.memory.stores_examples

    def memory_query(self, batch: Batch) -> ModelOutput:
        """A forward pass of which only `memory_features` is wanted, so that its logits may be empty."""
        return self(batch)

    def memory_features(self, batch: Batch, output: ModelOutput | None = None) -> Tensor:
        """From the model's query, the question, and the grid where the last layer looked."""
        if self.memory.has_frozen_keys:
            return self._frozen_features(batch)
        output = output or self.memory_query(batch)
        assert output.query is not None and output.question is not None and output.attended is not None
        states = batch.inputs.get("word_states")
        question = output.question.vector
        if states is not None:
            question = masked_mean(states.float(), batch.questions.mask)
        features = [output.query, question]
        if output.regions is not None and output.attended.regions is not None:
            weights = output.attended.regions[:, -1:]
            features.append(output.regions.pool(weights, output.regions.values).squeeze(1))
        return self.memory.encode(features)

    def _frozen_features(self, batch: Batch) -> Tensor:
        features = [masked_mean(batch.inputs["word_states"].to(self.log_counts.dtype), batch.questions.mask)]
        if (regions := self.regions(batch)) is not None:
            features.append(regions.mean(regions.values)[regions.index])
        return self.memory.encode(features)

    def before_scoring(self, train: Iterable[Batch]) -> None:
        if not self.memory.stores_examples or self._store_is_final:
            return
        self._store_is_final = self.memory.has_frozen_keys and self.backbone_tail is None
        pieces = []
        for batch in train:
            real = batch.slice.real
            examples = self._examples(batch, batch.labels, batch.images)
            kept = Examples(
                features=examples.features[:real].half().cpu(),
                answers=examples.answers[:real].cpu(),
                image_ids=examples.image_ids[:real].cpu(),
                records=examples.records[:real],
            )
            pieces.append((batch.slice.rows[:real], kept))
        pieces = self.from_all_ranks(pieces)
        rows = np.concatenate([rows for rows, _ in pieces])
        every = _concatenate([examples for _, examples in pieces])
        order = np.argsort(rows)  # the same store for any number of ranks
        order = order[every.answers.numpy()[order] >= 0]
        records = [every.records[place] for place in order.tolist()]
        self.memory.refresh(
            Examples(every.features[order], every.answers[order], every.image_ids[order], records)
        )

    def answer_probabilities(self, batch: Batch, output: ModelOutput) -> Probabilities:
        found = super().answer_probabilities(batch, output)
        if self.memory.stores_examples:
            features = self.memory_features(batch, output)
            found.votes = self.memory.vote(features, batch.inputs["picture_ids"], found.answers)
        if found.votes is not None:
            found.answers = found.votes.probabilities
        return found

    def taught_shares(self, found: Probabilities) -> list[float] | None:
        """The taught examples' votes, and what the classifier gives to answers that were only taught."""
        if found.votes is None:
            return None
        votes = found.votes.taught
        total = 1 + votes.sum(1, keepdim=True)
        is_only_taught = votes.new_tensor(self.vocabulary.counts) == 0
        shares = torch.where(is_only_taught, found.answers, votes / total).sum(1).clamp(max=1 - 1e-6)
        return torch.where(total[:, 0] >= LESSON_VOTE, 1.0, shares).tolist()

    def without_teaching(self, found: Probabilities) -> Probabilities:
        assert found.votes is not None
        votes = found.votes.taught
        is_trained = votes.new_tensor(self.vocabulary.counts) > 0
        before_votes = (found.answers * (1 + votes.sum(1, keepdim=True)) - votes).clamp(min=0)
        answers = F.normalize(before_votes * is_trained, p=1, dim=-1)
        return Probabilities(found.output, answers)

    def add_explanation(self, answer: Answer, batch: Batch, found: Probabilities, row: int) -> None:
        super().add_explanation(answer, batch, found, row)
        if found.votes is not None:
            answer.evidence = self.memory.evidence(found.votes, row, self.vocabulary.answers)

    def teach(self, lessons: Iterable[Lesson], inputs: Mapping[str, Input]) -> int:
        pieces = []
        texts: list[str] = []
        for batch, name in lessons:
            pieces.append(self._examples(batch, batch.labels, [name] * len(batch.texts)))
            texts += map(str, batch.answers)
        if not pieces:
            return 0
        examples = _concatenate(pieces)
        try:
            ids = [self.vocabulary.add_answer(text) for text in texts]
            self.learn_answers(ids, inputs)
            return self.memory.teach(replace(examples, answers=torch.tensor(ids, device=self.device)))
        finally:
            self._drop_untaught_answers()

    def forget(self, answer: str | None, question: str | None, image: int | str | None) -> int:
        answer_id = None if answer is None else int(self.vocabulary.answer_ids([answer])[0])
        forgotten = self.memory.forget(answer_id, question, image)
        self._drop_untaught_answers()
        return forgotten

    def state_without_example_text(self) -> dict[str, Any]:
        state = self.memory.extra_state_without_text()
        return {} if state is None else {"memory._extra_state": state}

    def after_loading(self) -> None:
        self.memory.check_state(len(self.vocabulary.answers))
        self._drop_untaught_answers()

    def learn_answers(self, ids: list[int], inputs: Mapping[str, Input]) -> None:
        """For a subclass that scores answers beyond its classes: these entries of the table are taught."""

    def renumber_answers(self, new_ids: Tensor) -> None:
        """The answer table has changed: answer i is now `new_ids[i]`, or gone if that is -1."""
        self.memory.renumber_answers(new_ids)

    def _drop_untaught_answers(self) -> None:
        """An answer that training never saw stays in the table only while a taught example has it."""
        kept = np.array(self.vocabulary.counts) > 0
        kept[list(self.memory.taught_answers())] = True
        self.renumber_answers(torch.from_numpy(self.vocabulary.keep_answers(kept)).to(self.device))

    def _examples(self, batch: Batch, answers: Tensor, names: list[str]) -> Examples:
        features = self.memory_features(batch)
        records = list(zip(names, batch.texts, strict=True))
        return Examples(features, answers, batch.inputs["picture_ids"], records)


def _concatenate(pieces: list[Examples]) -> Examples:
    return Examples(
        features=torch.cat([piece.features for piece in pieces]),
        answers=torch.cat([piece.answers for piece in pieces]),
        image_ids=torch.cat([piece.image_ids for piece in pieces]),
        records=[record for piece in pieces for record in piece.records],
    )
