"""The served page, in a real browser. A test that takes `screen` runs at both sizes."""

import re
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from pydicom.data import get_testdata_file

from tests.asking.results import MARKUP
from tests.asking.serving import QUESTION, served, unfamiliar_picture
from tests.browser import PHONE, fits_the_screen, lowest_contrast, smallest_control
from vqa import Answerer
from vqa.reporting.rendering import macros
from vqa.result import Result

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def read_only(learner):
    with served(learner, "--read-only") as server:
        yield server


@pytest.fixture
def checkpoint(learner, tmp_path):
    """A copy of the learner, beside which Save may write."""
    return shutil.copy(learner, tmp_path / "best.ckpt")


def settle(page):
    """Waits for the end of every action so far."""
    page.evaluate("() => queue")


def press(page, button, **boxes):
    for name, text in boxes.items():
        page.fill(f"[name={name}]", text)
    page.get_by_role("button", name=button, exact=True).first.click()
    settle(page)


def show(page, path):
    page.set_input_files("[type=file]", path)
    settle(page)


def message(page):
    """The text of the last action's message, which must be in view."""
    expect(page.locator("#message")).to_be_in_viewport(ratio=0.99)
    return page.inner_text("#message")


def lessons(page):
    return page.locator("#lessons li b").all_inner_texts()


def test_the_page_says_what_the_model_knows_and_an_example_is_answered(screen, read_only, learner, pictures):
    answerer = Answerer.load(learner)
    screen.goto(read_only.printed)
    assert "72 questions" in screen.inner_text("#model")
    assert screen.locator("#known-answers bdi").all_inner_texts() == answerer.vocabulary.answers
    expect(screen.locator(".kind", has_text="On which side")).to_contain_text("left")
    assert "read-only" in screen.inner_text("#teaching")
    assert screen.get_by_role("button", name=re.compile("Teach|Save")).count() == 0

    screen.locator("#examples button").first.click()
    settle(screen)
    name, question = screen.inner_text("#preview figcaption"), screen.input_value("[name=question]")
    expected = answerer.ask(pictures / name, question)
    assert screen.inner_text(".verdict h2") == expected.answer
    assert (
        re.search(r"\d+", screen.inner_text(".confidence b"))[0]
        == f"{min(99, 100 * expected.confidence):.0f}"
    )
    assert expected.evidence[0].image in screen.inner_text("#evidence")
    expect(screen.locator(".verdict")).to_be_in_viewport(ratio=0.99)
    assert screen.is_visible("#attention img") and screen.is_visible("#attention .scale")

    screen.click("#kinds button:has-text('On which side')")
    settle(screen)
    assert (
        screen.inner_text(".verdict h2")
        == answerer.ask(pictures / name, screen.input_value("[name=question]")).answer
    )
    assert screen.inner_text(".verdict p >> nth=0").startswith("On which side")


def test_a_saved_folder_shows_only_what_its_author_gave(page, learner, pictures, tmp_path):
    answerer = Answerer.load(learner)
    examples = [(pictures / "test0.png", f"Is {MARKUP} red?")]
    answerer.save_pretrained(tmp_path / "told", description=MARKUP, examples=examples)
    answerer.save_pretrained(tmp_path / "silent")
    with served(tmp_path / "told") as server:
        page.goto(server.bare)
        assert page.inner_text("#purpose") == MARKUP
        page.click("#examples button")
        settle(page)
        assert page.inner_text(".verdict h2") == answerer.ask(*examples[0]).answer
        assert page.evaluate("window.ran") is None
    with served(tmp_path / "silent", "--description", "Boxes.") as server:
        page.goto(server.printed, wait_until="networkidle")
        assert page.inner_text("#purpose") == "Boxes."
        assert page.locator("[data-question]").count() == 0


def test_lessons_are_listed_forgotten_and_saved_with_each_message_in_view(
    screen, checkpoint, pictures, tmp_path
):
    original = checkpoint.read_bytes()
    image, question = pictures / "test0.png", f"Is {MARKUP} here?"
    with served(checkpoint) as server:
        screen.goto(server.printed)
        press(screen, "Save")
        assert "nothing to save" in message(screen)
        show(screen, image)
        press(screen, "Teach", question=QUESTION, answer="?")
        assert message(screen).startswith("Not taught.") and lessons(screen) == []

        press(screen, "Teach", question=question, answer=MARKUP)
        assert MARKUP in message(screen) and screen.inner_text(".verdict h2") == MARKUP
        press(screen, "Teach", question=QUESTION, answer="mistake")
        assert lessons(screen) == ["mistake", MARKUP] and screen.inner_text(".verdict h2") == "mistake"
        press(screen, "Forget")
        assert lessons(screen) == [MARKUP] and screen.inner_text(".verdict h2") != "mistake"
        screen.reload()
        assert screen.inner_text("#unsaved").startswith("1 unsaved")

        (tmp_path / "best-taught.ckpt").write_bytes(b"another server's")
        press(screen, "Save")
        assert message(screen) == f"Saved to {tmp_path / 'best-taught-2.ckpt'}."
        assert not screen.is_visible("#unsaved") and screen.evaluate("window.ran") is None
        assert all(asked.startswith((server.bare, "data:")) for asked in screen.addresses)
    taught = Answerer.load(tmp_path / "best-taught-2.ckpt")
    assert [lesson.answer for lesson in taught.lessons] == [taught.ask(image, question).answer] == [MARKUP]
    assert (tmp_path / "best-taught.ckpt").read_bytes() == b"another server's"
    assert checkpoint.read_bytes() == original and len(list(tmp_path.iterdir())) == 3


def test_a_new_picture_clears_the_old_ones_answers_and_a_failed_save_shows(
    screen, learner, pictures, tmp_path
):
    with served(learner, "--out", tmp_path / "folder" / "new.ckpt") as server:
        screen.goto(server.printed)
        show(screen, pictures / "test0.png")
        press(screen, "Teach", question=QUESTION, choices="mauve\nred", answer="mauve")
        screen.fill("[name=answer]", "mauve")
        show(screen, pictures / "test1.png")
        assert screen.input_value("[name=choices]") == screen.inner_html("#answer") == ""
        press(screen, "Teach")
        assert message(screen).startswith("Not taught.") and lessons(screen) == ["mauve"]

        (tmp_path / "folder").rmdir()
        (tmp_path / "folder").touch()
        press(screen, "Save")
        assert re.match(r"Not saved\. .*new\.ckpt", message(screen)) and screen.is_visible("#unsaved")
        (tmp_path / "folder").unlink()
    assert len(Answerer.load(tmp_path / "folder" / "new.ckpt").lessons) == 1  # saved as the server stopped


def test_dicom_is_answered_and_a_file_that_is_no_picture_changes_nothing(screen, read_only, learner):
    scan = get_testdata_file("CT_small.dcm", download=False)
    screen.goto(read_only.bare)
    press(screen, "Ask", question=QUESTION)
    assert message(screen) == "Choose a picture first."
    assert screen.get_attribute("[type=file]", "accept") is None
    show(screen, scan)
    expect(screen.locator("#preview img")).to_have_js_property("naturalWidth", 640)
    press(screen, "Ask")
    assert screen.inner_text(".verdict h2") == Answerer.load(learner).ask(scan, QUESTION).answer

    before = screen.inner_html("#preview"), screen.inner_html("#answer")
    screen.evaluate(
        """() => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File(["Buy milk."], "notes.txt", {type: "text/plain"}));
            const drop = new DragEvent("drop", {dataTransfer, bubbles: true});
            document.querySelector("#preview img").dispatchEvent(drop);
        }"""
    )
    settle(screen)
    assert message(screen).startswith("The picture was not changed. notes.txt is ")
    assert (screen.inner_html("#preview"), screen.inner_html("#answer")) == before


def test_an_open_tab_outlives_a_restart(screen, checkpoint, pictures):
    with served(checkpoint) as server:
        screen.goto(server.printed)
        show(screen, pictures / "test0.png")
        press(screen, "Ask", question=QUESTION)
        answer = screen.inner_text(".verdict")
        screen.wait_for_selector("#examples button")
    press(screen, "Ask")
    assert "Start vqa-serve again" in message(screen) and screen.inner_html("#answer") == ""
    with served(checkpoint, "--port", server.port):
        press(screen, "Ask")
        assert screen.inner_text(".verdict") == answer
        press(screen, "Teach", answer="mauve")
        assert "token" in message(screen)
        screen.goto(server.bare)
        assert "token" in screen.inner_text("#teaching") and not screen.is_visible("#teach")


def test_a_foreign_picture_gets_a_warning_and_no_confidence(screen, learner, tmp_path):
    noise = unfamiliar_picture(tmp_path)
    with served(learner, "--risk", "0.1", "--read-only") as server:
        screen.goto(server.bare)
        show(screen, noise)
        press(screen, "Ask", question=QUESTION)
    assert screen.inner_text(".verdict h2") == "No reliable answer"
    assert screen.inner_text(".verdict b") == Answerer.load(learner).ask(noise, QUESTION).answer
    assert "unlike" in screen.inner_text(".verdict .warning")
    assert re.findall(r"[\d.]+%", screen.inner_text("#answer")) == ["10%"]  # the risk


def test_a_runner_up_with_no_chance_is_not_listed():
    result = Result("red", [("red", 0.9), ("blue", 0.098), ("green", 0.002)], np.zeros(0), [])
    assert re.findall("<bdi>(.*?)<", macros("result.html.jinja").runners_up(result)) == ["blue"]


def test_the_page_fits_and_is_legible_in_both_schemes(screen, checkpoint, pictures):
    with served(checkpoint) as server:
        screen.goto(server.printed)
        screen.wait_for_selector("#examples button")
        show(screen, pictures / "test0.png")
        press(
            screen,
            "Teach",
            question="What colour is the enormous box?",
            choices="banana\nred",
            answer="x" * 90,
        )
    assert screen.inner_text("#words .words .unknown") == "enormous"
    notes = screen.inner_text(".verdict")
    assert "banana" in notes and "leave out the taught answer" in notes
    assert fits_the_screen(screen)
    assert smallest_control(screen) >= (44 if screen.viewport_size == PHONE else 24)
    for scheme in ("light", "dark"):
        screen.emulate_media(color_scheme=scheme)
        assert lowest_contrast(screen, ":is(header, main, #status)") >= 4.5


def test_uploads_are_limited_and_read_as_vqa_ask_reads_them(page, plain, tmp_path, monkeypatch):
    monkeypatch.setattr("vqa.reporting.serving.site.MAX_UPLOAD_BYTES", 100_000)
    Image.new("RGB", (400, 400)).save(tmp_path / "large.bmp")
    sideways = Image.Exif()
    sideways[274] = 6
    Image.new("CMYK", (60, 20)).save(tmp_path / "scan.tiff", exif=sideways)
    with served(plain) as server:
        page.goto(server.printed)
        assert "cannot be taught" in page.inner_text("#teaching")
        show(page, tmp_path / "large.bmp")
        assert message(page).startswith("large.bmp is over")
        show(page, tmp_path / "scan.tiff")
        press(page, "Ask", question=QUESTION, choices="mauve\nRED\n")
    assert page.inner_text(".verdict h2") == "RED"
    for layer in (0, 1):
        expect(page.locator("#attention img").nth(layer)).to_have_js_property("naturalHeight", 640)
        box = page.locator("#attention img").nth(layer).bounding_box()
        assert box["height"] / box["width"] == pytest.approx(3, abs=0.05)
