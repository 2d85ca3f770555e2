"""The plain baseline: the project's weights and equations, run the way most code bases do.

Each question reads and projects its own copy of its grid, and is padded to the longest in the data set.
It has the project's precision and, on a GPU, loader processes and pinned memory.
"""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import h5py
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, RandomSampler

from benchmarks.workloads import Bench, grid_input
from vqa.models.memvqa import BiLSTMEncoder
from vqa.models.optimization import OPTIMIZERS
from vqa.models.san import LSTMEncoder, StackedAttention
from vqa.nn.parts import Questions, masked_mean, masked_softmax
from vqa.training.fitting import TrainingSetup


class PlainQuestions(Dataset):
    """One question and its grid at a time, from one HDF5 array."""

    def __init__(self, run: TrainingSetup, path: Path) -> None:
        grids = grid_input(run).grids
        if not path.exists():
            with h5py.File(path, "w") as file:
                array = file.create_dataset("grids", (len(grids), grids.regions, grids.channels), "float16")
                for row in range(len(grids)):
                    array[row] = grids.read([row]).values[0].numpy()
        collator = run.data.collators["train"]
        split = collator.split
        rows = run.data.training_rows
        places, mask = split.tokens.positions(rows)
        self.tokens = collator.word_ids[split.tokens.values[places]] * mask
        self.images = grid_input(run).rows["train"][rows]
        self.labels = collator.answer_ids[split.label[rows]].clip(0, collator.classes - 1)
        self.path = path
        self.array = None

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[Any, ...]:
        if self.array is None:
            self.array = h5py.File(self.path, "r", locking=False)["grids"]
        assert self.array is not None
        return (
            torch.from_numpy(self.array[self.images[row]]),
            self.tokens[row],
            self.images[row],
            self.labels[row],
        )


def forward(network: Any, grids: Tensor, tokens: Tensor, images: Tensor) -> tuple[Tensor, Tensor]:
    """The logits, and the query that the memory was asked."""
    grids = grids.float()
    mask = tokens != 0
    if network.normalize:
        grids = F.normalize(grids, dim=-1) * grids.shape[-1] ** 0.5
    vector, words = _encode(network.encoder, tokens, mask)
    if isinstance(network.attention, StackedAttention):
        query = _stacked(network.attention, grids, vector)
    else:
        query = network.controller(network.dropout(_coattention(network.attention, grids, words, mask)))
    return network.head(torch.cat([query, network.memory.read(query, images)], -1)), query


def _encode(encoder: Any, tokens: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    if not isinstance(encoder, LSTMEncoder | BiLSTMEncoder):
        encoded = encoder(Questions(tokens, mask))
        return encoded.vector, encoded.words
    x = encoder.embedding(tokens)
    rows = torch.arange(len(tokens), device=tokens.device)
    last = mask.sum(1) - 1
    if isinstance(encoder, LSTMEncoder):
        states = encoder.lstm(x)[0]
        return states[rows, last], states
    mirror = (last[:, None] - torch.arange(mask.shape[1], device=mask.device)) % mask.shape[1]
    ahead = encoder.forwards(x)[0]
    behind = encoder.backwards(x[rows[:, None], mirror])[0][rows[:, None], mirror]
    return torch.cat([ahead[rows, last], behind[:, 0]], -1), torch.cat([ahead, behind], -1)


def _stacked(attention: Any, grids: Tensor, u: Tensor) -> Tensor:
    v = attention.project(grids)
    for hop in attention.hops:
        p = hop.score(torch.tanh(hop.image(v) + hop.query(u)[:, None])).softmax(1)
        u = u + (p.transpose(1, 2) @ v).squeeze(1)
    return u


def _coattention(attention: Any, grids: Tensor, q: Tensor, mask: Tensor) -> Tensor:
    v = attention.project(grids)
    m0 = torch.tanh(v.mean(1)) * masked_mean(q, mask)

    def scores(glimpse: Any, items: Tensor) -> Tensor:
        h = torch.tanh(glimpse.item(items)) * torch.tanh(glimpse.base(m0))[:, None]
        return glimpse.score(h).squeeze(-1)

    v_star = torch.tanh(scores(attention.visual, v).softmax(-1)[:, None] @ v)
    q_star = masked_softmax(scores(attention.textual, q), mask)[:, None] @ q
    return torch.cat([v_star, q_star], -1).squeeze(1)


def time_plain(bench: Bench, run: TrainingSetup, path: Path, steps: int) -> tuple[float, float]:
    """Questions a second in training, and in evaluation (without scoring)."""
    model: Any = run.model.to(bench.device)
    optim = model.training_config.optim
    questions = PlainQuestions(run, path)
    size = run.data.loader_config.batch_size
    warm_up = 10 if bench.on_gpu else 1
    sampler = RandomSampler(questions, num_samples=(warm_up + steps) * size)
    loader = DataLoader(
        questions, size, sampler=sampler, num_workers=4 * bench.on_gpu, pin_memory=bench.on_gpu
    )
    optimizer = OPTIMIZERS[optim.name](model.parameters(), lr=optim.lr)

    def batches() -> Iterator[list[Tensor]]:
        return ([part.to(bench.device, non_blocking=True) for part in batch] for batch in loader)

    def train() -> Iterator[None]:
        model.train()
        for grids, tokens, images, labels in batches():
            with torch.autocast(bench.device.type, torch.bfloat16, enabled="bf16" in run.trainer.precision):
                logits, query = forward(model.network, grids, tokens, images)
                loss = F.cross_entropy(logits, labels)
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), optim.clip or torch.inf)
            model.network.memory.write(query.detach(), labels, images)
            optimizer.step()
            yield

    @torch.no_grad()
    def evaluate() -> Iterator[None]:
        model.eval()
        for grids, tokens, images, _ in batches():
            forward(model.network, grids, tokens, images)[0].argmax(-1).tolist()
            yield

    def questions_a_second(loop: Iterator[None]) -> float:
        list(islice(loop, warm_up))
        began = bench.clock()
        list(islice(loop, steps))
        return steps * size / (bench.clock() - began)

    return questions_a_second(train()), questions_a_second(evaluate())
