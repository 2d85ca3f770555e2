"""MemVQA's external memory (Section 3.3), as printed and as defined for batches.

Shapes: Q questions, N slots, D the width of a query and of a slot.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vqa.errors import VQAError
from vqa.nn.parts import Memory

NOBODY = -1  # image ids are never negative


class SlotMemory(Memory):
    """What both memories have: a gate, and each slot's usage."""

    usage: Tensor

    def __init__(self, query_width: int, slots: int, decay: float) -> None:
        super().__init__(query_width)
        if slots < 2 or not 0 <= decay <= 1:
            raise VQAError("memory.slots must be 2 or more, and memory.decay between 0 and 1.")
        self.width, self.decay = query_width, decay
        self.alpha = nn.Parameter(torch.zeros(()))
        self.register_buffer("usage", torch.rand(slots) * 1e-3)  # unequal, so that "least used" has no ties

    def _random_slots(self) -> Tensor:
        # Zeros would make Eq. 13 undefined, and equal slots would stay equal for ever.
        return torch.randn(len(self.usage), self.width) * 0.01

    def statistics(self) -> dict[str, Tensor]:
        spread = torch.special.entr(self.usage / self.usage.sum()).sum().exp()  # slots in effective use
        return {"gate": self.alpha.sigmoid(), "slot_usage": spread / len(self.usage)}


class LRUAMemory(SlotMemory):
    """Least-recently-used access for batches. docs/models.md gives the definition.

    The last step's write is kept twice, as it would be with the gate shut and with it open. Blending the
    two inside this step's graph is what gives alpha a gradient.
    """

    if_shut: Tensor
    if_open: Tensor
    owners: Tensor
    read_entropy: Tensor

    def __init__(self, query_width: int, slots: int, decay: float, sharpness: float) -> None:
        super().__init__(query_width, slots, decay)
        if sharpness <= 0:
            raise VQAError("memory.sharpness must be above 0.")
        self.max_writes = slots // 2
        self.log_sharpness = nn.Parameter(torch.tensor(math.log(sharpness)))
        self.register_buffer("if_shut", self._random_slots())
        self.register_buffer("if_open", self.if_shut.clone())
        self.register_buffer("owners", torch.full((slots,), NOBODY))
        self.register_buffer("read_entropy", torch.tensor(math.log(slots)))

    @property
    def slots(self) -> Tensor:
        return torch.lerp(self.if_shut, self.if_open, self.alpha.sigmoid())

    def read(self, queries: Tensor, image_ids: Tensor) -> Tensor:
        slots = self.slots
        return self._read_weights(queries, image_ids, slots) @ slots  # Eq. 15

    @torch.no_grad()
    def write(self, queries: Tensor, answers: Tensor, image_ids: Tensor) -> None:
        slots, gate = self.slots, self.alpha.sigmoid()
        queries = queries.to(slots.dtype)
        weights = self._read_weights(queries, image_ids, slots)
        reads = weights.sum(0)
        least_used = self.usage.topk(len(queries), largest=False).indices

        self.if_shut = slots.index_copy(0, least_used, queries)  # Eq. 17's second term, with Eq. 18
        # Eq. 17's first term. A mean where Eq. 18 has a sum, so that no slot outgrows what is written.
        self.if_open = torch.addmm(slots.index_fill(0, least_used, 0), weights.T, queries) / (
            1 + reads[:, None]
        )
        usage = self.decay * self.usage + (1 + gate) * reads
        self.usage = usage.index_add(0, least_used, (1 - gate).expand(len(queries)))  # Eq. 16
        self.owners = self.owners.index_copy(0, least_used, image_ids)
        self.read_entropy = torch.special.entr(weights).sum() / len(queries)

    def _read_weights(self, queries: Tensor, image_ids: Tensor, slots: Tensor) -> Tensor:
        keys = F.normalize(queries, dim=-1) * self.log_sharpness.exp()
        logits = keys @ F.normalize(slots, dim=-1).T  # Eq. 13, sharpened: [Q, N]
        if self.training:  # a new picture will find no slot of its own, so training must not lean on one
            logits = logits.masked_fill(image_ids[:, None] == self.owners, -1e4)
        return logits.softmax(-1)  # Eq. 14

    def statistics(self) -> dict[str, Tensor]:
        sharpness = self.log_sharpness.exp()
        return {**super().statistics(), "read_entropy": self.read_entropy, "sharpness": sharpness}


class LiteralMemory(SlotMemory):
    """Eq. 13-18 as printed, one example after another. Nothing is ever erased."""

    sequential = True
    slots: Tensor
    last_read: Tensor

    def __init__(self, query_width: int, slots: int, decay: float, least_used: int) -> None:
        super().__init__(query_width, slots, decay)
        if not 1 <= least_used <= slots:
            raise VQAError("memory.least_used must be between 1 and memory.slots.")
        self.least_used = least_used
        self.register_buffer("slots", self._random_slots())
        self.register_buffer("last_read", torch.full((slots,), 1 / slots))

    def read(self, queries: Tensor, image_ids: Tensor) -> Tensor:
        if self.training:
            return self._unroll(queries)[0]
        return _read_weights(queries, self.slots) @ self.slots

    @torch.no_grad()
    def write(self, queries: Tensor, answers: Tensor, image_ids: Tensor) -> None:
        _, self.slots, self.usage, self.last_read = self._unroll(queries.to(self.slots.dtype))

    def _unroll(self, queries: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        slots, usage, read, gate = self.slots, self.usage, self.last_read, self.alpha.sigmoid()
        recalled = []
        for h in queries:
            threshold = usage.topk(self.least_used, largest=False).values[-1]
            write = gate * read + (1 - gate) * (usage <= threshold)  # Eq. 17
            slots = slots + write[:, None] * h  # Eq. 18
            read = _read_weights(h, slots)
            recalled.append(read @ slots)  # Eq. 15
            usage = self.decay * usage + read + write  # Eq. 16
        return torch.stack(recalled), slots, usage, read

    def statistics(self) -> dict[str, Tensor]:
        return {**super().statistics(), "read_entropy": torch.special.entr(self.last_read).sum()}


def _read_weights(queries: Tensor, slots: Tensor) -> Tensor:
    return (F.normalize(queries, dim=-1) @ F.normalize(slots, dim=-1).T).softmax(-1)  # Eq. 13-14
