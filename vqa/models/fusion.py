"""What `recall` makes of a frozen fusion network's states: further heads, and a prior over the answers.

    z       = GELU(W [s_1 ... s_S] + b)  s_i: a state less its mean in training, at a fixed length
    prior_a = weight (w_a . h + c_a)     h, w_a, c_a: the decoder's state, and its weights and bias for
                                         the first piece of answer a

So the prior is the fusion network's own log probability of an answer's first piece, up to a constant.
Its weight is PRIOR_WEIGHT in training, and `boost` more when answering.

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

    def __init__(self, state_width: int, boost: float) -> None:
        super().__init__()
        self.boost = float(boost)
        self.width = STATES * state_width
        self.heads = nn.ModuleList()  # the network adds one for each of its members
        self.register_buffer("centre", torch.zeros(STATES, state_width))
        self.register_buffer("first_pieces", torch.zeros(0, state_width + 1))
        let_buffers_grow(self, ["first_pieces"])

    def forward(self, states: Tensor) -> list[Tensor]:
        """[Q, S, F] -> each head's z."""
        scaled = STATE_SCALE * F.layer_norm(states - self.centre, self.centre.shape[1:]).flatten(1)
        return [head.get_submodule("fuse")(scaled) for head in self.heads]

    def prior(self, states: Tensor, classes: int) -> Tensor:
        """[Q, A], with a mean of 0 over the classes, so that a choice that has no prior counts as average."""
        weights, bias = self.first_pieces[:, :-1], self.first_pieces[:, -1]
        logits = F.linear(states[:, 0].to(weights.dtype), weights, bias)
        weight = PRIOR_WEIGHT if self.training else PRIOR_WEIGHT + self.boost
        return weight * (logits - logits[:, :classes].mean(1, keepdim=True))
