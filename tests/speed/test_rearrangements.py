"""What is rearranged for speed gives the values and the gradients of the plain computation."""

import pytest
import torch
from torch import nn

from vqa.nn.lstm import WordLSTM
from vqa.nn.parts import Regions
from vqa.nn.projection import ProjectedRegions


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def randn(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def assert_same_with_gradients(ours, plain, inputs, **tolerance):
    torch.testing.assert_close(ours, plain, **tolerance)
    direction = torch.randn_like(plain)
    gradients = [
        torch.autograd.grad(output, inputs, direction, retain_graph=True) for output in (ours, plain)
    ]
    torch.testing.assert_close(*gradients, **tolerance)


@pytest.mark.parametrize("lengths", [[2, 5, 1, 5, 3], [1, 1]])
@pytest.mark.parametrize("in_bf16", [False, True])
def test_the_packed_lstm_is_torchs(lengths, in_bf16):
    dtype = torch.float32 if in_bf16 else torch.float64
    lstm = WordLSTM(3, 4).to(dtype)
    mask = torch.arange(6) < torch.tensor(lengths)[:, None]
    x = randn(len(lengths), 6, 3).to(dtype)
    with torch.autocast("cpu", torch.bfloat16, enabled=in_bf16):
        ours = lstm.packed_states(x, mask)
    tolerance = {"atol": 0.03, "rtol": 0.03} if in_bf16 else {}
    assert_same_with_gradients(ours[mask], lstm(x)[0][mask], [x, *lstm.parameters()], **tolerance)


@pytest.mark.parametrize(("channels", "is_deferred"), [(5, True), (9, False)])
def test_projected_regions_are_the_regions_projected(channels, is_deferred):
    index = torch.tensor([1, 0, 1])
    mask = torch.tensor([[True] * 4, [True, True, False, False]])
    regions = Regions(randn(2, 4, channels), index, torch.tensor([0, 0, 1]), 2, mask)
    projection = nn.Linear(channels, 3).double()
    logits = randn(3, 1, 4)
    weights = regions.softmax(logits)
    matrix = randn(6, 3)
    ours = ProjectedRegions(regions, projection)
    assert (ours.deferred is not None) == is_deferred

    v = projection(regions.values)
    shared = [regions.values, *projection.parameters()]
    assert_same_with_gradients(
        ours.mean_over_regions(), torch.stack([v[0].mean(0), v[1, :2].mean(0)]), shared
    )
    assert_same_with_gradients(ours.pool(weights), (weights @ v[index]).squeeze(1), [logits, *shared])
    assert_same_with_gradients(ours.linear(matrix), v @ matrix.T, [matrix, *shared])
