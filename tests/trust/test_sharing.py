import errno
import json
import shutil
from pathlib import Path

import huggingface_hub
import pytest
import safetensors.torch
from PIL import Image

from tests import support, tiny_networks
from tests.features.test_hub import hub  # noqa: F401
from vqa import Answerer, VQAError
from vqa.cli import ask
from vqa.sharing.about import About, read_about

QUESTIONS = ["What colour is the box?", "Is it red?", "Who won the war?"]
pytestmark = pytest.mark.slow


def said(answerer, picture):
    results = answerer.ask(picture, QUESTIONS, risk=0.4)
    return [(r.top, r.confidence, r.calibrated, r.abstained, r.warnings) for r in results]


def all_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


@pytest.fixture(scope="module")
def saved(best, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    Answerer.load(best).save_pretrained(folder)
    return folder


@pytest.fixture
def copy(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "copy")


def test_a_moved_folder_needs_nothing_of_its_owners_and_names_none_of_it(tmp_path, pictures, monkeypatch):
    home = tmp_path / "home-of-the-owner"
    data = support.shapes(home / "data", images=(8, 4, 0))
    table = home / "data" / "questions.csv"
    table.write_text(table.read_text().replace("\ntrain", f"\n{home}/data/pictures/train"))
    networks = [*tiny_networks.text_model(home / "text"), *tiny_networks.two_tower_backbone(home / "siglip")]
    run = support.train(home / "run", *data, *networks, "model=recall", f"cache_dir={home / 'cache'}")
    owners = Answerer.load(run / "checkpoints" / "best.ckpt")
    owners.save_pretrained(home / "saved")
    expected = said(owners, pictures / "test0.png")
    owners.teach(pictures / "test1.png", QUESTIONS[0], "teal")  # which needs the text tower
    expected_after_teaching = said(owners, pictures / "test0.png")

    moved = (home / "saved").rename(tmp_path / "moved")
    shutil.rmtree(home)
    monkeypatch.chdir(tmp_path)
    colleagues = Answerer.load("moved")
    assert said(colleagues, pictures / "test0.png") == expected
    assert b"home-of-the-owner" not in all_bytes(moved) and str(tmp_path).encode() not in all_bytes(moved)

    colleagues.teach(pictures / "test1.png", QUESTIONS[0], "teal")
    colleagues.save_pretrained(moved)
    assert said(Answerer.load(moved), pictures / "test0.png") == expected_after_teaching


def test_the_files_are_what_the_hubs_tools_expect(saved, run):
    assert {path.name for path in saved.iterdir()} == {
        "README.md",
        "config.json",
        "model.safetensors",
        "state.json",
    }
    assert len({path.stat().st_mode for path in saved.iterdir()}) == 1
    assert "network.memory.keys" in safetensors.torch.load_file(saved / "model.safetensors")
    card = huggingface_hub.ModelCard.load(saved / "README.md")
    assert card.data.pipeline_tag == "visual-question-answering"
    assert f"{support.metrics(run)['val']['accuracy']:.2f}" in card.text
    assert "training questions: 72" in card.text


def test_the_commands_take_a_folder(saved, run, typed_shapes, pictures, tmp_path, capsys):
    scored = support.evaluate(tmp_path, f"checkpoint={saved}", *typed_shapes[1:], "batch_size=12")
    assert support.predictions(scored) == support.predictions(run)
    row = support.predictions(run)[0]
    capsys.readouterr()
    ask.main([str(saved), str(pictures / row["image"]), row["question"], "--json"])
    assert json.loads(capsys.readouterr().out)["confidence"] == pytest.approx(row["confidence"], abs=2e-3)


def test_the_examples_text_is_saved_only_on_request(best, pictures, tmp_path):
    answerer = Answerer.load(best)
    answerer.teach(pictures / "test1.png", "Whose box is this?", "mine")
    private = [b"What colour is the box", b"Whose box", b"train3.png", b"test1.png"]
    answerer.save_pretrained(tmp_path / "whole", example_text=True)
    assert all(text in all_bytes(tmp_path / "whole") for text in private)

    answerer.save_pretrained(tmp_path / "bare")
    assert not any(text in all_bytes(tmp_path / "bare") for text in private)
    assert answerer.ask(pictures / "test0.png", QUESTIONS[0]).evidence[0].question == QUESTIONS[0]
    bare = Answerer.load(tmp_path / "bare")
    assert said(bare, pictures / "test0.png") == said(answerer, pictures / "test0.png")
    bare.teach(pictures / "test1.png", "whose box is this", "yours")  # in place of the withheld lesson
    assert (bare.forget(answer="mine"), bare.forget(question="Whose box is this?")) == (0, 1)


def test_a_hub_name_gives_the_latest_upload_or_the_named_one(hub, best, pictures, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    picture = pictures / "test0.png"
    answerer = Answerer.load(best)
    first = hub.publish(answerer.save_pretrained, seed=0)
    expected = said(answerer, picture)
    assert said(Answerer.load("owner/boxes"), picture) == expected

    answerer.teach(picture, QUESTIONS[0], "teal")
    hub.publish(answerer.save_pretrained, seed=0)
    assert Answerer.load("owner/boxes").ask(picture, QUESTIONS[0]).answer == "teal"
    requests = hub.requests
    assert said(Answerer.load(f"owner/boxes@{first}"), picture) == expected
    Path("runs").mkdir()
    for mistyped in ("run/best.ckpt", "runs/boxes", "a/b/c", "boxes"):
        with pytest.raises(VQAError, match="There is no checkpoint at"):
            Answerer.load(mistyped)
    assert hub.requests == requests

    hub.publish(lambda folder: (folder / "config.json").write_text('{"model_type": "bert"}'), seed=0)
    with pytest.raises(VQAError, match="that save_pretrained wrote"):
        Answerer.load("owner/boxes")
    with pytest.raises(VQAError, match=r"hub gave no config\.json"):
        Answerer.load("owner/boxes@absent")


@pytest.mark.parametrize("name", ["model.safetensors", "state.json", "config.json"])
def test_a_file_that_was_cut_short_is_named(copy, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:-10])
    with pytest.raises(VQAError, match=name):
        Answerer.load(copy)


def test_a_folder_runs_no_code_and_names_no_file_outside_itself(copy):
    text = (copy / "config.json").read_text()
    (copy / "config.json").write_text(text.replace("vqa.models.san.SAN", "somebodys.Model"))
    with pytest.raises(VQAError, match="would run its code"):
        Answerer.load(copy)
    (copy / "config.json").write_text(text.replace('"files": {', '"files": {"../notes.txt": "0",'))
    with pytest.raises(VQAError, match="that save_pretrained wrote"):
        Answerer.load(copy)


def test_saving_overwrites_nobodys_work(best, copy, tmp_path):
    answerer = Answerer.load(best)
    (copy / "README.md").write_text("My own card")
    answerer.save_pretrained(copy)
    assert (copy / "README.md").read_text() == "My own card"

    (tmp_path / "config.json").write_text("{}")
    for place in (tmp_path, tmp_path / "config.json"):
        with pytest.raises(VQAError, match="Name a"):
            answerer.save_pretrained(place)
    assert (tmp_path / "config.json").read_text() == "{}"


def test_an_earlier_model_moves_whole_to_outside_the_folder(best, copy, pictures, tmp_path):
    picture = pictures / "test0.png"
    answerer = Answerer.load(copy)
    before = said(answerer, picture)
    answerer.save_pretrained(copy)
    assert not (tmp_path / "earlier-1").exists()  # the same model is no loss

    answerer.teach(picture, QUESTIONS[0], "teal")
    answerer.save_pretrained(copy)
    assert said(Answerer.load(tmp_path / "earlier-1" / "copy"), picture) == before
    assert Answerer.load(copy).ask(picture, QUESTIONS[0]).answer == "teal"
    assert all(path.is_file() for path in copy.iterdir())


def test_a_full_disk_leaves_the_earlier_model_standing(copy, pictures, monkeypatch):
    answerer = Answerer.load(copy)
    answerer.teach(pictures / "test0.png", QUESTIONS[0], "teal")
    before = {path: path.read_bytes() for path in copy.iterdir()}
    write_bytes = Path.write_bytes

    def fill_up(path, data):
        if "config.json" in path.name:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, data)

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    with pytest.raises(OSError, match="No space"):
        answerer.save_pretrained(copy)
    assert {path: path.read_bytes() for path in copy.iterdir()} == before


def test_saving_a_checkpoint_keeps_what_was_there(best, pictures, tmp_path):
    answerer = Answerer.load(best)
    path = Path(shutil.copy(best, tmp_path))
    answerer.teach(pictures / "test0.png", QUESTIONS[0], "teal")
    answerer.save(path)
    assert (tmp_path / "earlier-1" / path.name).read_bytes() == best.read_bytes()
    assert "teal" in Answerer.load(path).vocabulary.answers

    (tmp_path / "table.csv").write_text("image,question,answer\n")
    with pytest.raises(VQAError, match="is not a checkpoint"):
        answerer.save(tmp_path / "table.csv")
    assert (tmp_path / "table.csv").read_text() == "image,question,answer\n"


def test_an_authors_description_and_examples_travel_with_the_folder(best, saved, pictures, tmp_path):
    photo = Image.open(pictures / "test0.png")
    exif = Image.Exif()
    exif[0x013B] = "the photographer"
    photo.save(tmp_path / "holiday.png", exif=exif)
    examples = [(tmp_path / "holiday.png", QUESTIONS[0])]
    Answerer.load(best).save_pretrained(tmp_path / "saved", description="Boxes <b>", examples=examples)

    about = read_about(tmp_path / "saved")
    ((image, question),) = about.examples
    assert (about.description, question) == ("Boxes <b>", QUESTIONS[0])
    assert Image.open(image).tobytes() == photo.tobytes()
    assert b"holiday" not in all_bytes(tmp_path / "saved") and not Image.open(image).getexif()
    assert "    Boxes <b>" in (tmp_path / "saved" / "README.md").read_text()
    assert read_about(saved) == read_about(best) == About()


def test_a_checkpoint_of_the_first_format_can_be_shared(pictures, tmp_path):
    old = Answerer.load(Path(__file__).parents[1] / "asking" / "format1" / "taught.ckpt")
    old.save_pretrained(tmp_path)
    results = [one.ask(pictures / "test0.png", QUESTIONS[0]) for one in (old, Answerer.load(tmp_path))]
    assert results[0].top == results[1].top
    assert "uncalibrated" in (tmp_path / "README.md").read_text()
