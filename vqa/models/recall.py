"""A model for rare answers: it knows an answer by its text, so it needs few examples of it, or none.

Shapes: Q questions, A scored answers, I images, R regions, C grid channels, E the text model's width.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vqa.batching.batch import Batch, Choices
from vqa.models.base import Belief, Blueprint
from vqa.models.network import Network, Parts, Pass
from vqa.nn.exemplar import ExemplarMemory
from vqa.nn.growing import let_buffers_grow
from vqa.nn.parts import Regions
from vqa.text import tokenize

TEXT_SCALE = 4.0  # the answers' vectors have unit length
GATE_SCALE = 3.0  # lets the few gates move as fast as the many weights
NAME_WORDS = 3  # of an answer, that are looked for in the question


class Recall(Network):
    """An answer's score adds up: how its text fits the question and what was seen; whether the question
    names it; and, if the backbone has a text tower, how its caption fits the picture's regions.

    The buffers with a row for each answer hold the classes, then the answers that were taught later.
    """

    needs_answer_vectors = True
    answer_rows = ("bias",)
    answer_ids: Tensor  # [A] in the answer table
    meanings: Tensor  # [A, E] whitened
    captions: Tensor  # [A, C]
    names: Tensor  # [A, NAME_WORDS] word ids
    text_centre: Tensor
    whitening: Tensor
    grid_centre: Tensor
    match_scale: Tensor
    trained_on_choices: Tensor

    def __init__(
        self,
        blueprint: Blueprint,
        parts: Parts,
        hidden: int,
        dropout: float,
        grounding: bool,
        taught_bonus: float,
        normalize: bool,
        prior_penalty: float,
    ) -> None:
        super().__init__(blueprint, parts, normalize, prior_penalty)
        self.needs_captions = bool(grounding and self.needs_image and blueprint.has_text_tower)
        self.taught_bonus = float(taught_bonus)
        self.fuse = nn.Sequential(nn.Dropout(dropout), nn.Linear(self.attention.width, hidden), nn.GELU())
        self.memory = parts.make_memory(hidden)
        width, text_width = hidden + self.memory.width, blueprint.text_width
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(width, text_width))
        self.gates = nn.Linear(width, 4 if self.needs_captions else 1)
        for parameter in self.gates.parameters():
            nn.init.zeros_(parameter)
        self.bias = nn.Parameter(torch.zeros(self.vocabulary.classes))
        for name, empty in {
            "answer_ids": torch.zeros(0, dtype=torch.long),
            "meanings": torch.zeros(0, text_width),
            "captions": torch.zeros(0, blueprint.channels),
            "names": torch.zeros(0, NAME_WORDS, dtype=torch.long),
            "text_centre": torch.zeros(text_width),
            "whitening": torch.eye(text_width),
            "grid_centre": torch.zeros(blueprint.channels),
            "match_scale": torch.ones(()),
            "trained_on_choices": torch.tensor(False),
        }.items():
            self.register_buffer(name, empty)
        let_buffers_grow(self, ("answer_ids", "meanings", "captions", "names"))

    @torch.no_grad()
    def start(self, vectors: Tensor, captions: Tensor | None, regions: Tensor | None) -> None:
        """Takes the classes' frozen vectors, and a sample [N, C] of the training pictures' regions."""
        vectors = vectors.to(self.text_centre)
        self.text_centre = vectors.mean(0)
        # Half-way whitening spreads out answers, such as colours, that the text model keeps close together.
        variances, axes = torch.linalg.eigh(torch.cov(vectors.T, correction=0))
        self.whitening = axes * (variances.clamp(min=0) + variances.mean() / 10 + 1e-9) ** -0.25 @ axes.T
        self.add_answers(list(range(len(vectors))), vectors, captions)
        if regions is not None:
            regions = super().read_grids(regions)
            self.grid_centre = regions.mean(0)
            if self.needs_captions:
                self.match_scale = 1 / ((regions - self.grid_centre) @ self.captions.T).std().clamp(min=1e-6)

    def add_answers(self, ids: list[int], vectors: Tensor, captions: Tensor | None) -> None:
        """Makes these entries of the answer table scorable."""
        names = []
        for answer in ids:
            words = tokenize(self.vocabulary.answers[answer][:200].replace("_", " ")) or [""]
            names.append(
                [self.vocabulary.word_index.get(word, 0) for word in (words * NAME_WORDS)[:NAME_WORDS]]
            )
        self.names = torch.cat([self.names, self.names.new_tensor(names)])
        self.answer_ids = torch.cat([self.answer_ids, self.answer_ids.new_tensor(ids)])
        self.meanings = torch.cat([self.meanings, self._whitened(vectors)])
        if captions is not None:
            self.captions = torch.cat([self.captions, captions.to(self.captions)])

    def read_grids(self, values: Tensor) -> Tensor:
        values = super().read_grids(values)
        return values - self.grid_centre.to(values.dtype)

    def query(self, fused: Tensor) -> Tensor:
        return self.fuse(fused)

    def classify(
        self, batch: Batch, features: Tensor, regions: Regions | None, weights: Tensor | None
    ) -> Tensor:
        gates = self.gates(features) * GATE_SCALE
        tokens = batch.questions.tokens
        # Word 0, the padding, stands for a word that no training question has, and is never present.
        present = batch.questions.mask.new_zeros(len(tokens), len(self.vocabulary.words))
        named = present.scatter(1, tokens, batch.questions.mask)[:, self.names].all(-1)  # [Q, A]
        logits = TEXT_SCALE * self.head(features) @ self.meanings.T + (gates[:, :1] - 1) * named
        if self.needs_captions and regions is not None and weights is not None:
            matches = regions.values @ (self.captions.T * self.match_scale)  # [I, R, A], once an image
            real = (
                matches if regions.mask is None else matches.masked_fill(~regions.mask[..., None], -torch.inf)
            )
            logits = logits + (gates[:, 1:2] + 0.5) * regions.pool(weights[:, -1:], matches).squeeze(1)
            logits = logits + (gates[:, 2:3] + 0.2) * real.amax(1).index_select(0, regions.index)
            logits = logits + (gates[:, 3:4] + 0.5) * regions.mean(matches).index_select(0, regions.index)
        return logits + F.pad(self.bias, (0, len(self.answer_ids) - len(self.bias)), value=self.taught_bonus)

    def probabilities(self, logits: Tensor) -> Tensor:
        scores = logits - F.pad(self.prior_penalty * self.log_counts, (0, logits.shape[1] - len(self.bias)))
        if isinstance(self.memory, ExemplarMemory):  # a taught answer counts only until it is forgotten
            taught = torch.isin(self.answer_ids, self.memory.answers[self.memory.trained :])
            scores = scores.masked_fill(~taught & (self.answer_ids >= len(self.bias)), -torch.inf)
        table = scores.new_zeros(len(scores), len(self.vocabulary.answers))
        return table.index_copy(1, self.answer_ids, scores.softmax(-1))

    def rank_choices(self, choices: Choices, output: Pass, belief: Belief) -> Tensor:
        logits, known, ids = (
            self._choice_logits(choices, output),
            choices.answers >= 0,
            choices.answers.clamp(min=0),
        )
        if self.trained_on_choices:
            # By text alone: in training the true candidate is always in the table, which would give it away.
            scores = logits.softmax(-1)
            if belief.votes is not None:
                scores = scores + belief.votes.taught.gather(1, ids) * known
        else:
            as_answers = belief.answers.gather(1, ids) * known
            by_text = (
                (logits - output.logits[:, : len(self.bias)].logsumexp(-1, keepdim=True)).clamp(max=0).exp()
            )
            scores = torch.where(as_answers > 0, as_answers, by_text)
        return F.normalize(scores * choices.mask, p=1, dim=-1, eps=1e-36)

    def losses(self, batch: Batch, output: Pass) -> Tensor:
        losses = super().losses(batch, output)
        if batch.choices is None:
            return losses
        self.trained_on_choices.fill_(True)
        truth = F.normalize(batch.choices.correct.float(), p=1, dim=-1)
        return losses - (self._choice_logits(batch.choices, output).log_softmax(-1) * truth).sum(1)

    def _choice_logits(self, choices: Choices, output: Pass) -> Tensor:
        assert choices.vectors is not None
        fits = (self._whitened(choices.vectors) * self.head(output.features)[:, None]).sum(-1)
        return (TEXT_SCALE * fits).masked_fill(~choices.mask, -1e4)

    def _whitened(self, vectors: Tensor) -> Tensor:
        return F.normalize((vectors.to(self.text_centre) - self.text_centre) @ self.whitening, dim=-1)
