"""Every built-in part keeps the contract, and the checks catch parts that break it."""

from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hydra.utils import get_class
from omegaconf import OmegaConf
from torch import nn

from vqa.nn.parts import Attended, Attention, Encoded, Encoder, Memory, masked_mean
from vqa.testing import check_attention, check_encoder, check_memory

CONF = Path(__file__).resolve().parents[2] / "conf"
CHECKS = {"encoder": check_encoder, "attention": check_attention, "memory": check_memory}


@pytest.mark.parametrize(
    "part", [f"{group}/{file.stem}" for group in CHECKS for file in sorted((CONF / group).glob("*.yaml"))]
)
def test_every_built_in_part_keeps_the_contract(part):
    group = part.partition("/")[0]
    config = OmegaConf.merge(
        OmegaConf.load(CONF / "recipe/default.yaml"), {group: OmegaConf.load(CONF / f"{part}.yaml")}
    )
    keys = OmegaConf.to_container(config[group], resolve=True)
    keys.pop("name", None)
    CHECKS[group](get_class(keys.pop("_target_")), **keys)


class BagOfWords(Encoder):
    def __init__(self, vocabulary_size, text_width, fault):
        super().__init__()
        self.embedding, self.fault = nn.Embedding(vocabulary_size, 6), fault
        self.width = self.word_width = 6
        if fault == "idle parameter":
            self.idle = nn.Linear(1, 1)
        self.scale = torch.rand(()) if fault == "unsaved state" else 1

    def forward(self, questions):
        words = self.embedding(questions.tokens) * self.scale
        vector = words.mean(1) if self.fault == "reads padding" else masked_mean(words, questions.mask)
        if self.fault == "reads batch mates":
            vector = vector - vector.mean(0)
        if self.fault == "dropout in evaluation":
            vector = F.dropout(vector)
        return Encoded(vector[:, :3] if self.fault == "wrong width" else vector, words, questions.mask)


class OneGlimpse(Attention):
    def __init__(self, channels, question_width, word_width, fault):
        super().__init__()
        self.query, self.fault, self.width = nn.Linear(question_width, channels), fault, channels

    def forward(self, regions, question):
        if self.fault == "changes its input":
            regions.values.tanh_()
        logits = regions.dot(self.query(question.vector)[:, None], regions.values)
        weights = logits.softmax(-1) if self.fault == "attends to padding" else regions.softmax(logits)
        vector = regions.pool(weights, regions.values).squeeze(1)
        if self.fault == "averages padding":
            vector = vector + regions.values.mean(1)[regions.index]
        if self.fault == "wrong image":
            vector = vector + regions.mean(regions.values)[0]
        return Attended(vector, 2 * weights if self.fault == "unnormalised" else weights)


class RunningSum(Memory):
    def __init__(self, query_width, fault):
        super().__init__(query_width)
        self.width, self.fault = query_width, fault
        self.register_buffer("total", torch.zeros(query_width))

    def read(self, queries, image_ids):
        if self.fault == "writes when read":
            self.total += 1
        return queries * self.total

    def write(self, queries, answers, image_ids):
        if self.fault != "forgets":
            self.total += queries.sum(0)

    def get_extra_state(self):
        return np.float64(1) if self.fault == "stores an object" else None

    def set_extra_state(self, state):
        pass


@pytest.mark.parametrize(
    ("check", "part", "fault", "rule"),
    [
        (check_encoder, BagOfWords, "reads padding", "Padding words"),
        (check_encoder, BagOfWords, "reads batch mates", "Batch mates"),
        (check_encoder, BagOfWords, "dropout in evaluation", "Asking twice"),
        (check_encoder, BagOfWords, "wrong width", r"\[Q, width\]"),
        (check_encoder, BagOfWords, "idle parameter", "idle.weight"),
        (check_encoder, BagOfWords, "unsaved state", "Saving and loading"),
        (check_attention, OneGlimpse, "changes its input", "not change its inputs"),
        (check_attention, OneGlimpse, "attends to padding", "padding no weight"),
        (check_attention, OneGlimpse, "averages padding", "in the padding"),
        (check_attention, OneGlimpse, "wrong image", "Batch mates"),
        (check_attention, OneGlimpse, "unnormalised", "sum to 1"),
        (check_memory, RunningSum, "writes when read", "Reading must change nothing"),
        (check_memory, RunningSum, "forgets", "must change what is read"),
        (check_memory, RunningSum, "stores an object", "plain values"),
    ],
)
def test_a_planted_fault_is_named(check, part, fault, rule):
    check(part, fault=None)
    with pytest.raises(AssertionError, match=rule):
        check(part, fault=fault)
