"""The defaults for small and for large data sets, and the papers' own values."""

import json
from pathlib import Path

import pytest
import torch
from omegaconf import OmegaConf

from tests import support
from tests.training.comparing import assert_same_model
from tests.training.test_python import composed
from vqa.cli.resuming import choose_config
from vqa.cli.train import main
from vqa.recipes import auto_epochs, choices, read_file
from vqa.reporting.sweep.rows import find_runs, group_runs, varying_columns

FIRST_RELEASE = Path(__file__).parents[1] / "release1" / "stored"


@pytest.mark.parametrize(
    ("overrides", "backbone", "hidden"),
    [
        ("model=memvqa data=vqa answers=3000", "vgg16", 512),
        ("model=memvqa data=daquar", "siglip_base", 192),
        ("model=memvqa data=daquar profile=paper", "vgg16", 512),
        ("model=san data=custom backbone=vgg16", "vgg16", 256),
        ("experiment=san_table1 data=cocoqa", "vgg16", 500),
    ],
)
def test_the_data_chooses_the_profile_and_the_command_line_wins(overrides, backbone, hidden):
    config = composed(*overrides.split())
    assert (config.backbone.name, config.sizes.hidden) == (backbone, hidden)


def test_init_from_takes_the_profile_of_its_run_unless_one_is_typed():
    arguments = [f"init_from={support.best(FIRST_RELEASE / 'stopped' / 'memvqa')}"]
    assert choose_config(arguments) == ("config", ["profile=paper", *arguments])
    assert choose_config([*arguments, "profile=small_data"]) == ("config", [*arguments, "profile=small_data"])


def test_every_recipe_is_whole():
    def keys(name):
        recipe = read_file(f"recipe/{name}")
        return {*recipe, *(key for group in ("sizes", "regularization", "optim") for key in recipe[group])}

    assert all(keys(name) >= keys("default") for name in choices("recipe"))


VGG = {"backbone.name": "vgg16", "backbone.size": 448, "backbone.layer": None, "backbone.tune": 0}
UNREGULARIZED = {
    f"regularization.{key}": 0 for key in ("region_dropout", "channel_dropout", "label_smoothing")
}
# Yang et al., Sections 4.1 and 4.3.
SAN = VGG | UNREGULARIZED | {"batch_size": 100, "answers": 1000, "attention.layers": 2}
SAN_SGD = SAN | {"optim.name": "sgd", "optim.momentum": 0.9}
SAN_SIZES = {"encoder.embedding": 500, "encoder.filters": [128, 256, 256], "sizes.hidden": 500}
SAN_VQA_SIZES = {"encoder.embedding": 1000, "encoder.filters": [256, 512, 512], "sizes.hidden": 1000}
# Ma et al., Section 4.1.
MEMVQA = UNREGULARIZED | {
    **dict.fromkeys(("encoder.embedding", "attention.hidden", "model.hidden"), 512),
    "optim.name": "adam",
    "optim.lr": 3e-4,
    "optim.question_lr": 3e-3,
    "optim.schedule": "exponential",
    "optim.decay": 0.9,
    "optim.warmup": 0,
    "optim.weight_decay": 0,
    "optim.clip": 0.1,
}
RESNET = {"backbone.name": "resnet101", "backbone.size": 448, "encoder.hidden": "grid"}
PAPERS = {
    "model=san data=cocoqa": SAN | SAN_SIZES,
    "model=san data=vqa": SAN | SAN_VQA_SIZES,
    "experiment=san_table1 profile=paper": SAN_SGD | SAN_SIZES | {"data.name": "daquar"},
    "experiment=san_table2 profile=paper": SAN_SGD | SAN_SIZES | {"data.name": "daquar_reduced"},
    "experiment=san_table3": SAN_SGD | SAN_SIZES | {"data.name": "cocoqa"},
    "experiment=san_table4": SAN_SGD | SAN_SIZES | {"data.name": "cocoqa"},
    "experiment=san_table5": SAN_SGD | SAN_VQA_SIZES | {"data.name": "vqa"},
    "experiment=san_table6": SAN_SGD | SAN_VQA_SIZES | {"data.halves": True},
    "model=memvqa data=vqa": MEMVQA | VGG | {"answers": 3000, "encoder.hidden": 512},
    "model=memvqa data=custom profile=paper": MEMVQA | VGG,
    "model=memvqa data=daquar profile=paper": MEMVQA | VGG,
    "model=memvqa data=vqa memory=literal": {"memory.decay": 1e-4, "memory.least_used": 4},
    "experiment=memvqa_table1": MEMVQA | RESNET | {"data.name": "vqa"},
    "experiment=memvqa_table2": MEMVQA | RESNET | {"data.name": "vqa"},
    "experiment=memvqa_table3": MEMVQA | RESNET | {"data.name": "visual7w", "answers": 5000},
    "experiment=memvqa_table4": MEMVQA | RESNET | {"data.task": "multiple_choice"},
}


@pytest.mark.parametrize("command", PAPERS)
def test_a_preset_has_its_papers_values(command):
    config = composed(*command.split())
    assert {key: OmegaConf.select(config, key) for key in PAPERS[command]} == PAPERS[command]


def test_a_users_recipe_for_a_data_set_wins_over_the_profiles(tmp_path):
    (tmp_path / "recipe").mkdir()
    (tmp_path / "recipe" / "san_custom.yaml").write_text("# @package _global_\nsizes: {hidden: 1000}")
    config = composed("data=custom", f"hydra.searchpath=[file://{tmp_path}]")
    assert (config.sizes.hidden, config.sizes.attention) == (1000, 64)


@pytest.mark.parametrize(("data", "train_on"), [("daquar_reduced", "train+val"), ("custom", None)])
def test_sans_preset_gives_up_validation_on_daquar_alone(data, train_on):
    assert composed("experiment=san_table1", f"data={data}").data.get("train_on") == train_on


@pytest.mark.slow
def test_a_report_names_the_profile_in_place_of_its_settings(trained):
    runs = [
        trained(*model, *profile) for model in ([], ["model=blind"]) for profile in ([], ["profile=paper"])
    ]
    rows = group_runs(find_runs(runs))
    assert [row.settings["model"] for row in rows] == ["blind", "san", "san"]
    assert varying_columns(rows[1:]) == ["profile"]


@pytest.mark.slow
def test_a_run_without_weights_is_resumed_by_making_it_anew(trained, tmp_path):
    run = support.copied(trained("model=guess"), tmp_path / "run")
    support.run(main, f"resume={run}")
    assert support.predictions(run) == support.predictions(trained("model=guess"))


def test_fewer_questions_get_more_epochs_and_fewer_steps():
    assert [auto_epochs(count) for count in (10, 1_500, 10_000, 600_000)] == [50, 26, 10, 6]


@pytest.mark.slow
def test_the_small_data_recipe_resumes_exactly_for_its_automatic_epochs(shapes, tmp_path, monkeypatch):
    monkeypatch.setattr("vqa.recipes.MOST_EPOCHS", 3)
    options = [
        *shapes,
        "profile=small_data",
        "trainer.max_epochs=auto",
        "optim.schedule=constant",
        "optim.warmup=0",
    ]
    whole = support.train(
        tmp_path / "whole", *options, "memory=balanced", f"text_model={FIRST_RELEASE / 'text'}"
    )
    stored = json.loads((whole / "run.json").read_bytes())["overrides"]
    support.train(tmp_path / "parts", *stored, "trainer.max_epochs=1")
    parts = support.train(tmp_path / "parts", *stored, "resume=true")
    ours, theirs = (torch.load(run / "checkpoints" / "last.ckpt") for run in (parts, whole))
    assert ours["global_step"] == theirs["global_step"] == 3
    assert_same_model(parts, whole, "last", tolerance=0)
