"""No score passes an image that the model was trained on for a held-out one."""

import random
import shutil
from pathlib import Path

import pytest
from PIL import Image
from pytorch_lightning import Trainer

from tests import support
from vqa import Answerer
from vqa.checkpoint import read_checkpoint, write_checkpoint
from vqa.datamodules import CustomDataModule
from vqa.models import SAN, Guess
from vqa.nn.layers import NoAttention

IMAGES = 40


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """pictures/N.png and pictures/copy-of-N.png are the same file."""
    monkeypatch.chdir(tmp_path)
    Path("pictures").mkdir()
    for number in range(IMAGES):
        Image.new("RGB", (8, 8), (6 * number, 0, 0)).save(f"pictures/{number}.png")
        shutil.copy(f"pictures/{number}.png", f"pictures/copy-of-{number}.png")


def write(name, images, splits=None):
    rows = [f"{image},Is it red?,{'yes' if number(image) % 3 else 'no'}" for image in images]
    header = "image,question,answer"
    if splits:
        header, rows = f"{header},split", [f"{row},{split}" for row, split in zip(rows, splits, strict=True)]
    Path(name).write_text("\n".join([header, *rows]))
    return ["data=custom", f"data.questions={name}", "data.images=pictures"]


def number(image):
    return int(Path(image).stem.removeprefix("copy-of-"))


def numbers(scored):
    return {number(row["image"]) for row in support.predictions(scored)}


def drawn(data, split):
    return {number(example.image) for example in data.dataset.read(split)}


def trainer(**keys):
    return Trainer(accelerator="cpu", enable_progress_bar=False, logger=False, **keys)


def scored_on(model, data, split="test"):
    data.output_dir = Path(split)
    data.output_dir.mkdir(exist_ok=True)
    (trainer().test if split == "test" else trainer().validate)(model, data, verbose=False)
    return numbers(data.output_dir)


@pytest.mark.parametrize("seed", range(8))
def test_however_a_table_changes_no_held_out_score_has_a_trained_image(seed, folder):
    chance = random.Random(seed)

    def random_table(name):
        spellings = ["{}.png", "copy-of-{}.png", "../pictures/{}.png"]
        images = chance.choices(range(IMAGES), k=chance.randrange(50, 90))
        write(name, [chance.choice(spellings).format(image) for image in images])
        shares = {key: chance.choice([0.2, 0.3, 0.4]) for key in ("val_fraction", "test_fraction")}
        return CustomDataModule(questions=name, images="pictures", **shares)

    first = random_table("first.csv")
    model = Guess.from_datamodule(first)
    for data in (first, random_table("second.csv"), random_table("third.csv")):
        for split in ("val", "test"):
            if new := drawn(data, split) - drawn(first, "train"):
                assert scored_on(model, data, split) == new


def test_another_fold_is_neither_scored_nor_calibrated_on_trained_images(folder, capsys):
    data = write("table.csv", [f"{n}.png" for n in range(IMAGES)])
    run = support.train("run", *data, "model=guess", "data.fold=0", "data.folds=2")
    with pytest.raises(SystemExit):
        support.evaluate("other", f"checkpoint={run}/checkpoints/best.ckpt", "data.fold=1", "calibrate=true")
    assert "trained on every picture" in capsys.readouterr().err


def test_a_users_own_fold_of_questions_is_not_calibrated_on_once_trained(folder, capsys):
    def fold(held_out):
        rows = [
            (f"{n}.png", f"Is it {word}?", "yes", "val" if word == held_out else "train")
            for n in range(6)
            for word in ("red", "dark")
        ]
        return [*support.table(Path(f"{held_out}.csv"), rows), "data.images=pictures"]

    run = support.train("run", *fold("red"), "model=guess")
    assert all(row["calibrated"] for row in support.predictions(run))
    with pytest.raises(SystemExit):
        support.evaluate("other", f"checkpoint={support.best(run)}", *fold("dark"), "calibrate=true")
    assert "trained on every picture" in capsys.readouterr().err


@pytest.mark.parametrize("folders", [("pictures", "empty"), ("empty", "pictures")])
def test_a_trained_image_is_known_when_its_file_has_come_or_gone(folders, folder):
    Path("empty").mkdir()
    write("table.csv", [f"{n}.png" for n in range(IMAGES)])
    first, second = (CustomDataModule(questions="table.csv", images=f, test_fraction=0.4) for f in folders)
    model = Guess.from_datamodule(first)
    assert scored_on(model, second) == drawn(second, "test") - drawn(first, "train") != drawn(second, "test")


def test_a_data_module_notices_that_its_model_was_trained_further(folder):
    write("table.csv", [f"{n}.png" for n in range(IMAGES)])
    first, second = (
        CustomDataModule(questions="table.csv", images="pictures", test_fraction=share)
        for share in (0.6, 0.3)
    )
    model = SAN.from_datamodule(first, attention=NoAttention)
    assert scored_on(model, first) == drawn(first, "test")
    trainer(max_steps=1).fit(model, second)
    assert scored_on(model, first) == drawn(first, "test") - drawn(second, "train") != drawn(first, "test")


@pytest.mark.parametrize("is_released", [False, True])
def test_init_from_passes_its_images_on(is_released, folder):
    data = [*write("table.csv", [f"{n}.png" for n in range(IMAGES)]), "model=blind"]
    first = support.train("first", *data, "data.val_fraction=0.3") / "checkpoints" / "best.ckpt"
    trained = drawn(CustomDataModule(questions="table.csv", images="pictures", val_fraction=0.3), "train")
    if is_released:
        contents = read_checkpoint(first)
        contents["vqa"]["trained_images"] = None
        write_checkpoint(contents, first)

    wider = ["data.val_fraction=0.6", "data.test_fraction=0.1"]
    second = support.train("second", *data, *wider, f"init_from={first}")
    assert numbers(second) and not numbers(second) & trained
    assert support.metrics(second)["val"]["left_out_trained"] > 0
    Answerer.load(second / "checkpoints" / "best.ckpt").save_pretrained("saved")
    scored = support.evaluate(
        "scored", "checkpoint=saved", *data[1:3], "split=test", "data.test_fraction=0.3"
    )
    assert numbers(scored) and not numbers(scored) & trained


def test_a_users_own_split_keeps_its_shared_images_and_is_also_scored_without_them(folder):
    images = [*(f"{n}.png" for n in range(12)), "copy-of-0.png", "1.png", "20.png", "21.png", "22.png"]
    data = write("table.csv", images, ["train"] * 12 + ["val"] * 5)
    run = support.train("run", *data, "model=guess", "data.test_fraction=0")
    scores = support.metrics(run)["val"]
    assert [row["trained_image"] for row in support.predictions(run)] == [True, True, False, False, False]
    assert (scores["accuracy"], scores["new_images"]["count"]) == (pytest.approx(60), 3)
    assert scores["new_images"]["accuracy"] == pytest.approx(200 / 3)


def test_a_taught_image_is_held_out_no_longer_until_it_is_forgotten(folder, text_model):
    data = write("table.csv", [f"{n}.png" for n in range(IMAGES)])
    run = support.train("run", *data, "memory=exemplar", "data.val_fraction=0.4", *text_model)
    taught, *others = sorted(numbers(run))
    answerer = Answerer.load(support.best(run))
    answerer.teach(Image.open(f"pictures/{taught}.png"), "Is it red?", "yes")
    answerer.save("taught.ckpt")
    assert numbers(support.evaluate("taught", "checkpoint=taught.ckpt")) == set(others)
    answerer.forget(answer="yes")
    answerer.save("forgotten.ckpt")
    assert numbers(support.evaluate("forgotten", "checkpoint=forgotten.ckpt")) == {taught, *others}
