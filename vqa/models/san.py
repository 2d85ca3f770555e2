"""Stacked Attention Networks for Image Question Answering. Yang, He, Gao, Deng and Smola, CVPR 2016.

https://arxiv.org/abs/1511.02274

The blocks follow the paper's Section 3, with its numbers for the equations. The default sizes are those
of its Section 4.3 for DAQUAR and COCO-QA; `data=vqa` doubles the question models, as the paper does.
It trains by SGD with momentum 0.9, batches of 100 and clipping, and so do the `san_table*` presets.
The default here is AdamW. docs/models.md lists every departure from the paper.

Eq. 1, f_I = CNN(I), is the frozen backbone. Its grids come from the feature cache: with `backbone=vgg16`,
14 x 14 regions of 512 channels.

Shapes: Q questions, T words, E the embedding's width, I images, R regions, C channels,
D the question vector's width (the paper's d), A the attention's width, K the number of layers.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vqa.checkpoint import ModelConfig
from vqa.errors import VQAError
from vqa.models.classifier import Classifier
from vqa.models.construction import build_encoder_and_attention, build_memory
from vqa.nn.layers import WordEmbedding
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
    reversed_order,
    take_words,
)


class ImageModel(nn.Linear):
    """Section 3.1: one layer that brings each region to the question vector's width."""

    def forward(self, f: Tensor) -> Tensor:
        return torch.tanh(super().forward(f))  # Eq. 2: v_I = tanh(W_I f_I + b_I), [I, R, C] -> [I, R, D]


class LSTMEncoder(Encoder):
    """Section 3.2.1. `WordLSTM` has the paper's cell:

        i_t = sigmoid(W_xi x_t + W_hi h_{t-1} + b_i)                Eq. 3
        f_t = sigmoid(W_xf x_t + W_hf h_{t-1} + b_f)                Eq. 4
        o_t = sigmoid(W_xo x_t + W_ho h_{t-1} + b_o)                Eq. 5
        c_t = f_t c_{t-1} + i_t tanh(W_xc x_t + W_hc h_{t-1} + b_c)  Eq. 6
        h_t = o_t tanh(c_t)                                         Eq. 7

    Args:
        embedding: The word vectors' width.
        hidden: The LSTM's width, which is D.
        dropout: On the word vectors.
    """

    def __init__(
        self,
        vocabulary_size: int,
        text_width: int,
        embedding: int = 500,
        hidden: int = 500,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.embedding = WordEmbedding(vocabulary_size, embedding)  # W_e
        self.dropout = nn.Dropout(dropout)
        self.lstm = WordLSTM(embedding, hidden)
        self.width = self.word_width = hidden

    def forward(self, questions: Questions) -> Encoded:
        x = self.dropout(self.embedding(questions.tokens))  # Eq. 8: x_t = W_e q_t, [Q, T, E]
        h = self.lstm.states(x, questions.mask)  # Eq. 9: h_t = LSTM(x_t), [Q, T, D]
        last = reversed_order(questions.mask)[:, 0]
        return Encoded(take_words(h, last), h, questions.mask)  # v_Q = h_T


class CNNEncoder(Encoder):
    """Section 3.2.2.

    Args:
        embedding: The word vectors' width.
        filters: How many filters have a window of c = 1, 2, 3, ... words. Their sum is D.
        dropout: On the word vectors.
    """

    def __init__(
        self,
        vocabulary_size: int,
        text_width: int,
        embedding: int = 500,
        filters: Sequence[int] = (128, 256, 256),
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.embedding = WordEmbedding(vocabulary_size, embedding)  # W_e
        self.dropout = nn.Dropout(dropout)
        self.filters = nn.ModuleList(  # W_c and b_c
            nn.Linear(c * embedding, count) for c, count in enumerate(filters, start=1)
        )
        self.width = self.word_width = sum(filters)

    def forward(self, questions: Questions) -> Encoded:
        mask = questions.mask
        longest = mask.shape[1]
        lengths = mask.sum(1, keepdim=True)
        t = torch.arange(longest, device=mask.device)

        x = self.dropout(self.embedding(questions.tokens)) * mask[..., None]  # Eq. 10: x_1:T, [Q, T, E]
        x = F.pad(x, (0, 0, 0, len(self.filters) - 1))  # so that every t has a whole window
        feature_maps = []  # word states, for attentions other than the paper's
        pooled = []
        for c, convolution in enumerate(self.filters, start=1):
            windows = torch.cat([x[:, shift : shift + longest] for shift in range(c)], -1)  # [Q, T, c E]
            h_c = torch.tanh(convolution(windows))  # Eq. 11: h_c,t = tanh(W_c x_t:t+c-1 + b_c)
            # Eq. 12: h_c = [h_c,1 ... h_c,T-c+1]. A question of fewer than c words keeps one padded window.
            past_the_end = t > (lengths - c).clamp(min=0)
            in_question = h_c.masked_fill(past_the_end[..., None], -1)  # tanh is never below -1
            pooled.append(in_question.max(1).values)  # Eq. 13: the maximum over t
            feature_maps.append(h_c)
        v_q = torch.cat(pooled, -1)  # Eq. 14: v_Q = [max h_1, max h_2, max h_3], [Q, D]
        return Encoded(v_q, torch.cat(feature_maps, -1), mask)


class AttentionLayer(nn.Module):
    """Section 3.3: layer k's weights over the regions. Eq. 15-16 are the case k = 1, where u = v_Q.

        h_A = tanh(z), with z = W_I,A v_I + (W_Q,A u + b_A)    Eq. 15, 19
        p_I = softmax(W_P h_A + b_P)                           Eq. 16, 20

    W_I,A v_I is computed once an image, and only then copied to each of its questions. And as
    tanh(z) = 2 sigmoid(2 z) - 1, whose constant cancels in the softmax, p_I = softmax(2 W_P sigmoid(2 z)).
    On a CPU the sigmoid is up to six times as fast.
    """

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.image = nn.Linear(width, hidden, bias=False)  # W_I,A
        self.query = nn.Linear(width, hidden)  # W_Q,A and b_A
        self.score = nn.Linear(hidden, 1, bias=False)  # W_P; b_P would cancel in the softmax

    def forward(self, regions: Regions, v: Tensor, u: Tensor) -> Tensor:
        from_image = 2 * self.image(v)  # [I, R, A]
        from_question = 2 * self.query(u)  # [Q, A]
        two_z = from_image.index_select(0, regions.index).add_(from_question[:, None])  # [Q, R, A]
        sigmoid_2z = two_z.sigmoid_()  # Eq. 15, 19: this is (h_A + 1) / 2
        return regions.softmax(2 * self.score(sigmoid_2z).transpose(1, 2))  # Eq. 16, 20: p_I, [Q, 1, R]


class StackedAttention(Attention):
    """Section 3.3.

    Args:
        layers: K, how many times the image is queried.
        hidden: A. The paper does not give it; 512 is its authors' setting.
    """

    def __init__(
        self, channels: int, question_width: int, word_width: int, layers: int = 2, hidden: int = 512
    ) -> None:
        super().__init__()
        if layers < 1:
            raise VQAError("attention.layers must be 1 or more. For no attention, use attention=none.")
        self.project = ImageModel(channels, question_width)
        self.hops = nn.ModuleList(AttentionLayer(question_width, hidden) for _ in range(layers))
        self.width = question_width

    def forward(self, regions: Regions, question: Encoded) -> Attended:
        v = self.project(regions.values)  # v_I, [I, R, D]
        u = question.vector  # u^0 = v_Q, [Q, D]
        weights = []
        for layer in self.hops:
            p = layer(regions, v, u)
            attended = regions.pool(p, v).squeeze(1)  # Eq. 17, 21: v~_I = sum_i p_i v_i, [Q, D]
            u = u + attended  # Eq. 18, 22: u^k = v~_I^k + u^(k-1)
            weights.append(p)
        return Attended(u, torch.cat(weights, 1))


class SANNetwork(Network):
    """The whole network. The paper's has no memory, and by default this one has none."""

    def __init__(
        self,
        encoder: Encoder,
        attention: Attention,
        memory: Memory,
        classes: int,
        dropout: float,
        normalize: bool,
    ) -> None:
        super().__init__(encoder, attention, normalize)
        self.memory = memory
        width = attention.width + memory.width
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(width, classes))  # W_u, b_u

    def forward(self, questions: Questions, regions: Regions | None, image_ids: Tensor) -> ModelOutput:
        regions = self.prepare_regions(regions)  # Eq. 1: f_I, [I, R, C]
        question = self.encoder(questions)  # Eq. 3-14: v_Q, [Q, D]
        attended = self.attention(regions, question)  # Eq. 2 and 15-22: u^K, [Q, D]
        features = self.append_memory_read(attended.vector, image_ids)  # just u^K, without a memory
        # Eq. 23: p_ans = softmax(W_u u^K + b_u). `Classifier` takes that softmax, to train and to answer.
        logits = self.head(features)  # [Q, answers]
        return ModelOutput(logits, attended, regions, question, attended.vector, features)


class SAN(Classifier):
    """By default it is SAN(2, CNN); `encoder=LSTMEncoder` gives SAN(2, LSTM).

    Args:
        config: The parts' settings, the vocabulary and the grids' width. None makes up the last two.
        dropout: Before the classifier.
        normalize: Scales each region's features to a mean square of 1, which the paper does not.
        prior_penalty: Lowers an answer's logit by this times its log frequency, when answering.
    """

    recipe = "san"
    has_parts = True
    answer_parameters = ("network.head.1.weight", "network.head.1.bias")

    def __init__(
        self,
        config: ModelConfig | None = None,
        dropout: float = 0.5,
        normalize: bool = True,
        prior_penalty: float = 0.0,
    ) -> None:
        super().__init__(config, prior_penalty)
        encoder, attention = build_encoder_and_attention(self.config)
        memory = build_memory(self.config, attention.width)
        self.attach(SANNetwork(encoder, attention, memory, self.vocabulary.classes, dropout, normalize))


class Blind(SAN):
    """A baseline that sees the question alone, like the LSTM in the paper's tables. The sizes are ours."""

    recipe = "blind"
