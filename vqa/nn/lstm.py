"""An LSTM over questions of unequal length. Shapes are named in parts.py; N counts the real words."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


class WordLSTM(nn.LSTM):
    """One layer over right-padded questions."""

    weight_ih_l0: Tensor  # W_x of the gates i, f, g and o, [4 D, embedding]
    weight_hh_l0: Tensor  # W_h, [4 D, D]
    bias_ih_l0: Tensor
    bias_hh_l0: Tensor

    @torch.no_grad()
    def __init__(self, embedding: int, hidden: int) -> None:
        super().__init__(embedding, hidden, batch_first=True)
        # From torch's own start the states are near zero, and the first epochs are spent on growing them.
        self.weight_ih_l0.normal_(std=3 * embedding**-0.5)
        self.bias_ih_l0[hidden : 2 * hidden] = 1  # the forget gate

    def states(self, x: Tensor, mask: Tensor) -> Tensor:
        """[Q, T, embedding] -> [Q, T, D]. The states at the padding mean nothing."""
        if x.device.type == "cpu" and not torch.compiler.is_exporting():
            return self.packed_states(x, mask)
        return self.padded_states(x, mask)

    def padded_states(self, x: Tensor, mask: Tensor) -> Tensor:
        """One fused operation. It runs over the padding too, as packing would make the host wait."""
        with torch.autocast(x.device.type, enabled=False):  # it may give cuDNN float16 in place of bf16
            return self(x)[0]

    def packed_states(self, x: Tensor, mask: Tensor) -> Tensor:
        """Skips the padding, as torch's own LSTM can.

        That one also multiplies W_h by the zero first state, and at every word makes a gradient of W_h's
        full size and, under autocast, a copy of it. Here each of the last two is made once.
        """
        packed = pack_padded_sequence(x, mask.sum(1), batch_first=True, enforce_sorted=False)
        from_words = F.linear(packed.data, self.weight_ih_l0, self.bias_ih_l0 + self.bias_hh_l0)  # [N, 4 D]
        w_h = self.weight_hh_l0.detach().to(from_words.dtype)
        multiplied: list[Tensor] = []
        from_words = _RecurrentGradient.apply(from_words, self.weight_hh_l0, multiplied)

        states: list[Tensor] = []
        c = x.new_zeros(len(x), self.hidden_size)
        for gates in from_words.to(x.dtype).split(packed.batch_sizes.tolist()):
            unfinished = len(gates)  # the longest questions come first
            if states:
                h = states[-1][:unfinished].to(w_h.dtype)
                multiplied.append(h.detach())
                gates = gates + F.linear(h, w_h)
            i, f, g, o = gates.chunk(4, 1)
            c = torch.addcmul(f.sigmoid() * c[:unfinished], i.sigmoid(), g.tanh())
            states.append(o.sigmoid() * c.tanh())
        packed = packed._replace(data=torch.cat(states))
        return pad_packed_sequence(packed, batch_first=True, total_length=x.shape[1])[0]


class _RecurrentGradient(torch.autograd.Function):
    """Passes W_x x on, and gives W_h its gradient in one product.

    The gates are W_x x_t + W_h h_{t-1}, so the gradient d_t that reaches the first term is the second's too,
    and W_h's is sum_t d_t h_{t-1}^T. The caller appends each h_{t-1} to `multiplied`, from the second word.
    """

    @staticmethod
    def forward(ctx: Any, from_words: Tensor, w_h: Tensor, multiplied: list[Tensor]) -> Tensor:
        ctx.multiplied = multiplied
        ctx.width = w_h.shape[1]
        return from_words.view_as(from_words)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d: Tensor) -> tuple[Tensor, Tensor, None]:
        h = torch.cat([d.new_empty(0, ctx.width), *ctx.multiplied])
        return d, d[len(d) - len(h) :].T @ h, None
