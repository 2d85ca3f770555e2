"""Visual Question Answering with Memory-Augmented Networks. Ma, Shen, Dick and van den Hengel, 2017.

https://arxiv.org/abs/1707.04968

The blocks follow Section 3 of the paper's first version, with its numbers for the equations. The sizes
and rates of `profile=paper` are those of its Section 4.1. docs/models.md lists every departure from it.

As printed, Eq. 12-18 take the training examples one after another. That is `memory=literal`, and it is what
this file shows. The default works on batches: Eq. 12 takes one step from a learned state, and `LRUAMemory`
(lrua.py) replaces Eq. 13-18. The model exactly as printed is

    memory=literal encoder.hidden=grid attention.project=false model.normalize=false model.dropout=0

Shapes: Q questions, T words, E the embedding's width, I images, R regions (the paper's N), C channels,
D the width of a word's or a region's features, K the attention's width, H the controller's, S slots.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vqa.checkpoint import ModelConfig
from vqa.errors import VQAError
from vqa.models.classifier import Classifier
from vqa.models.construction import build_encoder_and_attention, build_memory
from vqa.nn.layers import SlotMemory, WordEmbedding
from vqa.nn.lstm import WordLSTM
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
    reversed_order,
    take_words,
)
from vqa.nn.projection import ProjectedRegions


class BiLSTMEncoder(Encoder):
    """Section 3.1. Its image embedding, v_1 ... v_N, is the frozen backbone's grid from the feature cache.

    Args:
        embedding: The word vectors' width.
        hidden: D, the width of both directions together.
        dropout: On the word vectors.
    """

    def __init__(
        self,
        vocabulary_size: int,
        text_width: int,
        embedding: int = 512,
        hidden: int = 512,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        if hidden % 2:
            raise VQAError(f"encoder.hidden={hidden} is shared by two directions, so it must be even.")
        self.embedding = WordEmbedding(vocabulary_size, embedding)  # M
        self.dropout = nn.Dropout(dropout)
        self.forwards = WordLSTM(embedding, hidden // 2)
        self.backwards = WordLSTM(embedding, hidden // 2)
        self.width = self.word_width = hidden

    def forward(self, questions: Questions) -> Encoded:
        mask = questions.mask
        x = self.dropout(self.embedding(questions.tokens))  # x_t = M w_t, [Q, T, E]
        h_plus = self.forwards.states(x, mask)  # Eq. 1: h+_t = LSTM(x_t, h+_{t-1})
        order = reversed_order(mask)
        h_minus = self.backwards.states(take_words(x, order), mask)  # Eq. 2: the same, from the last word
        h_minus = take_words(h_minus, order)
        q = torch.cat([h_plus, h_minus], -1)  # q_t = [h+_t, h-_t], [Q, T, D]
        final_states = torch.cat([take_words(h_plus, order[:, 0]), h_minus[:, 0]], -1)
        return Encoded(final_states, q, mask)  # `CoAttention` reads only q


class AttentionScorer(nn.Module):
    """The three matrices of Eq. 6-7, or of Eq. 9-10. The paper writes W_m and W_h in both; each has its own.

    They give an item, which is a region or a word, the score

        W_h (tanh(W item) * tanh(W_m m_0)) = key . query

    with key = tanh(W item) and query = W_h * tanh(W_m m_0). So a region's key is computed once an image.
    """

    def __init__(self, width: int, hidden: int, init_gain: float) -> None:
        super().__init__()
        self.item = nn.Linear(width, hidden, bias=False)  # W_v or W_q
        self.base = nn.Linear(width, hidden, bias=False)  # W_m
        self.score = nn.Linear(hidden, 1, bias=False)  # W_h
        with torch.no_grad():
            self.base.weight *= init_gain
            self.score.weight *= init_gain

    def query(self, m0: Tensor) -> Tensor:
        return torch.tanh(self.base(m0)) * self.score.weight  # [Q, K]


class CoAttention(Attention):
    """Section 3.2.

    Args:
        hidden: K.
        project: Eq. 3 needs regions as wide as the words. True brings them there with a linear layer.
            False is the paper's way, and needs an encoder as wide as the grid (`encoder.hidden=grid`).
        init_gain: Multiplies torch's first weights of W_m and W_h. A score is a product of small factors, m_0
            being one already, so at 1 its gradient is small too, and the attention stays nearly uniform.
    """

    needs_question_vector = False

    def __init__(
        self,
        channels: int,
        question_width: int,
        word_width: int,
        hidden: int = 512,
        project: bool = True,
        init_gain: float = 6.0,
    ) -> None:
        super().__init__()
        if not project and channels != word_width:
            raise VQAError(
                f"attention.project=false needs word states as wide as the grid ({channels}), not "
                f"{word_width}. Set encoder.hidden=grid, or attention.project=true."
            )
        self.project = nn.Linear(channels, word_width) if project else nn.Identity()
        self.visual = AttentionScorer(word_width, hidden, init_gain)
        self.textual = AttentionScorer(word_width, hidden, init_gain)
        self.width = 2 * word_width

    def forward(self, regions: Regions, question: Encoded) -> Attended:
        v = ProjectedRegions(regions, self.project)  # stands for v_n = project(grid), [I, R, D]
        q = question.words  # [Q, T, D]
        v0 = torch.tanh(v.mean_over_regions())  # Eq. 4: v_0 = tanh(mean of v_n)
        q0 = masked_mean(q, question.mask)  # Eq. 5: q_0 = mean of q_t
        m0 = v0.index_select(0, regions.index) * q0  # Eq. 3: m_0 = v_0 * q_0, [Q, D]

        # Eq. 6: h_n = tanh(W_v v_n) * tanh(W_m m_0), of which Eq. 7 needs only W_h h_n = key_n . query
        keys = torch.tanh(v.linear(self.visual.item.weight))  # tanh(W_v v_n), [I, R, K]
        scores = regions.dot(self.visual.query(m0)[:, None], keys)  # [Q, 1, R]
        alpha_v = regions.softmax(scores)  # Eq. 7: alpha_n = softmax(W_h h_n)
        v_star = torch.tanh(v.pool(alpha_v))  # Eq. 8: v* = tanh(sum_n alpha_n v_n)

        # Eq. 9: h_t = tanh(W_q q_t) * tanh(W_m m_0), and in the same way W_h h_t = key_t . query
        keys = torch.tanh(self.textual.item(q))  # tanh(W_q q_t), [Q, T, K]
        scores = (keys * self.textual.query(m0)[:, None]).sum(-1)  # [Q, T]
        alpha_q = masked_softmax(scores, question.mask)  # Eq. 10: alpha_t = softmax(W_h h_t)
        q_star = (alpha_q[..., None] * q).sum(1)  # Eq. 11: q* = sum_t alpha_t q_t
        return Attended(torch.cat([v_star, q_star], -1), alpha_v, alpha_q)  # x = [v*, q*], [Q, 2 D]


class Controller(nn.Module):
    """Section 3.3, Eq. 12: h_t = LSTM(x_t, h_{t-1}). From here on, t counts training examples.

    If `sequential`, training runs the LSTM along the examples as printed, and in evaluation every question
    starts from where training stopped. Otherwise every question takes one step from a learned state.
    """

    state: Tensor  # [2, H]: h and c

    def __init__(self, input_width: int, width: int, sequential: bool, init_gain: float) -> None:
        super().__init__()
        self.cell = nn.LSTMCell(input_width, width)
        # Larger first weights than torch's, as the input and output gates, each near 0.5, shrink h.
        nn.init.normal_(self.cell.weight_ih, std=init_gain * input_width**-0.5)
        self.sequential = sequential
        if sequential:
            self.register_buffer("state", torch.zeros(2, width))
        else:
            self.state = nn.Parameter(torch.randn(2, width) * 0.1)

    def forward(self, x: Tensor) -> Tensor:
        if self.sequential and self.training:
            return self._along_the_examples(x)
        h, c = self.state[:, None].expand(-1, x.shape[0], -1).unbind()
        return self.cell(x, (h, c))[0]

    def _along_the_examples(self, x: Tensor) -> Tensor:
        h, c = self.state.unbind()
        outputs = []
        for x_t in x:
            h, c = self.cell(x_t, (h, c))  # Eq. 12
            outputs.append(h)
        self.state = torch.stack([h, c]).detach().to(self.state.dtype)  # no gradient reaches the last batch
        return torch.stack(outputs)


class LiteralMemory(SlotMemory):
    """Section 3.3, Eq. 13-18 as printed. Nothing is ever erased, and evaluation only reads.

    `SlotMemory` holds the scalar `alpha` of Eq. 17 and the usage weights w^u, as `usage`.

    Args:
        slots: S, the rows of M. The paper does not give it.
        decay: gamma in Eq. 16.
        least_used: n in Eq. 17.
    """

    sequential = True
    slots: Tensor  # M, [S, H]
    last_read: Tensor  # w^r of the last example, [S]

    def __init__(self, query_width: int, slots: int = 128, decay: float = 1e-4, least_used: int = 4) -> None:
        super().__init__(query_width, slots, decay)
        if not 1 <= least_used <= slots:
            raise VQAError("memory.least_used must be between 1 and memory.slots.")
        self.least_used = least_used
        self.register_buffer("slots", self.random_slots())
        self.register_buffer("last_read", torch.full((slots,), 1 / slots))

    def read(self, queries: Tensor, image_ids: Tensor) -> Tensor:
        if self.training:
            return self._unroll(queries)[0]
        return self._read(queries, self.slots)[0]

    @torch.no_grad()
    def write(self, queries: Tensor, answers: Tensor, image_ids: Tensor) -> None:
        """Runs the batch again without gradients, and keeps the last M, w^u and w^r."""
        _, self.slots, self.usage, self.last_read = self._unroll(queries.to(self.slots.dtype))

    def _read(self, h: Tensor, slots: Tensor) -> tuple[Tensor, Tensor]:
        cosines = F.normalize(h, dim=-1) @ F.normalize(slots, dim=-1).T  # Eq. 13: D(h_t, M_t(i))
        w_read = cosines.softmax(-1)  # Eq. 14: w^r_t
        return w_read @ slots, w_read  # Eq. 15: r_t = sum_i w^r_t(i) M_t(i)

    def _unroll(self, queries: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Each example's r_t, then M, w^u and w^r after the last. Eq. 13 reads M_t: writing comes first."""
        slots = self.slots
        w_usage = self.usage
        w_read = self.last_read
        gate = self.alpha.sigmoid()
        reads = []
        for h in queries:
            nth_smallest = w_usage.topk(self.least_used, largest=False).values[-1]  # m(w^u_{t-1}, n)
            w_write = gate * w_read + (1 - gate) * (w_usage <= nth_smallest)  # Eq. 17: w^w_t
            slots = slots + w_write[:, None] * h  # Eq. 18: M_t(i) = M_{t-1}(i) + w^w_t(i) h_t
            r, w_read = self._read(h, slots)
            w_usage = self.decay * w_usage + w_read + w_write  # Eq. 16: w^u_t
            reads.append(r)
        return torch.stack(reads), slots, w_usage, w_read

    def statistics(self) -> dict[str, Tensor]:
        return {**super().statistics(), "read_entropy": torch.special.entr(self.last_read).sum()}


class MemVQANetwork(Network):
    """The whole network, with Section 3.4's classifier."""

    def __init__(
        self,
        encoder: Encoder,
        attention: Attention,
        memory: Memory,
        classes: int,
        hidden: int,
        dropout: float,
        normalize: bool,
        controller_gain: float,
    ) -> None:
        super().__init__(encoder, attention, normalize)
        self.memory = memory
        self.dropout = nn.Dropout(dropout)
        self.controller = Controller(attention.width, hidden, memory.sequential, controller_gain)
        self.head = nn.Sequential(
            nn.Linear(hidden + memory.width, hidden, bias=False),  # W_o
            nn.Tanh(),  # Eq. 19: h_t = tanh(W_o o_t)
            nn.Dropout(dropout),
            nn.Linear(hidden, classes, bias=False),  # W_h
        )
        for weight in self.head.parameters():  # larger first weights than torch's, as h is small
            nn.init.normal_(weight, std=2 * hidden**-0.5)

    def forward(self, questions: Questions, regions: Regions | None, image_ids: Tensor) -> ModelOutput:
        regions = self.prepare_regions(regions)  # v_n, [I, R, C]
        question = self.encoder(questions)  # Eq. 1-2: q_t, [Q, T, D]
        attended = self.attention(regions, question)  # Eq. 3-11: x = [v*, q*], [Q, 2 D]
        h = self.controller(self.dropout(attended.vector))  # Eq. 12: [Q, H]
        o = self.append_memory_read(h, image_ids)  # Eq. 13-18: o = [h, r], [Q, 2 H]
        # Eq. 20: p_t = softmax(W_h h_t). `Classifier` takes that softmax, to train and to answer.
        logits = self.head(o)  # Eq. 19-20: [Q, answers]
        return ModelOutput(logits, attended, regions, question, h, o)


class MemVQA(Classifier):
    """It is trained by Eq. 21, L = -sum_t y_t . log p_t, with y_t the one-hot consensus answer.

    That is `Classifier.output_loss`; a step takes the mean over its questions in place of the sum.

    Args:
        config: The parts' settings, the vocabulary and the grids' width. None makes up the last two.
        hidden: H, the width of the controller, of the slots and of Eq. 19.
        dropout: Before the controller and before Eq. 20. The paper mentions none.
        normalize: Scales each region's features to a mean square of 1, which the paper does not.
        prior_penalty: Lowers an answer's logit by this times its log frequency, when answering.
        controller_gain: The deviation of the controller's first input weights, times sqrt(inputs).
    """

    recipe = "memvqa"
    has_parts = True
    answer_parameters = ("network.head.3.weight",)

    def __init__(
        self,
        config: ModelConfig | None = None,
        hidden: int = 512,
        dropout: float = 0.3,
        normalize: bool = True,
        prior_penalty: float = 0.0,
        controller_gain: float = 3.0,
    ) -> None:
        super().__init__(config, prior_penalty)
        encoder, attention = build_encoder_and_attention(self.config)
        memory = build_memory(self.config, hidden)
        classes = self.vocabulary.classes
        self.attach(
            MemVQANetwork(encoder, attention, memory, classes, hidden, dropout, normalize, controller_gain)
        )
