"""The defaults for small and for large data sets, and runs from before there was a choice."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from tests import support
from tests.training.test_python import composed
from vqa.cli.continuing import with_earlier_settings
from vqa.recipes import auto_epochs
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


@pytest.mark.parametrize(
    ("arguments", "added"),
    [
        ("-m data=custom seed=0,1", ["profile=paper"]),
        ("-m data=custom seed=0,1 profile=small_data", []),
        ("-m data=daquar seed=0,1", []),
        ("data=custom", []),
        ("data=custom resume=true hydra.run.dir=old", ["profile=paper"]),
        ("data=custom resume=true hydra.run.dir=new", []),
        ("data=custom init_from=old/checkpoints/best.ckpt", ["profile=paper"]),
        ("data=custom init_from=old/checkpoints/best.ckpt profile=small_data", []),
    ],
)
def test_only_what_continues_a_first_release_run_gets_its_defaults(arguments, added, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("old", "multirun/data-custom/job"):
        Path(folder).mkdir(parents=True)
        shutil.copy(FIRST_RELEASE / "stopped" / "memvqa" / "run.json", folder)
    Path("old/checkpoints").mkdir()
    Path("old/checkpoints/best.ckpt").touch()
    assert with_earlier_settings(arguments.split()) == added + arguments.split()


def test_a_users_recipe_for_a_data_set_wins_over_the_profiles(tmp_path):
    (tmp_path / "recipe").mkdir()
    (tmp_path / "recipe" / "san_custom.yaml").write_text("# @package _global_\nsizes: {hidden: 1000}")
    config = composed("data=custom", f"hydra.searchpath=[file://{tmp_path}]")
    assert (config.sizes.hidden, config.sizes.attention) == (1000, 64)


@pytest.mark.parametrize(("profile", "epochs"), [("small_data", "auto"), ("paper", 20)])
def test_memvqas_schedule_follows_the_profile(profile, epochs):
    assert composed("model=memvqa", "data=slake", f"profile={profile}").trainer.max_epochs == epochs


@pytest.mark.parametrize(("data", "train_on"), [("daquar_reduced", "train+val"), ("custom", None)])
def test_sans_preset_gives_up_validation_on_daquar_alone(data, train_on):
    assert composed("experiment=san_table1", f"data={data}").data.get("train_on") == train_on


@pytest.mark.slow
def test_a_report_names_the_profile_in_place_of_its_settings(shapes, tmp_path):
    for profile in ("paper", "small_data"):
        support.train(tmp_path / f"blind_{profile}", *shapes, "model=blind", f"profile={profile}")
        support.train(tmp_path / f"san_{profile}", *shapes, f"profile={profile}")
    rows = group_runs(find_runs([tmp_path]))
    assert [row.settings["model"] for row in rows] == ["blind", "san", "san"]
    assert varying_columns(rows[1:]) == ["profile"]


@pytest.mark.slow
def test_a_run_without_weights_is_resumed_by_making_it_anew(shapes, tmp_path):
    first = support.train(tmp_path / "first", *shapes, "model=guess")
    again = support.train(tmp_path / "again", *shapes, "model=guess", f"resume={first}")
    assert support.predictions(again) == support.predictions(first)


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
    for key in ("network.head.1.weight", "network.memory.keys"):
        assert torch.equal(ours["state_dict"][key], theirs["state_dict"][key])
