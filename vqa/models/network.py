"""The trained models' shared path: encoder -> attention -> query -> memory -> head."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vqa.batching.batch import Batch, Choices
from vqa.models.base import Belief, Blueprint, Model
from vqa.models.recipe import Recipe
from vqa.nn.exemplar import ExemplarMemory
from vqa.nn.parts import Attended, Attention, Encoded, Encoder, Memory, Regions, masked_mean


@dataclass
class Parts:
    encoder: Encoder
    attention: Attention
    make_memory: Callable[[int], Memory]  # from the width of the model's query


@dataclass
class Pass:
    """One forward pass."""

    question: Encoded
    regions: Regions | None
    attended: Attended
    query: Tensor  # [Q, D] what the memory is asked
    features: Tensor  # [Q, D + the memory's width] what the head is given
    logits: Tensor  # [Q, classes]


class Network(Model):
    """A subclass builds `memory` and `head`, and may put a controller in `query`."""

    memory: Memory
    head: nn.Module
    answer_rows: tuple[str, ...] = ()  # the parameters that have a row per class

    def __init__(self, blueprint: Blueprint, parts: Parts, normalize: bool, prior_penalty: float) -> None:
        super().__init__(blueprint)
        self.encoder, self.attention = parts.encoder, parts.attention
        self.needs_image, self.needs_word_states = self.attention.needs_image, self.encoder.needs_text_model
        if not self.attention.needs_question_vector:  # DDP refuses a parameter that gets no gradient
            for parameter in self.encoder.vector_parameters():
                parameter.requires_grad_(False)
        self.normalize, self.prior_penalty = normalize, float(prior_penalty)
        counts = torch.tensor(self.vocabulary.counts[: self.vocabulary.classes])
        self.log_counts: Tensor
        self.register_buffer("log_counts", counts.log(), persistent=False)
        self.recipe, self.seed, self.compiles = Recipe(), 0, False  # a run sets these
        self._unwritten: list[tuple[Tensor, ...]] = []

    def query(self, fused: Tensor) -> Tensor:
        return fused

    def classify(
        self, batch: Batch, features: Tensor, regions: Regions | None, weights: Tensor | None
    ) -> Tensor:
        return self.head(features)

    def probabilities(self, logits: Tensor) -> Tensor:
        """Over the whole answer table."""
        probabilities = (logits - self.prior_penalty * self.log_counts).softmax(-1)
        return F.pad(probabilities, (0, len(self.vocabulary.answers) - self.vocabulary.classes))

    def forward(self, batch: Batch) -> Pass:
        regions = batch.regions
        if regions is not None:
            regions = replace(regions, values=self.read_grids(regions.values))
        question = self.encoder(batch.questions)
        attended = self.attention(regions, question)
        query = self.query(attended.vector)
        features = torch.cat([query, self.memory.read(query, batch.image_ids).to(query.dtype)], -1)
        logits = self.classify(batch, features, regions, attended.regions)
        return Pass(question, regions, attended, query, features, logits)

    def believe(self, batch: Batch) -> Belief:
        return self.decide(batch, self(batch))

    def decide(self, batch: Batch, output: Pass) -> Belief:
        belief = Belief(self.probabilities(output.logits), attended=output.attended)
        if isinstance(self.memory, ExemplarMemory):
            belief.votes = self.memory.vote(self.cues(batch, output), batch.image_ids, belief.answers)
            belief.answers = belief.votes.probabilities
        belief.choices = self.rank_choices(batch.choices, output, belief) if batch.choices else None
        return belief

    def rank_choices(self, choices: Choices, output: Pass, belief: Belief) -> Tensor | None:
        """None leaves it to the candidates' probabilities as answers."""
        return None

    def cues(self, batch: Batch, output: Pass) -> Tensor:
        """What an exemplar memory makes its keys from."""
        assert isinstance(self.memory, ExemplarMemory)
        states, mask = batch.questions.states, batch.questions.mask
        question = output.question.vector if states is None else masked_mean(states.float(), mask)
        cues = [output.query, question]
        if output.regions is not None and output.attended.regions is not None:
            cues.append(
                output.regions.pool(output.attended.regions[:, -1:], output.regions.values).squeeze(1)
            )
        return self.memory.condense(cues)

    def losses(self, batch: Batch, output: Pass) -> Tensor:
        """[Q]: cross-entropy against the targets' shares, which for one answer is MemVQA's Eq. 21."""
        log_p = output.logits.log_softmax(-1)  # SAN's Eq. 23, MemVQA's Eq. 20
        return -(log_p.gather(1, batch.targets) * batch.target_weights).sum(1)

    def training_step(self, batch: Batch, index: int) -> Tensor:  # type: ignore[override]
        output = self(batch)
        if self.memory.width:
            written = (output.query.detach(), batch.labels, batch.image_ids)
            self._unwritten.append(tuple(self._from_all_ranks(x)[: batch.share.total] for x in written))
        # DDP averages the ranks' gradients; this scale makes that the mean over the step's real questions.
        return self.losses(batch, output)[: batch.share.real].sum() * (
            self.trainer.world_size / batch.share.total
        )

    def on_train_start(self) -> None:
        # A resumed optimiser comes with its old rates, and the ones that were asked for now must win.
        fresh = self.configure_optimizers().param_groups
        for group, wanted in zip(self.trainer.optimizers[0].param_groups, fresh, strict=True):
            group.update(wanted)
        if self.compiles:  # here, because a compiled module cannot be sent to a spawned rank
            self.attention.compile(dynamic=True)

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        # Dropout follows from the step, so a resumed run needs no saved random state.
        seed = self._seed_for("dropout", self.global_rank, batch_idx)
        torch.default_generator.manual_seed(seed)
        if self.device.type != "cpu":
            torch.get_device_module(self.device).manual_seed(seed)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        trainer, step = self.trainer, self.global_step
        per_epoch = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
        limits = (trainer.max_steps, (trainer.max_epochs or -1) * per_epoch)
        factor = self.recipe.rate_factor(step, per_epoch, min([n for n in limits if n > 0], default=math.inf))
        for group in optimizer.param_groups:
            group["lr"] = group["peak_lr"] * factor
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        self.recipe.adjust_gradients(parameters, step, self._seed_for("noise"))  # the same on every rank
        if self._unwritten:
            with torch.autocast(self.device.type, enabled=False):
                self.memory.write(*map(torch.cat, zip(*self._unwritten, strict=True)))
            self._unwritten = []

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.recipe.optimizer(self, self.encoder)

    def read_grids(self, values: Tensor) -> Tensor:
        """Float16 from the store, cast here on the device."""
        autocast = torch.is_autocast_enabled(values.device.type)
        dtype: Any = torch.get_autocast_dtype(values.device.type) if autocast else self.log_counts.dtype
        if not self.normalize:
            return values.to(dtype)
        values = values.to(self.log_counts.dtype, copy=True)
        norms = torch.linalg.vector_norm(values, dim=-1, keepdim=True).clamp(min=1e-6)
        return values.mul_(values.shape[-1] ** 0.5 / norms).to(dtype)

    def _from_all_ranks(self, tensor: Tensor) -> Tensor:
        return (
            tensor if self.trainer.world_size == 1 else self.trainer.strategy.all_gather(tensor).flatten(0, 1)
        )

    def _seed_for(self, *purpose: object) -> int:
        text = repr((self.seed, self.global_step, purpose))
        return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=7).digest())
