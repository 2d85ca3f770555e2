"""How a question and its grid meet. Shapes are named in parts.py; K is the attention's own width.

Whatever does not depend on the question is computed on [I, R, ...], once an image.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vqa.errors import VQAError
from vqa.nn.parts import Attended, Attention, Encoded, Regions, masked_mean, masked_softmax


class NoAttention(Attention):
    """The question alone."""

    needs_image = False

    def __init__(self, channels: int, question_width: int, word_width: int) -> None:
        super().__init__()
        self.width = question_width

    def forward(self, regions: Regions, question: Encoded) -> Attended:
        return Attended(question.vector)


class Hop(nn.Module):
    """One layer of SAN's attention."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.image = nn.Linear(width, hidden, bias=False)  # W_I,A
        self.query = nn.Linear(width, hidden)  # W_Q,A and b_A
        self.score = nn.Linear(hidden, 1, bias=False)  # W_P; b_P cancels in the softmax

    def forward(self, regions: Regions, v: Tensor, u: Tensor) -> Tensor:
        h = self.image(v).index_select(0, regions.index)  # [Q, R, K]
        h = h.add_(self.query(u)[:, None]).tanh_()  # Eq. 15 and 19
        return regions.softmax(self.score(h).transpose(1, 2))  # Eq. 16 and 20: [Q, 1, R]


class StackedAttention(Attention):
    """SAN, Section 3.3."""

    def __init__(self, channels: int, question_width: int, word_width: int, layers: int, hidden: int) -> None:
        super().__init__()
        if layers < 1:
            raise VQAError("attention.layers must be 1 or more. For no attention, use attention=none.")
        self.project = nn.Linear(channels, question_width)
        self.hops = nn.ModuleList(Hop(question_width, hidden) for _ in range(layers))
        self.width = question_width

    def forward(self, regions: Regions, question: Encoded) -> Attended:
        v = self.project(regions.values).tanh_()  # Eq. 2: [I, R, D]
        u, weights = question.vector, []
        for hop in self.hops:
            p = hop(regions, v, u)
            u = u + regions.pool(p, v).squeeze(1)  # Eq. 17-18 and 21-22
            weights.append(p)
        return Attended(u, torch.cat(weights, 1))


class Glimpse(nn.Module):
    """The three matrices of MemVQA's Eq. 6-7, or of Eq. 9-10."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.item = nn.Linear(width, hidden, bias=False)  # W_v or W_q
        self.base = nn.Linear(width, hidden, bias=False)  # W_m
        self.score = nn.Linear(hidden, 1, bias=False)  # W_h

    def forward(self, items: Tensor, m0: Tensor) -> tuple[Tensor, Tensor]:
        """W_h (a * b) is a . (W_h * b): gives a for each item and W_h * b for each question."""
        return self.item(items).tanh_(), torch.tanh(self.base(m0)) * self.score.weight


class CoAttention(Attention):
    """MemVQA, Section 3.2."""

    needs_question_vector = False

    def __init__(
        self, channels: int, question_width: int, word_width: int, hidden: int, project: bool = True
    ) -> None:
        super().__init__()
        if not project and channels != word_width:
            raise VQAError(
                f"attention.project=false needs word states as wide as the grid ({channels}), not "
                f"{word_width}. Set encoder.hidden=grid, or attention.project=true."
            )
        self.project = nn.Linear(channels, word_width) if project else nn.Identity()
        self.visual = Glimpse(word_width, hidden)
        self.textual = Glimpse(word_width, hidden)
        self.width = 2 * word_width

    def forward(self, regions: Regions, question: Encoded) -> Attended:
        v, q = self.project(regions.values), question.words
        v0 = torch.tanh(regions.mean(v))  # Eq. 4
        q0 = masked_mean(q, question.mask)  # Eq. 5
        m0 = v0.index_select(0, regions.index) * q0  # Eq. 3

        keys, query = self.visual(v, m0)  # Eq. 6
        alpha_v = regions.softmax(regions.dot(query[:, None], keys))  # Eq. 7
        v_star = torch.tanh(regions.pool(alpha_v, v).squeeze(1))  # Eq. 8

        keys, query = self.textual(q, m0)  # Eq. 9
        alpha_q = masked_softmax((keys * query[:, None]).sum(-1), question.mask)  # Eq. 10
        q_star = (alpha_q[..., None] * q).sum(1)  # Eq. 11
        return Attended(torch.cat([v_star, q_star], -1), alpha_v, alpha_q)


class DotAttention(Attention):
    """Several dot-product glimpses a layer, over regions that know where they lie."""

    PLACE_WIDTH = 32

    def __init__(
        self,
        channels: int,
        question_width: int,
        word_width: int,
        layers: int,
        heads: int,
        hidden: int,
    ) -> None:
        super().__init__()
        if layers < 1 or heads < 1:
            raise VQAError("attention.layers and attention.heads must be 1 or more.")
        self.project = nn.Linear(channels, hidden)
        self.place = nn.Linear(self.PLACE_WIDTH, hidden, bias=False)
        self.queries = nn.ModuleList(
            nn.Linear(question_width + hidden * min(layer, 1), heads * hidden) for layer in range(layers)
        )
        self.merges = nn.ModuleList(nn.Linear(heads * hidden, hidden) for _ in range(layers))
        self.gate = nn.Linear(question_width, hidden)
        self.heads, self.width = heads, question_width + 2 * hidden

    def forward(self, regions: Regions, question: Encoded) -> Attended:
        v = self.project(regions.values) + self.place(self._places(regions))  # [I, R, K]
        v = F.gelu(v)
        q, hidden = question.vector, v.shape[-1]
        context, seen, weights = q, v.new_zeros(()), []
        for query, merge in zip(self.queries, self.merges, strict=True):
            p = regions.softmax(regions.dot(query(context).view(-1, self.heads, hidden), v) * hidden**-0.5)
            seen = seen + merge(regions.pool(p, v).flatten(1))
            context = torch.cat([q, seen], -1)
            weights.append(p.mean(1))
        return Attended(torch.cat([context, seen * self.gate(q)], -1), torch.stack(weights, 1))

    def _places(self, regions: Regions) -> Tensor:
        """Cosines of each region's centre, [I or 1, R, PLACE_WIDTH]; zeros where nothing says where it is."""
        like = self.place.weight  # autocast leaves it in full precision, which the cosines need
        if regions.boxes is not None:
            centres = (regions.boxes[..., :2] + regions.boxes[..., 2:]).to(like.dtype) / 2
        elif regions.shape is not None:
            y, x = ((torch.arange(n, device=like.device, dtype=like.dtype) + 0.5) / n for n in regions.shape)
            centres = torch.stack(torch.meshgrid(x, y, indexing="xy"), -1).view(1, -1, 2)
        else:
            return like.new_zeros(1, 1, self.PLACE_WIDTH)
        waves = torch.arange(1, self.PLACE_WIDTH // 2 + 1, device=like.device, dtype=like.dtype)
        return (torch.cos(centres[..., None] * waves * torch.pi) * waves.rsqrt()).flatten(-2)
