import shutil

import openpyxl
import pytest

from tests.asking.commands import output, refusal
from vqa import Answerer
from vqa.cli import teach

QUESTION = "Who made the box?"
TABLE = f"image,question,answer\ntest0.png,{QUESTION},Zoë\ntest1.png,What does it weigh?,007\n"


@pytest.fixture
def folder(learner, pictures, tmp_path, monkeypatch):
    """The working folder, with best.ckpt, and lessons/ holding a table and its pictures."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(learner, "best.ckpt")
    shutil.copytree(pictures, "lessons")
    (tmp_path / "lessons" / "table.csv").write_text(TABLE, encoding="utf-8")
    return tmp_path


def answers(checkpoint):
    answerer = Answerer.load(checkpoint)
    asked = [("lessons/test0.png", QUESTION), ("lessons/test1.png", "What does it weigh?")]
    return [answerer.ask(*pair).answer for pair in asked]


@pytest.mark.slow
def test_the_copy_learns_and_forgets_and_the_original_is_untouched(folder, learner, capsys):
    before = answers("best.ckpt")
    assert "taught: 2" in output(capsys, teach, "best.ckpt", "lessons/table.csv", "--out", "new/taught.ckpt")
    assert answers("new/taught.ckpt") == ["Zoë", "007"]
    assert (folder / "best.ckpt").read_bytes() == learner.read_bytes()

    output(capsys, teach, "new/taught.ckpt", "--forget", "zoë", "--out", "one.ckpt")
    assert answers("one.ckpt")[0] != "Zoë" and answers("one.ckpt")[1] == "007"
    output(capsys, teach, "one.ckpt", "--forget", "007", "--out", "none.ckpt")
    assert answers("none.ckpt") == before


def test_a_workbook_elsewhere_with_its_own_headers(folder, capsys):
    book = openpyxl.Workbook()
    book.active.append(["Site visit"])
    for cells in [("Photo (a=b)", "Question", "Answer"), ("TEST0", QUESTION, "Zoë")]:
        book.active.append(cells)
    book.save("visit (1).xlsx")
    flags = ["--images", "lessons", "--column", "image=Photo (a=b)", "--out", "taught.ckpt"]
    output(capsys, teach, "best.ckpt", *flags, "visit (1).xlsx")
    assert answers("taught.ckpt")[0] == "Zoë"


def test_advice_about_a_table_names_this_commands_flags_and_works(folder, capsys):
    (folder / "lessons" / "table.csv").write_text(TABLE.replace("image", "photo"), encoding="cp1252")
    command = ["best.ckpt", "lessons/table.csv", "--out", "taught.ckpt"]
    assert "--encoding=cp1252" in refusal(capsys, teach, *command)
    assert "--column image=NAME" in refusal(capsys, teach, *command, "--encoding=cp1252")
    output(capsys, teach, *command, "--encoding=cp1252", "--column", "image=photo")
    assert answers("taught.ckpt") == ["Zoë", "007"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "out",
    ["best.ckpt", "lessons/../best.ckpt", "absent/../best.ckpt", "link.ckpt", "lessons", "lessons/table.csv"],
)
def test_no_input_is_overwritten_under_any_name(folder, learner, capsys, out):
    (folder / "link.ckpt").hardlink_to("best.ckpt")
    assert "--out" in refusal(capsys, teach, "best.ckpt", "lessons/table.csv", "--out", out)
    assert (folder / "best.ckpt").read_bytes() == learner.read_bytes()
    assert (folder / "lessons" / "table.csv").read_text(encoding="utf-8") == TABLE


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a.png,Why?,so\nb.png,Why?,so\n", "--images DIR.\n  a.png\n  b.png"),
        ("test2.png,Why?,\n", "test2.png: Why?"),
        ("table.csv,Why?,so\n", "not in a supported image format"),
    ],
)
def test_one_bad_row_teaches_nothing(folder, capsys, rows, message):
    (folder / "lessons" / "table.csv").write_text(TABLE + rows, encoding="utf-8")
    assert message in refusal(capsys, teach, "best.ckpt", "lessons/table.csv", "--out", "taught.ckpt")
    assert not (folder / "taught.ckpt").exists()


@pytest.mark.slow
def test_what_cannot_be_taught_or_forgotten_is_refused(folder, plain, capsys):
    assert "memory=exemplar" in refusal(capsys, teach, plain, "lessons/table.csv", "--out", "taught.ckpt")
    assert "'red'" in refusal(capsys, teach, "best.ckpt", "--forget", "red", "--out", "taught.ckpt")
    assert "FILE" in refusal(capsys, teach, "best.ckpt", "--out", "taught.ckpt")
    assert not (folder / "taught.ckpt").exists()


def test_another_file_at_out_is_refused_before_the_model_is_opened(folder, capsys):
    (folder / "notes.csv").write_text(TABLE, encoding="utf-8")
    message = refusal(capsys, teach, "absent.ckpt", "lessons/table.csv", "--out", "notes.csv")
    assert "notes.csv exists and is not a checkpoint" in message
    assert (folder / "notes.csv").read_text(encoding="utf-8") == TABLE
