"""Top-down attention (Anderson et al., 2018), as a part from outside the package."""

from torch import Tensor, nn

from vqa.nn.parts import Attended, Attention, Encoded, Regions


class UpDownAttention(Attention):
    def __init__(self, channels: int, question_width: int, word_width: int, hidden: int) -> None:
        super().__init__()
        # A gated tanh layer on [v; q], split so that the image's half is computed once an image.
        self.image_key = nn.Linear(channels, 2 * hidden, bias=False)
        self.question_key = nn.Linear(question_width, 2 * hidden)
        self.score = nn.Linear(hidden, 1, bias=False)  # a bias would cancel in the softmax
        self.image_out = nn.Linear(channels, 2 * hidden)
        self.question_out = nn.Linear(question_width, 2 * hidden)
        self.width = hidden

    def forward(self, regions: Regions, question: Encoded) -> Attended:
        v, q = regions.values, question.vector  # [images, regions, channels], [questions, question_width]
        joint = gated_tanh(self.image_key(v)[regions.index] + self.question_key(q)[:, None])
        weights = regions.softmax(self.score(joint).transpose(1, 2))  # [questions, 1 layer, regions]
        seen = regions.pool(weights, v).squeeze(1)  # [questions, channels]
        return Attended(gated_tanh(self.image_out(seen)) * gated_tanh(self.question_out(q)), weights)


def gated_tanh(x: Tensor) -> Tensor:
    value, gate = x.chunk(2, dim=-1)
    return value.tanh() * gate.sigmoid()
