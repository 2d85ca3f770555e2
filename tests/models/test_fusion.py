"""`experiment=best` on a tiny BLIP with random weights."""

import random
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from tests import support, tiny_networks
from tests.models.building import make
from tests.training.test_resume import crash_at
from tests.trust.test_privacy import marked_table, markers_in
from vqa import Answerer, VQAError
from vqa.cli import train as train_command
from vqa.datamodules import CustomDataModule
from vqa.features.fusion import STATES, Blip, FusionFiles, FusionModel
from vqa.models import Recall
from vqa.models.fusion import FusionHeads

COLOUR = "What colour is the box?"


def path_in(override):
    return Path(override.partition("=")[2])


@pytest.fixture(scope="module")
def run(trained):
    return trained("experiment=best")


@pytest.fixture
def train(shapes, text_model, fusion_model, tmp_path):
    def train(name, *overrides):
        settings = [*shapes, *text_model, *fusion_model, f"cache_dir={tmp_path / 'cache'}"]
        return support.train(tmp_path / name, *settings, "experiment=best", *overrides)

    return train


@pytest.fixture
def data_module(shapes, text_model, fusion_model, tmp_path):
    return partial(
        CustomDataModule,
        questions=path_in(shapes[1]),
        images=path_in(shapes[2]),
        backbone={"name": "resnet18", "weights": "random", "size": 32},
        text_model=path_in(text_model[0]),
        fusion_model=path_in(fusion_model[0]),
        cache_dir=tmp_path / "cache",
    )


@pytest.fixture
def passes(monkeypatch):
    """The number of images that BLIP has seen, and of questions that it has read."""
    counts = {"images": 0, "questions": 0}

    def see(self, pixels, original=Blip.see):
        counts["images"] += len(pixels)
        return original(self, pixels)

    def forward(self, patches, ids, mask, original=Blip.forward):
        counts["questions"] += len(ids)
        return original(self, patches, ids, mask)

    monkeypatch.setattr(Blip, "see", see)
    monkeypatch.setattr(Blip, "forward", forward)
    return counts


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 5e-3), ("bfloat16", 0.3)])
def test_the_states_and_the_prior_are_those_of_transformers_on_each_pair_alone(
    precision, tolerance, fusion_model, tmp_path
):
    from transformers import AutoProcessor, BlipForQuestionAnswering

    folder = path_in(fusion_model[0])
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8))
    prompts = ["why?", "what colour is the box?", "is it red?"]
    model = FusionModel(FusionFiles.named(str(folder), tmp_path), torch.device("cpu"))
    states = model.states(model.patches(model.pixels(image), precision), prompts, precision).astype(float)
    pieces = model.vectors(["Red", "2", "\u200b"]).astype(float)
    firsts = [tiny_networks.LETTERS[piece] for piece in ("r", "2", "[UNK]")]

    blip, processor = BlipForQuestionAnswering.from_pretrained(folder), AutoProcessor.from_pretrained(folder)
    for prompt, found in zip(prompts, states, strict=True):
        inputs = processor(image, prompt, return_tensors="pt")
        with torch.no_grad():
            written = blip.generate(
                **inputs, max_new_tokens=1, output_logits=True, return_dict_in_generate=True
            )
            patches = blip.vision_model(inputs.pixel_values)[0]
            fused = blip.text_encoder(inputs.input_ids, encoder_hidden_states=patches)[0][0]
        logits = pieces[:, :-1] @ found[0] + pieces[:, -1]
        np.testing.assert_allclose(logits, written.logits[0][0, firsts], atol=tolerance)
        np.testing.assert_allclose(
            found[1:], np.stack([fused[0], fused.mean(0), patches[0, 0]]), atol=tolerance
        )
    assert np.abs(states[1, :3] - states[2, :3]).max(1).min() > 0.01  # or any order would pass


def test_a_pair_is_computed_once_and_an_image_once_for_all_its_questions(train, passes, shapes, tmp_path):
    first = train("first")
    assert passes == {"images": 31, "questions": 93}

    table = pd.read_csv(path_in(shapes[1]))
    table["split"] = table["split"].replace({"train": "val", "val": "train"})
    table["question"] = table["question"].str.upper().str.rstrip("?")
    table.loc[len(table)] = ["train0.png", "Is there a box?", "yes", "val"]
    table.to_csv(tmp_path / "other.csv", index=False)
    train("other", f"data.questions={tmp_path / 'other.csv'}")
    assert passes == {"images": 32, "questions": 94}

    shutil.rmtree(tmp_path / "cache" / "text")
    for file in sorted((tmp_path / "cache" / "features" / "fusion").glob("*/*.npy"))[:2]:
        file.write_bytes(file.read_bytes()[:200])
    assert support.predictions(train("again")) == support.predictions(first)
    assert passes == {"images": 34, "questions": 100}


def test_a_second_job_takes_the_images_that_the_first_has_not_reached(data_module, passes, monkeypatch):
    second = data_module()

    def patches(self, pixels, precision, original=FusionModel.patches):
        if passes["images"] == 10:
            monkeypatch.setattr(FusionModel, "patches", original)
            Recall.from_datamodule(second)
        return original(self, pixels, precision)

    monkeypatch.setattr(FusionModel, "patches", patches)
    first = data_module()
    Recall.from_datamodule(first)
    assert passes["images"] == 31 + 1  # both ran the image that the first had in hand
    states = [data.inputs["fusion_states"].collate("train", np.arange(72)) for data in (first, second)]
    assert torch.equal(*states) and states[0].flatten(1).any(1).all()


def test_jobs_with_one_seed_take_the_images_in_different_orders(data_module, monkeypatch, tmp_path):
    taken = []

    def patches(self, pixels, precision, original=FusionModel.patches):
        taken.append(pixels.tobytes())
        return original(self, pixels, precision)

    monkeypatch.setattr(FusionModel, "patches", patches)
    for _ in range(2):
        random.seed(0)
        Recall.from_datamodule(data_module())
        shutil.rmtree(tmp_path / "cache")
    assert sorted(taken[:31]) == sorted(taken[31:]) and taken[:31] != taken[31:]


def test_it_is_asked_as_it_was_scored(run, shapes, passes):
    answerer, pictures = Answerer.load(support.best(run)), path_in(shapes[2])
    rows = support.predictions(run)
    passes.update(images=0)
    for row in rows[:6]:
        result = answerer.ask(pictures / row["image"], row["question"])
        assert (result.answer, result.confidence) == (
            row["answer"],
            pytest.approx(row["confidence"], abs=5e-3),
        )
    assert passes["images"] == 2

    table = pd.DataFrame(rows)[["image", "question"]].sample(frac=1, random_state=0)
    found = answerer.predict(table, images=pictures).sort_index()
    assert list(found["predicted"]) == [row["answer"] for row in rows]
    assert list(found["confidence"]) == pytest.approx([row["confidence"] for row in rows], abs=5e-3)


def test_it_takes_the_backbones_precision_and_caches_each_apart(train, passes, shapes):
    train("float32")
    run = train("bfloat16", "backbone.precision=bfloat16", "trainer.precision=bf16-mixed")
    assert passes["images"] == 2 * 31
    row = support.predictions(run)[0]
    result = Answerer.load(support.best(run)).ask(path_in(shapes[2]) / row["image"], row["question"])
    assert result.confidence == pytest.approx(row["confidence"], abs=0.02)


def test_a_taught_answer_gets_a_prior_and_is_forgotten_with_it(run, shapes, tmp_path):
    answerer, picture = Answerer.load(support.best(run)), path_in(shapes[2]) / "test0.png"
    before = answerer.ask(picture, COLOUR, top=99).top
    answerer.teach_many([(picture, "What is it made of?", "wood"), (picture, COLOUR, "crimson")])
    answerer.save(tmp_path / "taught.ckpt")

    taught = Answerer.load(tmp_path / "taught.ckpt")
    assert taught.ask(picture, "what colour is the box").answer == "crimson"
    assert taught.forget("wood") == 1
    expected = taught.networks.embed_first_pieces(["crimson"])[0]
    np.testing.assert_array_equal(taught.model.network.fusion.first_pieces[-1], expected)
    assert taught.forget("crimson") == 1
    assert dict(taught.ask(picture, COLOUR, top=99).top) == pytest.approx(dict(before), abs=1e-5)


def test_a_checkpoint_finds_a_moved_network_and_refuses_another(train, fusion_model, shapes, tmp_path):
    original = support.copied(path_in(fusion_model[0]), tmp_path / "blip")
    run = train("run", f"fusion_model={original}")
    moved, picture = original.rename(tmp_path / "moved"), path_in(shapes[2]) / "val0.png"
    with pytest.raises(VQAError, match="--fusion-weights"):
        Answerer.load(support.best(run)).ask(picture, COLOUR)
    answerer = Answerer.load(support.best(run), fusion_weights=moved)
    assert answerer.ask(picture, COLOUR).answer == support.predictions(run)[0]["answer"]
    scored = support.evaluate(
        tmp_path / "scored",
        f"checkpoint={support.best(run)}",
        f"fusion_model={moved}",
        f"cache_dir={tmp_path}",
    )
    assert support.metrics(scored)["val"]["accuracy"] == support.metrics(run)["val"]["accuracy"]

    weights = bytearray((moved / "model.safetensors").read_bytes())
    weights[-2] ^= 1
    (moved / "model.safetensors").write_bytes(weights)
    with pytest.raises(VQAError, match="its weights, tokeniser or settings differ"):
        Answerer.load(support.best(run), fusion_weights=moved).ask(picture, COLOUR)


def test_a_saved_folder_holds_a_local_network_and_no_path(text_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = marked_table()
    fusion = tiny_networks.fusion_model(tmp_path / "zebrafolder" / "blip")
    run = support.train("zebrafolder/run", *table, *text_model, *fusion, "experiment=best")
    picture = Image.new("RGB", (40, 30), "red")
    answerer = Answerer.load(support.best(run))
    answerer.save_pretrained("saved")
    expected = answerer.ask(picture, COLOUR).top
    shutil.rmtree("zebrafolder")
    assert not markers_in(Path("saved"))
    assert Answerer.load("saved").ask(picture, COLOUR).top == expected


def test_a_crashed_run_continues_only_on_its_own_network(train, tmp_path, monkeypatch):
    epochs = ["trainer.max_epochs=2", "batch_size=16", "save_every=2"]
    whole, stopped = train("whole", *epochs), tmp_path / "stopped"
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        crash_at(patch, 3)
        train("stopped", *epochs)
    with pytest.raises(SystemExit):
        support.run(train_command.main, f"resume={stopped}", "fusion_model=null")
    train("stopped", *epochs, "resume=true")
    assert support.predictions(stopped) == support.predictions(whole)


def test_unreadable_images_are_left_out_until_they_are_mended(train, shapes, passes, tmp_path):
    pictures = support.copied(path_in(shapes[2]), tmp_path / "pictures")
    (pictures / "train0.png").unlink()
    (pictures / "val1.png").write_bytes(b"no picture")
    skipping = [f"data.images={pictures}", "skip_bad_images=true"]
    train("skipped", *skipping)
    assert passes["images"] == 29
    shutil.copytree(path_in(shapes[2]), pictures, dirs_exist_ok=True)
    train("mended", *skipping)
    assert passes["images"] == 31


def test_without_attention_no_image_reaches_the_model(train, passes):
    assert Recall.load_from_checkpoint(support.best(train("blind", "attention=none"))).network.fusion is None
    assert passes["images"] == 0


def test_another_kind_of_network_is_refused_before_extraction(train, text_model, tmp_path, capsys):
    with pytest.raises(SystemExit):
        train("run", f"fusion_model={path_in(text_model[0])}")
    assert "it is a bert" in capsys.readouterr().err
    assert not list(tmp_path.rglob("*.h5"))


def test_a_data_module_names_it_for_recall(data_module):
    data = data_module()
    model = Recall.from_datamodule(data)
    batch = data.batch("train", np.arange(72), torch.device("cpu"))
    assert model(batch).member_logits.shape[1] == 2
    torch.testing.assert_close(model.network.fusion.centre, batch.inputs["fusion_states"].float().mean(0))


@pytest.mark.parametrize(
    ("sureness", "labels", "is_boosted"),
    [
        (5, [0, 1, 0, 1], True),
        (5, [0, 1, 0, 0], False),  # one confident mistake outweighs three right answers
        (0.1, [0, 1, 0, 1], True),
        (0.1, [0, 0, 0, 0], False),  # the frequencies say more
        (5, [0, 1, -1, 2], True),  # no answer, and one that is no class
        (5, [-1, -1, 2, 2], False),
    ],
)
def test_the_prior_is_boosted_if_it_beats_the_answers_frequencies(sureness, labels, is_boosted):
    heads = FusionHeads(2, 0.3)
    heads.first_pieces = sureness * torch.eye(2, 3)
    states = torch.eye(2).repeat(2, 1)[:, None].expand(4, STATES, 2)  # they answer 0, 1, 0, 1
    counts = torch.tensor([labels.count(answer) + 1.0 for answer in (0, 1)])
    heads.fit(states, torch.tensor(labels), counts.log())
    assert heads.is_boosted == is_boosted


@pytest.mark.parametrize("knows_the_answers", [True, False])
def test_the_training_questions_decide_the_boost(data_module, monkeypatch, knows_the_answers):
    data = data_module()
    model = Recall.from_datamodule(data)
    batch = data.batch("train", np.arange(72), torch.device("cpu"))
    guesses = batch.labels if knows_the_answers else batch.labels.roll(1)
    logits = 10.0 * torch.eye(model.vocabulary.classes)[guesses]
    monkeypatch.setattr(FusionHeads, "_first_piece_logits", lambda self, states: logits)
    assert Recall.from_datamodule(data).state_dict()["network.fusion.is_boosted"] == knows_the_answers


@pytest.mark.parametrize(
    ("boost", "is_boosted", "is_training", "weight"),
    [(0, True, False, 0.8), (0.3, True, False, 1.1), (0.3, False, False, 0.8), (0.3, True, True, 0.8)],
)
def test_every_head_adds_the_prior_and_only_its_own_read_the_other_states(
    boost, is_boosted, is_training, weight
):
    keys = {"fusion_boost": boost}
    model, batches = make("ensemble", "pretrained", "dot", "none", fusion_width=3, model_keys=keys)
    model.network.fusion.is_boosted.fill_(is_boosted)
    batch, pieces = batches(), model.network.fusion.first_pieces
    states = batch.inputs["fusion_states"].double()
    logits = model.train(is_training)(batch).member_logits

    batch.inputs["fusion_states"] = torch.cat([states[:, :1], states[:, 1:].flip(0)], 1)
    changed = (model(batch).member_logits - logits).abs().amax((0, 2)) > 1e-9
    assert changed.tolist() == [False] * 3 + [True] * 3

    batch.inputs["fusion_states"] = states
    prior = weight * (states[:, 0] @ pieces[:, :3].T + pieces[:, 3]).log_softmax(1)
    pieces.zero_()
    expected = (model(batch).member_logits + prior[:, None]).softmax(2)
    torch.testing.assert_close(logits.softmax(2), expected)
