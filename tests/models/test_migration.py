from pathlib import Path

import torch

from tests.models.building import make
from vqa.checkpoint import read_checkpoint
from vqa.migrations.networks import upgrade_network
from vqa.models import Guess
from vqa.models.ensemble import WordGrounding
from vqa.models.optimization import OptimConfig

GUESS = Path(__file__).parents[1] / "release2" / "stored" / "checkpoints" / "guess.ckpt"


def optimizer_of(model):
    return OptimConfig().optimizer(model.parameters(), model.parameter_groups(), fused=False)


def test_word_grounding_that_was_never_used_leaves_a_checkpoint_and_its_optimiser():
    (old, batches), (new, _) = (make("ensemble", "bilstm", "coattention", "none") for _ in range(2))
    resumed = optimizer_of(new)
    old.network.word_groundings.extend(WordGrounding(6, 6).double() for _ in range(3))  # as format 2 had it
    optimizer = optimizer_of(old)
    old.loss(batches()).sum().backward()
    optimizer.step()
    contents = {
        "vqa": old.config.header(),
        "state_dict": old.network.state_dict(),
        "optimizer_states": [optimizer.state_dict()],
    }
    upgrade_network(contents)
    new.load_state_dict(contents["state_dict"])
    resumed.load_state_dict(contents["optimizer_states"][0])
    for name, parameter in new.named_parameters():
        expected = optimizer.state[old.get_parameter(name)]["exp_avg"]
        assert torch.equal(resumed.state[parameter]["exp_avg"], expected)


def test_guess_quotes_no_question(data):
    assert "<start> what" in str(torch.load(GUESS)["state_dict"]["_extra_state"])
    migrated = read_checkpoint(GUESS)["state_dict"]["_extra_state"]
    for rules in (migrated, Guess.from_datamodule(data).rules):
        assert rules and all(set(phrase) <= set("0123456789abcdef") for phrase in rules)
