"""MemVQA's controller, Eq. 12."""

import torch
from torch import Tensor, nn


class Controller(nn.Module):
    """One LSTM step a question, each from the same learned state.

    If `sequential`, training runs the LSTM along the examples as the paper prints it, and every question
    in evaluation starts from where training stopped.
    """

    state: Tensor  # [2, D]: h and c

    def __init__(self, input_width: int, width: int, sequential: bool) -> None:
        super().__init__()
        self.cell = nn.LSTMCell(input_width, width)
        nn.init.normal_(self.cell.weight_ih, std=3 * input_width**-0.5)  # one step shrinks its input fourfold
        self.sequential = sequential
        if sequential:
            self.register_buffer("state", torch.zeros(2, width))
        else:
            self.state = nn.Parameter(torch.randn(2, width) * 0.1)

    def forward(self, x: Tensor) -> Tensor:
        if not (self.sequential and self.training):
            h, c = self.state[:, None].expand(-1, len(x), -1).unbind()
            return self.cell(x, (h, c))[0]
        h, c = self.state.unbind()
        outputs = []
        for example in x:
            h, c = self.cell(example, (h, c))
            outputs.append(h)
        self.state = torch.stack([h, c]).detach().to(self.state.dtype)
        return torch.stack(outputs)
