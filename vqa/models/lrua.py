"""Least-recently-used access (Santoro et al., 2016, https://arxiv.org/abs/1605.06065), defined for batches.

It is MemVQA's default memory. With slots M, usage u, the gate g = sigmoid(alpha) and a learned sharpness s,
a step of B queries h_b does this:

    w_b = softmax(s cos(h_b, M)),  r_b = w_b M                        the read
    each query takes one of the B least-used slots, which is cleared
    closed_i = the query that took slot i, or else M_i                the write if g = 0
    open_i   = (M_i + sum_b w_bi h_b) / (1 + sum_b w_bi)              the write if g = 1
    u_i      = decay u_i + (1 + g) sum_b w_bi + (1 - g) [i was taken]

The next step reads M = (1 - g) closed + g open. Blending inside that step's graph gives alpha a gradient.

Shapes: Q questions, S slots, D the width of a query and of a slot.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vqa.errors import VQAError
from vqa.nn.layers import SlotMemory

NO_IMAGE = -1  # image ids are never negative


class LRUAMemory(SlotMemory):
    """
    Args:
        slots: S. A step may write at most half of them.
        decay: Of the usage, each step.
        sharpness: s at first.
    """

    slots_gate_closed: Tensor  # [S, D]
    slots_gate_open: Tensor  # [S, D]
    slot_image_ids: Tensor  # [S] the image that each slot was last filled from
    read_entropy: Tensor

    def __init__(
        self, query_width: int, slots: int = 1024, decay: float = 0.95, sharpness: float = 20.0
    ) -> None:
        super().__init__(query_width, slots, decay)
        if sharpness <= 0:
            raise VQAError("memory.sharpness must be above 0.")
        self.max_writes = slots // 2
        self.log_sharpness = nn.Parameter(torch.tensor(math.log(sharpness)))
        self.register_buffer("slots_gate_closed", self.random_slots())
        self.register_buffer("slots_gate_open", self.slots_gate_closed.clone())
        self.register_buffer("slot_image_ids", torch.full((slots,), NO_IMAGE))
        self.register_buffer("read_entropy", torch.tensor(math.log(slots)))

    @property
    def slots(self) -> Tensor:
        return torch.lerp(self.slots_gate_closed, self.slots_gate_open, self.alpha.sigmoid())

    def read(self, queries: Tensor, image_ids: Tensor) -> Tensor:
        slots = self.slots
        return self._read_weights(queries, image_ids, slots) @ slots

    @torch.no_grad()
    def write(self, queries: Tensor, answers: Tensor, image_ids: Tensor) -> None:
        slots = self.slots
        gate = self.alpha.sigmoid()
        queries = queries.to(slots.dtype)
        weights = self._read_weights(queries, image_ids, slots)  # [Q, S]
        reads = weights.sum(0)
        least_used = self.usage.topk(len(queries), largest=False).indices

        self.slots_gate_closed = slots.index_copy(0, least_used, queries)
        sums = torch.addmm(slots.index_fill(0, least_used, 0), weights.T, queries)
        self.slots_gate_open = sums / (1 + reads[:, None])  # a mean, so that no slot outgrows what is written
        usage = self.decay * self.usage + (1 + gate) * reads
        self.usage = usage.index_add(0, least_used, (1 - gate).expand(len(queries)))
        self.slot_image_ids = self.slot_image_ids.index_copy(0, least_used, image_ids)
        self.read_entropy = torch.special.entr(weights).sum() / len(queries)

    def _read_weights(self, queries: Tensor, image_ids: Tensor, slots: Tensor) -> Tensor:
        keys = F.normalize(queries, dim=-1) * self.log_sharpness.exp()
        logits = keys @ F.normalize(slots, dim=-1).T  # [Q, S]
        if self.training:  # mask the slots written from the same image: a new image will have none
            logits = logits.masked_fill(image_ids[:, None] == self.slot_image_ids, -1e4)
        return logits.softmax(-1)

    def statistics(self) -> dict[str, Tensor]:
        sharpness = self.log_sharpness.exp()
        return {**super().statistics(), "read_entropy": self.read_entropy, "sharpness": sharpness}
