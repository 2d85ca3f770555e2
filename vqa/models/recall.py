"""A model for rare answers: it knows an answer by its text, so it needs few examples of it, or none.

With z the fused question and image, g = GATE_SCALE (W_g z + b_g) four gates that start at zero, and
p_r the last attention layer's weights, answer a has the logit

    TEXT_SCALE (W z + b) . e_a              e_a: the sentence encoder's embedding of a, whitened
    + (g_0 - 1) [the question contains a]
    + (g_1 + 0.5) sum_r p_r m_ra            m_ra = scale v_r . c_a, with v_r a centred region and
    + (g_2 + 0.2) max_r m_ra                c_a the text tower's embedding of "a photo of a {a}."
    + (g_3 + 0.5) mean_r m_ra
    + bias_a                                `taught_bonus` for an answer that was only taught

The three terms in m are the grounding. They are left out if the backbone has no text tower.

A fusion network gives each member a second head, which takes its z from fusion.py and shares the member's p.
Every head then adds that file's prior. Each has a loss of its own, and the answer comes from their mean.

Shapes: Q questions, T words, A scored answers, I images, R regions, C channels, E the text model's width,
K the attention's width, M heads.
"""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vqa.batching.batch import Batch, Choices
from vqa.batching.collation import Collator
from vqa.batching.fusion_input import FusionInput
from vqa.batching.inputs import AnswerEmbeddingInput, GridInput, Input
from vqa.batching.parsed import NONE
from vqa.checkpoint import ModelConfig, Parts
from vqa.errors import VQAError
from vqa.models.classifier import Classifier, Probabilities, at_choices
from vqa.models.construction import build_encoder_and_attention, build_memory
from vqa.models.fusion import FusionHeads
from vqa.models.retrieval import Retrieval
from vqa.nn.layers import let_buffers_grow, whitening
from vqa.nn.parts import (
    Attended,
    Attention,
    Encoded,
    Encoder,
    Memory,
    ModelOutput,
    Network,
    Questions,
    Regions,
    masked_mean,
    masked_softmax,
)

TEXT_SCALE = 4.0  # the answers' embeddings have unit length
GATE_SCALE = 3.0  # lets the few gates move as fast as the many weights
ANSWER_WORDS = 3  # of an answer, that are looked for in the question
POSITION_WIDTH = 32
SAMPLED_IMAGES = 200  # enough for the mean of the regions
SAMPLED_QUESTIONS = 5000  # and for that of the fusion network's states


class PretrainedEncoder(Encoder):
    """Learns to pool a frozen text model's word states.

    Args:
        hidden: The width of its word and question vectors.
        dropout: On the word states.
    """

    needs_text_model = True

    def __init__(
        self, vocabulary_size: int, text_width: int, hidden: int = 256, dropout: float = 0.1
    ) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.word = nn.Linear(text_width, hidden)
        self.salience = nn.Linear(hidden, 1, bias=False)
        self.sentence = nn.Linear(text_width + hidden, hidden)
        self.width = self.word_width = hidden

    def forward(self, questions: Questions) -> Encoded:
        assert questions.states is not None
        states = questions.states.to(self.word.weight.dtype)  # [Q, T, E]
        states = self.dropout(F.layer_norm(states, states.shape[-1:]))
        words = F.gelu(self.word(states))
        weights = masked_softmax(self.salience(words).squeeze(-1), questions.mask)  # [Q, T]
        pooled = torch.cat([masked_mean(states, questions.mask), (weights[..., None] * words).sum(1)], -1)
        return Encoded(torch.tanh(self.sentence(pooled)), words, questions.mask)

    def vector_parameters(self) -> list[nn.Parameter]:
        return [*self.salience.parameters(), *self.sentence.parameters()]


class DotAttention(Attention):
    """Layers of multi-head dot-product attention, over regions with a position embedding.

    Args:
        layers: Each one's queries also see what the earlier ones attended to.
        heads: In each layer.
        hidden: K.
    """

    def __init__(
        self,
        channels: int,
        question_width: int,
        word_width: int,
        layers: int = 2,
        heads: int = 2,
        hidden: int = 256,
    ) -> None:
        super().__init__()
        if layers < 1 or heads < 1:
            raise VQAError("attention.layers and attention.heads must be 1 or more.")
        self.project = nn.Linear(channels, hidden)
        self.place = nn.Linear(POSITION_WIDTH, hidden, bias=False)
        self.queries = nn.ModuleList(
            nn.Linear(question_width + hidden * min(layer, 1), heads * hidden) for layer in range(layers)
        )
        self.merges = nn.ModuleList(nn.Linear(heads * hidden, hidden) for _ in range(layers))
        self.gate = nn.Linear(question_width, hidden)
        self.heads = heads
        self.width = question_width + 2 * hidden

    def forward(self, regions: Regions, question: Encoded) -> Attended:
        positions = position_codes(regions, self.place.weight)
        v = F.gelu(self.project(regions.values) + self.place(positions))  # [I, R, K]
        hidden = v.shape[-1]
        q = question.vector
        context = q
        attended = v.new_zeros(())
        weights = []
        for query, merge in zip(self.queries, self.merges, strict=True):
            queries = query(context).view(-1, self.heads, hidden)
            p = regions.softmax(regions.dot(queries, v) * hidden**-0.5)  # [Q, heads, R]
            attended = attended + merge(regions.pool(p, v).flatten(1))  # [Q, K]
            context = torch.cat([q, attended], -1)
            weights.append(p.mean(1))
        return Attended(torch.cat([context, attended * self.gate(q)], -1), torch.stack(weights, 1))


def position_codes(regions: Regions, like: Tensor) -> Tensor:
    """cos(pi k x) / sqrt(k) of each centre, [I or 1, R, POSITION_WIDTH]; zeros if places are unknown.

    `like` is a weight: autocast leaves it in full precision, which the cosines need.
    """
    if (boxes := regions.all_boxes()) is None:
        return like.new_zeros(1, regions.values.shape[1], POSITION_WIDTH)
    centres = (boxes[..., :2] + boxes[..., 2:]).to(like.dtype) / 2
    k = torch.arange(1, POSITION_WIDTH // 2 + 1, device=like.device, dtype=like.dtype)
    return (torch.cos(centres[..., None] * k * torch.pi) * k.rsqrt()).flatten(-2)


class RecallNetwork(Network):
    """It scores a row for each class, and then one for each answer that `append_answers` adds."""

    answer_ids: Tensor  # [A] in the answer table
    answer_embeddings: Tensor  # [A, E] e_a
    caption_embeddings: Tensor  # [A, C] c_a; empty without grounding
    answer_tokens: Tensor  # [A, ANSWER_WORDS] word ids
    text_centre: Tensor
    whitening: Tensor
    grid_centre: Tensor
    match_scale: Tensor
    trained_on_choices: Tensor

    def __init__(
        self,
        encoder: Encoder,
        attention: Attention,
        make_memory: Callable[[int], Memory],
        *,
        words: int,
        classes: int,
        channels: int,
        text_width: int,
        fusion: FusionHeads | None,
        hidden: int,
        dropout: float,
        is_grounded: bool,
        taught_bonus: float,
        normalize: bool,
    ) -> None:
        super().__init__(encoder, attention, normalize)
        self.words = words
        self.is_grounded = is_grounded
        self.taught_bonus = float(taught_bonus)
        self.fuse = nn.Sequential(nn.Dropout(dropout), nn.Linear(attention.width, hidden), nn.GELU())
        self.memory = make_memory(hidden)
        width = hidden + self.memory.width
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(width, text_width))
        self.gates = nn.Linear(width, 4 if is_grounded else 1)
        for parameter in self.gates.parameters():
            nn.init.zeros_(parameter)
        self.bias = nn.Parameter(torch.zeros(classes))
        self.others = nn.ModuleList()  # ensemble.py fills these two
        self.word_groundings = nn.ModuleList()
        self.fusion = fusion
        self.add_fusion_head()

        self.register_buffer("answer_ids", torch.zeros(0, dtype=torch.long))
        self.register_buffer("answer_embeddings", torch.zeros(0, text_width))
        self.register_buffer("caption_embeddings", torch.zeros(0, channels))
        self.register_buffer("answer_tokens", torch.zeros(0, ANSWER_WORDS, dtype=torch.long))
        let_buffers_grow(self, ("answer_ids", "answer_embeddings", "caption_embeddings", "answer_tokens"))
        self.register_buffer("text_centre", torch.zeros(text_width))
        self.register_buffer("whitening", torch.zeros(text_width, text_width))
        self.register_buffer("grid_centre", torch.zeros(channels))
        self.register_buffer("match_scale", torch.ones(()))
        self.register_buffer("trained_on_choices", torch.tensor(False))
        self.register_load_state_dict_post_hook(_check_answers)

    @property
    def members(self) -> list[Any]:
        """Each has an `encoder`, an `attention`, `fuse`, `head` and `gates`."""
        return [self, *self.others]

    @property
    def heads(self) -> list[Any]:
        """The members, and then their heads on the fusion network. Each has `fuse`, `head` and `gates`."""
        return [*self.members, *(self.fusion.heads if self.fusion else [])]

    def new_head(self, width: int) -> nn.ModuleDict:
        """The layers from a vector of this width to the logits, with first weights of their own."""
        layers: Any = nn.ModuleDict(copy.deepcopy({"fuse": self.fuse, "head": self.head}))
        layers.fuse[1] = nn.Linear(width, layers.fuse[1].out_features)
        layers.head[1].reset_parameters()
        layers.gates = copy.deepcopy(self.gates)  # they start at zero
        return layers

    def add_fusion_head(self) -> None:
        if self.fusion:
            self.fusion.heads.append(self.new_head(self.fusion.width))

    def forward(self, questions: Questions, regions: Regions | None, image_ids: Tensor) -> ModelOutput:
        regions = self.prepare_regions(regions)
        outputs = [self.read(member, questions, regions) for member in range(len(self.members))]
        queries = [output.query for output in outputs] + (self.fusion(questions.fused) if self.fusion else [])
        features = torch.stack([self.append_memory_read(query, image_ids) for query in queries], 1)

        gates = self._apply_each("gates", features) * GATE_SCALE  # [Q, M, 4]
        logits = TEXT_SCALE * self._apply_each("head", features) @ self.answer_embeddings.T  # [Q, M, A]
        logits = logits + (gates[..., :1] - 1) * self._is_in_question(questions)[:, None]
        if self.is_grounded and regions is not None and outputs[0].attended.regions is not None:
            weights = torch.stack([output.attended.regions[:, -1] for output in outputs], 1)  # p
            weights = torch.cat([weights, weights.detach()], 1) if self.fusion else weights
            logits = logits + self._grounding(regions, weights, gates)
        if self.fusion and questions.fused is not None:
            logits = logits + self.fusion.prior(questions.fused, len(self.bias))[:, None]
        logits = logits + F.pad(self.bias, (0, logits.shape[2] - len(self.bias)), value=self.taught_bonus)
        return replace(outputs[0], logits=logits.mean(1), features=features, member_logits=logits)

    def read(self, member: int, questions: Questions, regions: Regions | None) -> Any:
        """One member's `ModelOutput` up to z, which is its `query`. The logits are empty."""
        layers = self.members[member]
        question = layers.encoder(questions)
        if self.word_groundings and regions is not None:
            assert questions.captions is not None
            captions = (questions.captions - self.get_buffer("word_centre")) * self.match_scale  # [Q, T, C]
            question = self.word_groundings[member](question, captions, regions)
        attended = layers.attention(regions, question)
        z = layers.fuse(attended.vector)
        return ModelOutput(z[:, :0], attended, regions, question, z)

    def _apply_each(self, layer: str, features: Tensor) -> Tensor:
        """[Q, M, D] through each head's own layer of this name."""
        pairs = zip(self.heads, features.unbind(1), strict=True)
        return torch.stack([getattr(head, layer)(own) for head, own in pairs], 1)

    def _grounding(self, regions: Regions, weights: Tensor, gates: Tensor) -> Tensor:
        """The three terms in m. The two that are linear in v pool the regions first, which is cheaper."""
        captions = self.caption_embeddings.T * self.match_scale  # [C, A]
        attended = regions.pool(weights, regions.values)  # [Q, M, C]
        mean = regions.mean(regions.values).index_select(0, regions.index)[:, None]
        pooled = (gates[..., 1:2] + 0.5) * attended + (gates[..., 3:4] + 0.5) * mean
        matches = regions.values @ captions  # m, [I, R, A]
        if regions.mask is not None:
            matches = matches.masked_fill(~regions.mask[..., None], -torch.inf)
        best = matches.amax(1).index_select(0, regions.index)[:, None]
        return pooled @ captions + (gates[..., 2:3] + 0.2) * best

    def _is_in_question(self, questions: Questions) -> Tensor:
        """[Q, A]. A word that no training question has is stored as padding, so it is never there."""
        present = questions.mask.new_zeros(questions.tokens.shape[0], self.words)
        return present.scatter(1, questions.tokens, questions.mask)[:, self.answer_tokens].all(-1)

    def choice_logits(self, output: ModelOutput, embeddings: Tensor, mask: Tensor) -> Tensor:
        """[Q, candidates]: the first term alone, for the candidates' embeddings [Q, candidates, E]."""
        assert output.features is not None
        wanted = self._apply_each("head", output.features).mean(1, keepdim=True)
        return (TEXT_SCALE * (self._whitened(embeddings) * wanted).sum(-1)).masked_fill(~mask, -1e4)

    def scale_regions(self, values: Tensor) -> Tensor:
        values = super().scale_regions(values)
        return values - self.grid_centre.to(values.dtype)

    def fit_whitening(self, embeddings: Tensor) -> None:
        self.text_centre = embeddings.to(self.text_centre).mean(0)
        scaled_axes, axes = whitening(embeddings.to(self.text_centre))
        self.whitening = scaled_axes @ axes.T

    def fit_regions(self, sample: Tensor) -> None:
        """Takes the centre and the matches' scale from training regions, [N, C]."""
        regions = super().scale_regions(sample)
        self.grid_centre = regions.mean(0)
        if self.is_grounded:
            matches = (regions - self.grid_centre) @ self.caption_embeddings.T
            self.match_scale = 1 / matches.std().clamp(min=1e-6)

    def append_answers(
        self, ids: list[int], tokens: list[list[int]], embeddings: Tensor, captions: Tensor | None
    ) -> None:
        self.answer_ids = torch.cat([self.answer_ids, self.answer_ids.new_tensor(ids)])
        self.answer_tokens = torch.cat([self.answer_tokens, self.answer_tokens.new_tensor(tokens)])
        self.answer_embeddings = torch.cat([self.answer_embeddings, self._whitened(embeddings)])
        if captions is not None:
            self.caption_embeddings = torch.cat([self.caption_embeddings, captions.to(self.text_centre)])

    def keep_answers(self, rows: Tensor) -> None:
        self.answer_ids = self.answer_ids[rows]
        self.answer_tokens = self.answer_tokens[rows]
        self.answer_embeddings = self.answer_embeddings[rows]
        if self.is_grounded:
            self.caption_embeddings = self.caption_embeddings[rows]
        if self.fusion:
            self.fusion.first_pieces = self.fusion.first_pieces[rows]

    def _whitened(self, embeddings: Tensor) -> Tensor:
        return F.normalize((embeddings.to(self.text_centre) - self.text_centre) @ self.whitening, dim=-1)


def _check_answers(network: RecallNetwork, _: object) -> None:
    if len(network.answer_ids) < len(network.bias) or network.answer_tokens.max() >= network.words:
        raise ValueError("the answers' embeddings do not fit the vocabulary")
    if network.fusion and len(network.fusion.first_pieces) != len(network.answer_ids):
        raise ValueError("the fusion network's prior does not fit the answers")


class RecallRetrieval(Retrieval):
    """Also gives the network a row for each taught answer that is no class."""

    model: "Recall"

    def query(self, batch: Batch) -> ModelOutput:
        network = self.model.network
        regions = network.prepare_regions(batch.inputs.get("grids"))
        return network.read(0, self.model.questions(batch), regions)  # the logits would cost most of the pass

    def add_answers(self, ids: list[int], inputs: Mapping[str, Any]) -> None:
        if new := sorted(set(ids) - set(self.model.network.answer_ids.tolist())):
            self.model.append_answers(new, inputs)

    def renumber_answers(self, new_ids: Tensor) -> None:
        network = self.model.network
        is_taught = torch.isin(network.answer_ids, self.store.taught_answers)
        network.keep_answers((network.answer_ids < len(network.bias)) | is_taught)
        network.answer_ids = new_ids[network.answer_ids]
        super().renumber_answers(new_ids)


class Recall(Classifier):
    """
    Args:
        config: The parts' settings, the vocabulary and the inputs' widths. None makes up the last two.
        hidden: The width of z.
        dropout: Before z and after it.
        grounding: Whether captions are compared with the regions, if the backbone has a text tower.
        taught_bonus: The bias of an answer that was taught and never trained on.
        normalize: Scales each region's features to a mean square of 1.
        prior_penalty: Lowers an answer's logit by this times its log frequency, when answering.
        fusion_boost: Added to the weight of a fusion network's prior when answering, if it suits the data.
    """

    recipe = "recall"
    has_parts = True
    answer_parameters = ("network.bias",)
    network: RecallNetwork

    def __init__(
        self,
        config: ModelConfig | None = None,
        hidden: int = 512,
        dropout: float = 0.3,
        grounding: bool = True,
        taught_bonus: float = 1.0,
        normalize: bool = True,
        prior_penalty: float = 0.1,
        fusion_boost: float = 0.0,
    ) -> None:
        super().__init__(config, prior_penalty)
        config = self.config
        network = RecallNetwork(
            *build_encoder_and_attention(config),
            partial(build_memory, config),
            words=len(self.vocabulary.words),
            classes=self.vocabulary.classes,
            channels=config.channels,
            text_width=config.text_width,
            fusion=FusionHeads(config.fusion_width, fusion_boost) if config.fusion_width else None,
            hidden=hidden,
            dropout=dropout,
            is_grounded=config.inputs.get("answer_embeddings", {}).get("captions", grounding),
            taught_bonus=taught_bonus,
            normalize=normalize,
        )
        self.attach(network, RecallRetrieval)

    @classmethod
    def inputs(cls, parts: Parts) -> list[Input]:
        inputs = [*super().inputs(parts), AnswerEmbeddingInput(bool(parts["model"].get("grounding", True)))]
        sees_images = any(isinstance(item, GridInput) for item in inputs)
        return [*inputs, FusionInput()] if sees_images else inputs

    def initialize(self, train: Collator) -> None:
        inputs: Any = train.inputs
        classes = self.vocabulary.classes
        embeddings, _ = inputs["answer_embeddings"].embed(self.vocabulary.answers[:classes])
        self.network.fit_whitening(embeddings)
        self.append_answers(list(range(classes)), inputs)
        if "grids" in inputs:
            self.network.fit_regions(inputs["grids"].sample(train.name, SAMPLED_IMAGES))
        if fusion := self.network.fusion:
            rows = np.flatnonzero(train.is_answerable)
            rows = rows[:: len(rows) // SAMPLED_QUESTIONS + 1]
            labels = torch.as_tensor(train.answer_ids[train.split.label[rows]], device=self.device)
            fusion.fit(inputs["fusion_states"].collate(train.name, rows), labels.long(), self.log_counts)

    def append_answers(self, ids: list[int], inputs: Mapping[str, Any]) -> None:
        """Gives the network a row for each of these entries of the answer table."""
        texts = [self.vocabulary.answers[answer] for answer in ids]
        tokens = []
        for text in texts:
            words = self.vocabulary.tokenize(text[:200].replace("_", " ")) or [""]
            repeated = (words * ANSWER_WORDS)[:ANSWER_WORDS]
            tokens.append([self.vocabulary.word_index.get(word, 0) for word in repeated])
        embedded = inputs["answer_embeddings"].embed(texts)
        if fusion := self.network.fusion:
            pieces = inputs["fusion_states"].embed(texts).to(fusion.first_pieces)
            fusion.first_pieces = torch.cat([fusion.first_pieces, pieces])
        self.network.append_answers(ids, tokens, *embedded)

    def softmax(self, logits: Tensor) -> Tensor:
        counts = F.pad(self.log_counts, (0, logits.shape[1] - self.vocabulary.classes))
        probabilities = (logits - self.prior_penalty * counts).softmax(-1)
        table = logits.new_zeros(logits.shape[0], len(self.vocabulary.answers))
        return table.index_copy(1, self.network.answer_ids, probabilities)

    # Multiple choice: a candidate is scored by its embedding, so it need not be a known answer.

    def trainable(self, train: Collator) -> np.ndarray:
        has_choices = np.diff(train.split.choices.offsets) > 0
        return super().trainable(train) | (has_choices & (train.split.label != NONE))

    def output_loss(self, batch: Batch, output: ModelOutput) -> Tensor:
        """The mean of the heads' own losses."""
        assert output.member_logits is not None
        members = [replace(output, logits=logits) for logits in output.member_logits.unbind(1)]
        return torch.stack([self._member_loss(batch, member) for member in members]).mean(0)

    def _member_loss(self, batch: Batch, output: ModelOutput) -> Tensor:
        """Adds the cross-entropy over the candidates, where there are any."""
        loss = super().output_loss(batch, output)
        if batch.choices is None:
            return loss
        self.network.trained_on_choices.fill_(True)
        logits = self.network.choice_logits(output, batch.inputs["answer_embeddings"], batch.choices.mask)
        return loss - (logits.log_softmax(-1) * F.normalize(batch.choices.correct.float(), p=1)).sum(1)

    def choice_scores(self, batch: Batch, choices: Choices, found: Probabilities) -> Tensor:
        logits = self.network.choice_logits(found.output, batch.inputs["answer_embeddings"], choices.mask)
        as_answers = at_choices(found.answers, choices)
        log_total = found.output.logits[:, : self.vocabulary.classes].logsumexp(-1, keepdim=True)
        by_text = (logits - log_total).clamp(max=0).exp()
        scores = torch.where(as_answers > 0, as_answers, by_text)
        # In training on choices the true candidate is always in the table, which would give it away.
        text_alone = logits.softmax(-1) + (at_choices(found.votes.taught, choices) if found.votes else 0)
        return torch.where(self.network.trained_on_choices, text_alone, scores)
