"""A memory for rare answers: it asks how typical a question and its image are of each answer's examples.

With s_n the cosine between the question's key and training example n's, N_a the number of examples of
answer a, and p the classifier's probabilities:

    density_a = (1 / N_a) sum of exp(s_n / temperature) over the examples n that have answer a
    result_a  = p_a density_a^weight, divided by its sum

The mean makes an answer with two examples the equal of one with a thousand. Keys come from frozen networks
alone, so they keep what the classifier has learnt to ignore. Taught examples vote as in exemplar.py.

Shapes: Q questions, N stored examples, A answers in the table.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from vqa.errors import VQAError
from vqa.models.exemplar import FEATURE_WIDTH, SEARCH_CHUNK, Examples, ExemplarMemory
from vqa.nn.layers import whitening

LOWEST_TEMPERATURE = 0.025  # below it, exp(-2 / temperature) underflows in float32


class BalancedMemory(ExemplarMemory):
    """A key joins the text model's mean word state and the image's mean region, each partly whitened.

    In a model that has a fusion network, that network's first two states stand for the words.

    Args:
        temperature: Of the kernel over the cosines.
        weight: The density's exponent. More favours rare answers more.
        taught_weight: A taught example's vote, if it is as near as the nearest training example.
        taught_sharpness: That vote grows with this power of how much nearer it is.
    """

    has_frozen_keys = True

    def __init__(
        self,
        query_width: int,
        temperature: float = 0.08,
        weight: float = 0.8,
        taught_weight: float = 0.15,
        taught_sharpness: float = 4.0,
    ) -> None:
        if temperature < LOWEST_TEMPERATURE or weight < 0:
            raise VQAError(
                f"memory.temperature must be {LOWEST_TEMPERATURE} or more, and memory.weight 0 or more."
            )
        super().__init__(
            query_width,
            temperature=temperature,
            taught_weight=taught_weight,
            taught_sharpness=taught_sharpness,
        )
        self.weight = weight

    def encode(self, features: Sequence[Tensor]) -> Tensor:
        self.feature_widths = [part.shape[1] for part in features]
        return torch.cat(list(features), -1)

    def refresh(self, examples: Examples) -> None:
        """`projection` has a row for each feature: the parts' leading axes, one part below the other."""
        sample = examples.features[:: len(examples.features) // SEARCH_CHUNK + 1].float()
        axes = [whitening(part)[0][:, -FEATURE_WIDTH:] for part in sample.split(self.feature_widths, -1)]
        padded = [F.pad(part, (0, FEATURE_WIDTH - part.shape[1])) for part in axes]
        self.projection = torch.cat(padded).to(self.projection)
        super().refresh(examples)

    def _keys(self, features: Tensor) -> Tensor:
        parts = (features - self.centre).split(self.feature_widths, -1)
        pairs = zip(parts, self.projection.split(self.feature_widths), strict=True)
        return F.normalize(torch.cat([F.normalize(part @ axes, dim=-1) for part, axes in pairs], -1), dim=-1)

    @property
    def _key_width(self) -> int:
        return FEATURE_WIDTH * len(self.feature_widths)

    def _mix(
        self, probabilities: Tensor, queries: Tensor, image_ids: Tensor, nearest: tuple[Tensor, Tensor]
    ) -> Tensor:
        sums = torch.zeros_like(probabilities)  # [Q, A]
        counts = torch.zeros_like(probabilities)
        for chunk, cosines in self._cosines(queries, image_ids):
            sums.index_add_(1, self.answers[chunk], ((cosines - 1) / self.temperature).exp().to(sums.dtype))
            counts.index_add_(1, self.answers[chunk], cosines.isfinite().to(sums.dtype))
        # Where an answer has no example to compare with, it gets the density that the classifier expects.
        has_examples = counts > 0
        log_density = (sums / counts).log().masked_fill(~has_examples, 0)
        expected = (F.normalize(probabilities * has_examples, p=1, dim=-1) * log_density).sum(-1, True)
        log_density = torch.where(has_examples, log_density, expected)
        return (probabilities.log() + self.weight * log_density).softmax(-1)
