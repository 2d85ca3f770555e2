"""Operations that torch has for CUDA alone, written for the CPU."""

import torch


def lstm_cell(input_gates, hidden_gates, cell, input_bias=None, hidden_bias=None):
    """Returns the new state, the new cell, and the activated gates for the backward pass."""
    gates = input_gates + hidden_gates
    if input_bias is not None:
        gates = gates + input_bias + hidden_bias
    i, f, g, o = gates.chunk(4, 1)
    i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
    new_cell = f * cell + i * g
    return o * new_cell.tanh(), new_cell, torch.cat([i, f, g, o], 1)


def lstm_cell_backward(d_state, d_new_cell, cell, new_cell, gates, has_bias):
    """Returns the gradients of the gates before activation, of the old cell, and of a bias."""
    i, f, g, o = gates.chunk(4, 1)
    d_state = 0 if d_state is None else d_state
    d_new_cell = 0 if d_new_cell is None else d_new_cell
    squashed = new_cell.tanh()
    d_cell = d_new_cell + d_state * o * (1 - squashed**2)
    d_i = d_cell * g * i * (1 - i)
    d_f = d_cell * cell * f * (1 - f)
    d_g = d_cell * i * (1 - g**2)
    d_o = d_state * squashed * o * (1 - o)
    d_gates = torch.cat([d_i, d_f, d_g, d_o], 1)
    return d_gates, d_cell * f, d_gates.sum(0) if has_bias else None


CUDA_ONLY = {
    torch.ops.aten._thnn_fused_lstm_cell.default: lstm_cell,
    torch.ops.aten._thnn_fused_lstm_cell_backward_impl.default: lstm_cell_backward,
}
