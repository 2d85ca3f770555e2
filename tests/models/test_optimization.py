import pytest
import torch

from tests.models.building import make
from vqa.models.optimization import OptimConfig


def with_gradients(*values):
    parameters = [torch.nn.Parameter(torch.zeros(40_000)) for _ in values]
    for parameter, value in zip(parameters, values, strict=True):
        parameter.grad = torch.full_like(parameter, value / 200)  # its norm is `value`
    return parameters


def test_the_question_side_and_the_embeddings_have_their_own_rates():
    model, _ = make("memvqa", "bilstm", "coattention", "lrua")
    optimiser = OptimConfig(lr=1.0, question_lr=2.0, embedding_lr=3.0, weight_decay=0.1).optimizer(
        model.parameters(), model.parameter_groups(), fused=False
    )
    groups = {parameter: group for group in optimiser.param_groups for parameter in group["params"]}
    assert len(groups) == len(list(model.parameters()))
    for name, parameter in model.named_parameters():
        assert groups[parameter]["lr"] == (3 if "embedding" in name else 2 if "encoder" in name else 1)
    assert (
        groups[model.network.encoder.embedding.weight]["weight_decay"]
        == groups[model.network.memory.alpha]["weight_decay"]
        == 0
    )
    assert groups[model.network.head[0].weight]["weight_decay"] == 0.1


def test_schedules():
    exponential = [
        OptimConfig(schedule="exponential", warmup=0).rate_factor(step, 10, 40) for step in (0, 9, 10, 25)
    ]
    assert exponential == pytest.approx([1, 1, 0.9, 0.81])
    assert OptimConfig(schedule="cosine").rate_factor(20, 10, 40) == pytest.approx(0.5)
    assert [
        OptimConfig(schedule="constant", warmup=0.1).rate_factor(step, 10, 40) for step in (0, 1, 3, 30)
    ] == [0.25, 0.5, 1, 1]


@pytest.mark.parametrize(("each", "norms"), [(False, [0.06, 0.08]), (True, [0.09, 0.1])])
def test_clipping(each, norms):
    parameters = with_gradients(0.09, 0.12)
    OptimConfig(clip=0.1, clip_each_tensor=each).clip_gradients(parameters)
    assert [float(p.grad.norm()) for p in parameters] == pytest.approx(norms, rel=1e-3)


def test_noise_anneals():
    (parameter,) = with_gradients(5.0)
    OptimConfig(noise=0.01).add_gradient_noise([parameter], step=99, seed=0)
    assert float(parameter.grad.var()) == pytest.approx(0.01 / 100**0.55, rel=0.03)
