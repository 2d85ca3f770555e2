"""What must hold of every model, whatever its parts."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests.models.building import EXAMPLES, make
from vqa.batching.inputs import WordCaptionInput
from vqa.data.example import Example
from vqa.models.lrua import LRUAMemory
from vqa.models.optimization import Regularization
from vqa.nn.parts import Memory
from vqa.recipes import default_settings

MODELS = [
    "san cnn stacked none",
    "san lstm stacked lrua",
    "san bilstm coattention exemplar",
    "blind lstm none none",
    "memvqa bilstm coattention lrua",
    "memvqa bilstm coattention literal",
    "memvqa cnn stacked none",
    "memvqa pretrained coattention none",
    "recall pretrained dot exemplar",
    "recall lstm coattention lrua",
    "memvqa bilstm coattention balanced",
    "ensemble pretrained dot balanced",
    "ensemble bilstm coattention none",
]


def after_a_step(name, **options):
    model, batches = make(*name.split(), **options)
    batch = batches()
    output = model.train()(batch)
    model.network.memory.write(output.query.detach(), batch.labels, batch.image_ids + 1)
    with model.evaluating():
        model.before_scoring([batch])
    return model, batches


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_padding_batch_mates_and_order_never_change_an_answer(name, ragged):
    model, batches = after_a_step(name, ragged=ragged)
    before = deepcopy(model.eval().state_dict())
    alone = torch.cat([model.predict(batches([row])).answers for row in range(6)])
    random = np.random.default_rng(0)
    for _ in range(5):
        rows = random.choice(6, random.integers(2, 9))
        torch.testing.assert_close(model.predict(batches(rows)).answers, alone[rows], rtol=0, atol=1e-7)
    for key, value in model.state_dict().items():
        assert torch.equal(value, before[key]) if torch.is_tensor(value) else value == before[key]


@pytest.mark.parametrize("name", [name for name in MODELS if "blind" not in name])
def test_padding_regions_get_no_attention_and_change_nothing(name):
    model, batches = after_a_step(name, ragged=True)
    batch = batches()
    found = model.eval().predict(batch)
    grids = batch.inputs["grids"]
    assert (found.output.attended.regions * ~grids.mask[grids.index, None]).abs().max() == 0
    grids.values[~grids.mask] = 99
    torch.testing.assert_close(model.predict(batch).answers, found.answers)


@pytest.mark.parametrize("name", MODELS)
def test_every_parameter_gets_a_gradient(name):
    model, batches = after_a_step(name)
    batch = batches()
    model.output_loss(batch, model(batch)).sum().backward()
    trained = {key: p for key, p in model.named_parameters() if p.requires_grad}
    assert len(trained) == len(list(model.parameters())) - 3 * ("pretrained coattention" in name)
    idle = [key for key, p in trained.items() if p.grad is None or p.grad.abs().max() < 1e-13]
    assert idle == []


@pytest.mark.parametrize(
    "name", ["san cnn stacked none", "recall pretrained dot none", "ensemble lstm dot none"]
)
@torch.no_grad()
def test_a_candidates_position_never_decides(name):
    random = np.random.default_rng(0)
    candidates = ("Cup.", "red", "never seen", "nor this", "2")
    examples = [
        replace(EXAMPLES[0], choices=tuple(random.permutation(candidates).tolist())) for _ in range(6)
    ]
    model, batches = make(*name.split(), examples=[*EXAMPLES, *examples])
    batch = batches(range(6, 12))
    rankings = {tuple(text for text, _ in answer.choices) for answer in model.eval().answer(batch, top=9)}
    (best,) = {answer.choices[0][0] for answer in model.answer(batch)}
    assert {ranking[0] for ranking in rankings} == {best}
    assert len(rankings) == 1
    assert sorted(rankings.pop()) == sorted(candidates)


def test_soft_targets_are_the_shares_of_the_answers_in_the_classifier():
    humans = ("cup",) * 5 + ("red",) * 3 + ("nobody agreed on this",) * 2
    model, batches = make(
        "san", "cnn", "stacked", "none", examples=[*EXAMPLES, Example(6, "a", "what", "cup", humans)]
    )
    batch = batches([6])
    output = model(batch)
    cup, red = output.logits.log_softmax(-1)[0, model.vocabulary.answer_ids(["cup", "red"])]
    torch.testing.assert_close(model.output_loss(batch, output)[0], -(5 * cup + 3 * red) / 8)


def test_label_smoothing_is_torchs():
    model, batches = make("san", "cnn", "stacked", "none")
    model.training_config = replace(model.training_config, regularization=Regularization(label_smoothing=0.2))
    batch = batches()
    output = model(batch)
    expected = F.cross_entropy(output.logits, batch.labels, label_smoothing=0.2, reduction="none")
    torch.testing.assert_close(model.output_loss(batch, output), expected)


@pytest.mark.parametrize("ragged", [False, True])
def test_dropped_regions_are_real_keep_their_place_and_return_for_answering(ragged):
    model, batches = make("recall", "pretrained", "dot", "none", ragged=ragged)
    batch = batches()
    whole = model.eval()(batch).regions
    model.network.region_dropout = model.network.channel_dropout = 0.5
    assert torch.equal(model(batch).regions.values, whole.values)

    some = model.train()(batch).regions
    zeroed = (some.values == 0).all(1, keepdim=True)  # a channel goes from all of a picture's regions
    assert 0 < zeroed.sum() < zeroed.numel()
    distances, places = torch.cdist(some.values, 2 * whole.values * ~zeroed).min(-1)
    assert distances.max() < 1e-6
    assert [len(set(row)) for row in places.tolist()] == [3, 3, 3]
    if ragged:
        assert torch.equal(some.mask, whole.mask.gather(1, places))
        assert some.mask.sum(1).tolist() == [3, 2, 3]
    else:
        torch.testing.assert_close(some.boxes[..., :2], torch.stack([places % 3 / 3, places // 3 / 2], -1))


def test_an_ensembles_members_differ_and_none_learns_from_anothers_mistakes():
    def first_members_gradient():
        model.zero_grad()
        model.loss(batch).sum().backward()
        return model.network.head[1].weight.grad.clone()

    model, batches = make("ensemble", "lstm", "dot", "none")
    batch = batches()
    first, second = (dict(member.named_parameters()) for member in model.network.members[:2])
    assert not any(torch.equal(first[name], second[name]) for name in second if name.endswith("weight"))
    assert len(model.parameter_groups()["embedding"]) == len(model.rows_by_text()) - 1 == 3

    gradient = first_members_gradient()
    logits = model(batch).logits
    torch.nn.init.normal_(model.network.others[0].head[1].weight)
    torch.testing.assert_close(first_members_gradient(), gradient)
    assert not torch.allclose(model(batch).logits, logits)


def recall_of_last_step(memory):
    """Each step shows new keys with random labels, then asks for the labels of the last step's keys."""
    head = torch.nn.Linear(20 + memory.width, 4)
    optimiser, right = torch.optim.Adam([*head.parameters(), *memory.parameters()], lr=0.05), []
    for step in range(150):
        keys, labels = torch.randn(8, 16), torch.randint(4, (8,))
        pictures = torch.arange(8) + 16 * step
        memory.write(torch.cat([keys, torch.eye(4)[labels]], 1), labels, pictures)
        queries = torch.cat([keys, torch.zeros(8, 4)], 1)
        logits = head(torch.cat([queries, memory.read(queries, pictures + 8)], 1))
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(logits, labels).backward()
        optimiser.step()
        right.append((logits.argmax(1) == labels).float().mean())
    return torch.stack(right[-50:]).mean()


def test_lrua_solves_a_task_that_no_memory_cannot():
    torch.manual_seed(0)
    assert recall_of_last_step(LRUAMemory(20, slots=64, decay=0.95, sharpness=20)) > 0.95
    assert recall_of_last_step(Memory(20)) < 0.35


def test_lrua_slots_never_outgrow_what_is_written():
    torch.manual_seed(0)
    memory = LRUAMemory(8, slots=16, decay=0.95, sharpness=20)
    for step in range(300):
        memory.write(torch.ones(8, 8) - torch.rand(8, 8) / 10, torch.zeros(8), torch.full((8,), step))
    assert memory.slots.abs().max() <= 1 + 1e-5


def test_coattention_starts_with_far_more_contrast_than_from_torchs_weights():
    def contrast(**keys):
        model, batches = make("memvqa", "bilstm", "coattention", "none", attention_keys=keys)
        return model.eval()(batches([0, 1, 2, 3])).attended.regions.log().std(-1).mean()

    assert contrast() > 20 * contrast(init_gain=1)


def test_on_small_data_the_controller_starts_far_from_saturation():
    def saturated(profile):
        gain = default_settings("custom", "memvqa", profile)["model"]["controller_gain"]
        model, _ = make("memvqa", "bilstm", "coattention", "none", model_keys={"controller_gain": gain})
        weight = model.network.controller.cell.weight_ih
        x = torch.randn(500, weight.shape[1]).to(weight).tanh()  # as the attention's output is
        return (F.linear(x, weight).tanh().abs() > 0.95).float().mean()

    assert saturated("small_data") < 0.02 < 0.2 < saturated("paper")


@pytest.mark.parametrize(("is_used", "said"), [(True, "word captions"), (False, "")])
def test_word_captions_are_called_cached_only_if_they_are_made(is_used, said):
    assert WordCaptionInput(captions=is_used).cached() == said
