import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from hydra import compose, initialize_config_dir

from tests import support
from tests.features.helpers import forbid_loading, shards_in, stored_keys
from vqa.cli.entry import CONFIG_DIR
from vqa.cli.extract import main
from vqa.cli.train import main as train
from vqa.cli.train import train_settings
from vqa.features.backbone import Backbone
from vqa.features.extraction import prepare_grids
from vqa.training.fitting import set_up

pytestmark = pytest.mark.slow


@pytest.fixture
def data(tmp_path):
    """38 pictures, and a cache of this test's own."""
    return [*support.shapes(tmp_path / "shapes"), f"cache_dir={tmp_path / 'cache'}"]


def extract(folder, *overrides):
    support.run(main, *support.merged(*support.TINY, *overrides), f"hydra.run.dir={folder / 'extract'}")


def test_after_it_jobs_on_a_copied_cache_load_and_parse_nothing(data, tmp_path, monkeypatch):
    extract(tmp_path, *data)
    node = shutil.move(tmp_path / "cache", tmp_path / "node")
    forbid_loading(monkeypatch)
    monkeypatch.setattr("vqa.batching.parsed.parse", None)
    run = support.train(tmp_path / "run", *data, f"cache_dir={node}")
    best = run / "checkpoints" / "best.ckpt"
    scored = support.evaluate(tmp_path / "test", f"checkpoint={best}", "split=test", f"cache_dir={node}")
    assert support.metrics(scored)["test"]["questions"] == 21


def test_splits_limits_it_and_verify_and_repair_mend_it(data, tmp_path, capsys):
    extract(tmp_path, *data, "splits=[val]")
    keys = stored_keys(tmp_path / "cache")
    assert len(keys) == 7
    (shard,) = shards_in(tmp_path / "cache")
    whole = shard.read_bytes()
    shard.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))

    with pytest.raises(SystemExit, match="1"):
        extract(tmp_path, *data, "splits=val", "verify=true")
    assert str(shard) in capsys.readouterr().err
    extract(tmp_path, *data, "splits=val", "repair=true")
    assert stored_keys(tmp_path / "cache") == keys
    extract(tmp_path, *data, "splits=val", "verify=true")


def test_a_split_whose_images_are_absent_is_left_out_with_a_note(shared, tmp_path, capsys):
    small = shared / "data" / "small"
    shutil.copytree(small / "vqa2", tmp_path / "data" / "vqa2")
    shutil.copytree(small / "coco", tmp_path / "data" / "coco", ignore=shutil.ignore_patterns("test2015"))
    extract(tmp_path, "data=vqa2", f"data_dir={tmp_path / 'data'}", f"cache_dir={tmp_path / 'cache'}")
    assert "Leaving out the test split" in capsys.readouterr().out
    assert stored_keys(tmp_path / "cache")


def test_missing_data_is_refused_with_the_way_to_get_it(tmp_path, capsys):
    with pytest.raises(SystemExit, match="1"):
        extract(tmp_path, "data=daquar", f"data_dir={tmp_path}")
    assert "download=true" in capsys.readouterr().err


def imported(file):
    return ["backbone=imported", f"backbone.file={file}"]


def train_on_imported(folder, *overrides):
    support.run(
        train,
        *support.TINY_MODEL,
        *support.QUIET,
        "trainer.precision=32",
        *overrides,
        f"hydra.run.dir={folder}",
    )
    return folder


def test_imported_copies_of_extracted_grids_give_the_same_scores_without_images(data, tmp_path):
    original = support.train(tmp_path / "original", *data)
    pictures = tmp_path / "shapes" / "pictures"
    images = {path.name: path for path in pictures.iterdir()}
    grids = prepare_grids(Backbone("resnet18", 32, "random", layer=2), images, tmp_path / "cache")
    with h5py.File(tmp_path / "mine.h5", "w") as file:
        file["ids"] = [Path(name).stem for name in images]
        file["features"] = (
            grids.read(range(len(grids))).values.unflatten(1, grids.shape).permute(0, 3, 1, 2).float()
        )
    shutil.rmtree(pictures)

    copy = train_on_imported(
        tmp_path / "copy", *data, *imported(tmp_path / "mine.h5"), "trainer.max_epochs=1"
    )
    assert support.metrics(copy) == support.metrics(original)
    assert support.predictions(copy) == support.predictions(original)
    scored = support.evaluate(tmp_path / "again", f"checkpoint={copy}/checkpoints/best.ckpt", data[-1])
    assert support.metrics(scored) == support.metrics(original)


@pytest.mark.parametrize(
    ("attention", "resident"), [("stacked", False), ("coattention", True), ("dot", False)]
)
def test_padding_regions_get_no_attention_and_change_no_answer(data, tmp_path, attention, resident):
    random = np.random.default_rng(0)
    names = sorted(path.stem for path in (tmp_path / "shapes" / "pictures").iterdir())
    np.savez(
        tmp_path / "ragged.npz", **{name: random.normal(size=(1 + i % 5, 6)) for i, name in enumerate(names)}
    )
    overrides = [*data, *imported(tmp_path / "ragged.npz"), *support.TINY_MODEL, *support.QUIET]
    overrides += [f"attention={attention}", f"grids_on_device={resident}", "trainer.max_steps=1"]
    with initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
        run = set_up(train_settings(compose("config", overrides)), tmp_path / "run")
    run.trainer.fit(run.model, datamodule=run.data)

    def predict(rows):
        return run.model.eval().predict(run.data.batch("val", np.array(rows), run.model.device))

    together = predict(range(21))
    padding = ~together.output.regions.mask[together.output.regions.index]
    assert padding.any()
    assert together.output.attended.regions.transpose(1, 2)[padding].eq(0).all()
    alone = [predict([row]).answers for row in range(21)]
    torch.testing.assert_close(torch.cat(alone), together.answers)
