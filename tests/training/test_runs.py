"""What a run learns from, and what it keeps."""

import re

import pytest
import torch
from PIL import Image

from tests.support import evaluate, log_rows, metrics, predictions, table, train
from vqa import Answerer
from vqa.cli.overrides import as_hydra_overrides, value_of
from vqa.models import Model


@pytest.mark.slow
def test_the_top_3000_of_more_answers(shapes, tmp_path):
    common = [("train0.png", "which one", f"common {i}", "train") for i in range(3000)] * 2
    rare = [("train1.png", "which other", f"a rare {i}", "train") for i in range(200)]
    val = [("val0.png", "which unheard", answer, "val") for answer in ("common 7", "a rare 7", "new", "new")]
    data = table(tmp_path / "many.csv", rare + common + val)
    run = train(tmp_path / "run", *shapes, *data, "model=memvqa", "answers=3000", "batch_size=500")

    model = Model.load_from_checkpoint(run / "checkpoints" / "best.ckpt")
    assert model.network.head[-1].out_features == 3000 and len(model.vocabulary.answers) == 3200
    assert set(model.vocabulary.answers[:3000]) == {row[2] for row in common}
    assert "unheard" not in model.vocabulary.words
    assert torch.load(run / "checkpoints" / "last.ckpt")["global_step"] == 12  # the rare ones add no step
    assert (metrics(run)["val"]["questions"], metrics(run)["val"]["coverage"]) == (4, 25)


@pytest.mark.slow
def test_a_model_learns_to_look_and_a_blind_one_cannot(shapes, tmp_path):
    options = [
        *shapes,
        "trainer.max_epochs=40",
        "trainer.check_val_every_n_epoch=20",
        "batch_size=24",
        "optim.lr=0.02",
    ]

    def colours_right(run):
        return sum(row["score"] for row in predictions(run) if "colour" in row["question"])

    assert colours_right(train(tmp_path / "san", *options, "model.dropout=0")) == 7
    assert colours_right(train(tmp_path / "blind", *options, "model=blind", "data.images=/no/pictures")) <= 2


@pytest.mark.slow
def test_best_is_the_best_epoch_and_questions_are_parsed_once(shapes, tmp_path, monkeypatch):
    run = train(
        tmp_path / "run", *shapes, "trainer.max_epochs=4", "optim.lr=0.05", f"cache_dir={tmp_path}/cache"
    )
    scores = [float(row["val/accuracy"]) for row in log_rows(run / "log/metrics.csv") if row["val/accuracy"]]
    assert len(scores) == 4 and metrics(run)["val"]["accuracy"] == max(scores)

    monkeypatch.delattr("vqa.batching.parsed.parse")  # the second run must find the questions in the cache
    train(run, *shapes, f"cache_dir={tmp_path}/cache")
    assert sorted(path.name for path in (run / "checkpoints").iterdir()) == ["best.ckpt", "last.ckpt"]


@pytest.mark.slow
def test_an_edited_file_or_a_damaged_cache_is_parsed_again(tmp_path):
    def guessed(answer):
        data = table(tmp_path / "q.csv", [("a.png", "what", answer, "train"), ("b.png", "what", "x", "val")])
        return predictions(train(tmp_path / "run", *data, "model=guess", f"cache_dir={tmp_path}"))[0][
            "answer"
        ]

    assert [guessed("cat"), guessed("dog")] == ["cat", "dog"]
    for path in (tmp_path / "questions").iterdir():
        path.write_bytes(path.read_bytes()[:100])
    assert guessed("dog") == "dog"


def test_without_validation_the_best_checkpoint_is_the_last(shapes, tmp_path):
    data = table(
        tmp_path / "q.csv", [(f"train{i}.png", "what is it", "ab"[i % 2], "train") for i in range(6)]
    )
    run = train(
        tmp_path / "run", *shapes, *data, "data.val_fraction=0", "memory=exemplar", "trainer.max_epochs=2"
    )
    best, last = (
        Model.load_from_checkpoint(run / "checkpoints" / f"{name}.ckpt") for name in ("best", "last")
    )
    assert metrics(run) == {} and len(best.network.memory.records) == 6
    assert all(torch.equal(a, b) for a, b in zip(best.parameters(), last.parameters(), strict=True))


def test_a_skipped_pictures_questions_count_as_wrong(shapes, tmp_path):
    rows = [
        (name, "what", "box", split)
        for name, split in [("train0.png", "train"), ("val0.png", "val"), ("lost.png", "val")]
    ]
    run = train(tmp_path / "run", *shapes, *table(tmp_path / "q.csv", rows), "skip_bad_images=true")
    summary = metrics(run)["val"]
    assert (summary["accuracy"], summary["skipped_images"], summary["skipped_questions"]) == (50, 1, 1)


@pytest.mark.slow
def test_grids_on_the_device_and_loader_workers_change_nothing(shapes, trained, tmp_path):
    plain = trained()
    other = train(tmp_path / "other", *shapes, "batch_size=16", "grids_on_device=true", "workers=1")
    assert predictions(plain) == predictions(other)
    page = evaluate(
        tmp_path / "page", f"checkpoint={other}/checkpoints/best.ckpt", "grids_on_device=true", "gallery=3"
    )
    assert "data:image/jpeg" in (page / "gallery.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_init_from_matches_words_and_answers_by_text(shapes, trained, tmp_path):
    first = trained()
    rows = [("train0.png", "aardvark colour box", answer, "train") for answer in ("zebra", "zebra", "RED")]
    data = table(tmp_path / "q.csv", [*rows, ("val0.png", "box", "red", "val")])
    second = train(
        tmp_path / "second",
        *shapes,
        *data,
        f"init_from={first}/checkpoints/best.ckpt",
        "optim.lr=0",
        "attention.layers=3",
    )
    old, new = (Model.load_from_checkpoint(run / "checkpoints" / "best.ckpt") for run in (first, second))

    def word(model, text):
        return model.network.encoder.embedding.weight[model.vocabulary.word_index[text]]

    assert torch.equal(word(old, "colour"), word(new, "colour"))
    assert torch.equal(
        old.network.head[1].weight[old.vocabulary.answer_index["red"]], new.network.head[1].weight[1]
    )
    assert torch.equal(old.network.attention.project.weight, new.network.attention.project.weight)
    log = (second / "train.log").read_text(encoding="utf-8")
    assert (
        "1 of 2 answers are new" in log
        and "1 of 5 words are new" in log
        and "hops.2.image.weight: not in" in log
    )


@pytest.mark.parametrize(
    "name", ["QA (1).xlsx", "Röntgen.csv", "a,b=c.csv", "[x]", "007", "it's.csv", "C:\\data\\", "1e3"]
)
def test_a_path_needs_only_the_shells_quoting(name):
    assert value_of("data.questions", as_hydra_overrides([f"data.questions={name}"], [])) == name


def test_any_backbone_name_and_sweeps_pass_through():
    typed = ["-m", "backbone=resnet18,hf-hub:timm/vit.a", "seed=0,1", "data.questions=a b.csv,c.csv"]
    assert as_hydra_overrides(typed, ["resnet18"]) == [
        "-m",
        "backbone=any",
        "backbone.name='resnet18','hf-hub:timm/vit.a'",
        "seed=0,1",
        "data.questions='a b.csv','c.csv'",
    ]


def test_a_validation_pass_that_is_cut_short_scores_the_rows_that_it_reached(tmp_path):
    rows = [(f"{split}{i}.png", "what", "box", split) for split in ("train", "val") for i in range(100)]
    options = ["model=blind", "batch_size=10", "trainer.limit_val_batches=0.1"]
    run = train(tmp_path / "run", *table(tmp_path / "q.csv", rows), *options)
    (row,) = (row for row in log_rows(run / "log" / "metrics.csv") if row["val/accuracy"])
    assert float(row["val/accuracy"]) == 100
    assert metrics(run)["val"]["questions"] == 100


def test_guess_sees_only_the_question(tmp_path):
    """Here the type gives the answer away, as it does in easy-VQA."""
    path = tmp_path / "q.csv"
    rows = ["what is it,red,colour", "what is it,red,colour", "what is it,box,shape", "how many,2,count"]
    lines = [f"{split}{i}.png,{row},{split}" for split in ("train", "val") for i, row in enumerate(rows)]
    path.write_text("\n".join(["image,question,answer,type,split", *lines]), encoding="utf-8")
    run = train(tmp_path / "run", "model=guess", "data=custom", f"data.questions={path}")
    assert [row["answer"] for row in predictions(run)] == ["red", "red", "red", "2"]
    asked = Answerer.load(run / "checkpoints" / "best.ckpt").ask(Image.new("RGB", (8, 8)), "How many cups?")
    assert asked.answer == "2"


def test_output_to_a_file_has_a_line_an_epoch_and_the_time_left(shapes, tmp_path, capfd, monkeypatch):
    for name in ("FIRST_LINE_SECONDS", "LINE_SECONDS"):
        monkeypatch.setattr(f"vqa.progress.{name}", 0.002)
    options = ["trainer.enable_progress_bar=true", "trainer.max_epochs=2", f"cache_dir={tmp_path}"]
    train(tmp_path / "run", *shapes, *options)
    printed = "".join(capfd.readouterr())
    assert "\r" not in printed and "\x1b" not in printed
    assert len(re.findall(r"^Epoch \d, step \d: loss [\d.]+, validation accuracy", printed, re.M)) == 2
    assert re.search(r"^Training on the CPU, \d+ threads?; float32; .* grids", printed, re.M)
    assert re.search(r"Training: 1 of 2 steps in .* left", printed)
    assert "Scoring: " in printed
