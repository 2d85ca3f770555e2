"""What `recall` makes of a frozen fusion network's states: further heads, and a prior over the answers.

    z       = GELU(W [s_1 ... s_S] + b)  s_i: a state less its mean in training, at a fixed length
    prior_a = weight (w_a . h + c_a)     h, w_a, c_a: the decoder's state, and its weights and bias for
                                         the first piece of answer a

So the prior is the fusion network's own log probability of an answer's first piece, up to a constant.
Its weight is PRIOR_WEIGHT in training. When answering it is `boost` more, if the prior alone has a lower
cross-entropy on the training questions than the answers' frequencies.

Shapes: Q questions, S states, F their width, A scored answers.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vqa.features.fusion import STATES
from vqa.nn.layers import let_buffers_grow

PRIOR_WEIGHT = 0.8
STATE_SCALE = 0.2  # their root mean square. At 1, these many inputs are learnt by heart at the usual rate


class FusionHeads(nn.Module):
    centre: Tensor  # [S, F]
    first_pieces: Tensor  # [A, F + 1] w_a and c_a
    is_boosted: Tensor

    def __init__(self, state_width: int, boost: float) -> None:
        super().__init__()
        self.boost = float(boost)
        self.width = STATES * state_width
        self.heads = nn.ModuleList()  # the network adds one for each of its members
        self.register_buffer("centre", torch.zeros(STATES, state_width))
        self.register_buffer("first_pieces", torch.zeros(0, state_width + 1))
        self.register_buffer("is_boosted", torch.tensor(False))
        let_buffers_grow(self, ["first_pieces"])

    def fit(self, states: Tensor, labels: Tensor, log_counts: Tensor) -> None:
        """Takes the centre from training questions, and judges the prior on those whose label is a class."""
        states = states.to(self.centre)
        self.centre = states.mean(0)
        is_class = (labels >= 0) & (labels < len(log_counts))
        states, labels = states[is_class], labels[is_class]
        by_prior = (
            (PRIOR_WEIGHT * self._first_piece_logits(states)).log_softmax(-1).gather(1, labels[:, None])
        )
        self.is_boosted = by_prior.sum() > log_counts.log_softmax(-1)[labels].sum()

    def forward(self, states: Tensor) -> list[Tensor]:
        """[Q, S, F] -> each head's z."""
        scaled = STATE_SCALE * F.layer_norm(states - self.centre, self.centre.shape[1:]).flatten(1)
        return [head.get_submodule("fuse")(scaled) for head in self.heads]

    def prior(self, states: Tensor, classes: int) -> Tensor:
        """[Q, A], with a mean of 0 over the classes, so that a choice that has no prior counts as average."""
        logits = self._first_piece_logits(states)
        weight = PRIOR_WEIGHT if self.training else PRIOR_WEIGHT + self.boost * self.is_boosted
        return weight * (logits - logits[:, :classes].mean(1, keepdim=True))

    def _first_piece_logits(self, states: Tensor) -> Tensor:
        weights, bias = self.first_pieces[:, :-1], self.first_pieces[:, -1]
        return F.linear(states[:, 0].to(weights.dtype), weights, bias)
