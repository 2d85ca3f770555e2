"""The data modules, and the commands as functions."""

import logging

import pytest
from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra

import vqa
from tests import support
from vqa import VQAError, datamodules
from vqa.building import settings_of
from vqa.cli.entry import CONFIG_DIR, plain_values


def composed(*overrides):
    with initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
        return compose("config", list(overrides))


@pytest.mark.slow
def test_each_data_set_has_a_data_module_with_the_same_keys():
    classes = {cls.name: cls for cls in datamodules.BaseDataModule.__subclasses__()}
    assert classes.keys() == {path.stem for path in CONFIG_DIR.glob("data/*.yaml")}
    for name in classes.keys() - {"custom"}:
        expected = plain_values(composed(f"data={name}"))["data"]
        assert expected.items() <= settings_of(classes[name].dataset_class, name=name, metric=None).items()


@pytest.mark.slow
def test_train_and_evaluate_work_twice_in_one_process(shapes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    handlers = logging.root.handlers[:]
    with initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):  # a caller's own Hydra
        first = vqa.train(*support.TINY, *shapes, output_dir="runs/first (1)")
        second = vqa.train(*support.TINY, *shapes, seed=1)
        assert GlobalHydra.instance().is_initialized()
    assert first.checkpoint == tmp_path / "runs" / "first (1)" / "checkpoints" / "best.ckpt"
    assert first.checkpoint.read_bytes() != second.checkpoint.read_bytes()
    for run in (first, second):
        assert vqa.evaluate(run.checkpoint, gallery=0)["accuracy"] == run.metrics["val"]["accuracy"]
    assert vqa.evaluate(str(first.checkpoint), split="test", gallery=0)["questions"] == 21
    assert logging.root.handlers == handlers
    with pytest.raises(VQAError, match="Unknown key 'answres'"):
        vqa.train("answres=3")
