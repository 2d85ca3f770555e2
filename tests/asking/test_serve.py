import http.client
import os
import re
import shutil
import socket
from urllib.parse import urlsplit

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.asking.commands import refusal
from tests.asking.results import MARKUP
from tests.asking.serving import QUESTION, served, unfamiliar_picture
from tests.browser import PHONE, fits_the_screen, lowest_contrast
from tests.data.loopback import serving
from vqa import Answerer
from vqa.cli import serve

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::DeprecationWarning:gradio"),  # its use of pandas
]


@pytest.fixture(scope="module")
def read_only(learner):
    with served(learner, "--read-only") as server:
        yield server


def fill(page, **boxes):
    for label, text in boxes.items():
        page.get_by_role("textbox", name=label).fill(text)


def press(page, button, **boxes):
    fill(page, **boxes)
    page.get_by_role("button", name=button, exact=True).click()


def upload(page, path):
    page.set_input_files("#picture input[type=file]", path)


def show(page, path):
    """Uploads a picture, and waits until the browser has drawn the server's preview of it."""
    upload(page, path)
    page.wait_for_function(
        """() => {
            const picture = document.querySelector("#picture img");
            return picture && Math.max(picture.naturalWidth, picture.naturalHeight) === 640;
        }"""
    )


def remove_picture(page):
    page.locator("#picture").get_by_label("Remove Image").click()


def test_the_page_answers_learns_and_saves_and_markup_stays_text(page, learner, pictures, tmp_path):
    checkpoint = shutil.copy(learner, tmp_path / "best.ckpt")
    expected = Answerer.load(learner).ask(pictures / "test0.png", QUESTION)
    with served(checkpoint) as server:
        page.goto(server.local_url)
        show(page, pictures / "test0.png")
        press(page, "Ask", question=QUESTION)
        expect(page.locator("#answer h2")).to_have_text(expected.answer)
        expect(page.locator("#evidence")).to_contain_text(expected.evidence[0].image)

        press(page, "Teach", question=f"Is {MARKUP} here?", right=MARKUP)
        expect(page.locator("#answer h2")).to_have_text(MARKUP)
        expect(page.locator("#evidence")).to_contain_text(f"Is {MARKUP} here?")
        expect(page.locator("#status")).to_contain_text(MARKUP)

        press(page, "Ask", choices="red\nbanana")
        expect(page.locator("#answer .caution")).to_contain_text(
            ["never learned “banana” as an answer", f"leave out the taught answer, “{MARKUP}”"]
        )

        (tmp_path / "best-taught-1.ckpt").write_bytes(b"another server's")
        press(page, "Save")
        expect(page.locator("#status")).to_have_text(f"Saved to {tmp_path / 'best-taught-2.ckpt'}.")
        assert page.evaluate("window.ran") is None
        assert all(asked.startswith((server.local_url, "blob:", "data:")) for asked in page.addresses)
    taught = Answerer.load(tmp_path / "best-taught-2.ckpt")
    assert taught.ask(pictures / "test0.png", f"Is {MARKUP} here?").answer == MARKUP
    assert (tmp_path / "best-taught-1.ckpt").read_bytes() == b"another server's"
    assert checkpoint.read_bytes() == learner.read_bytes()


def test_unsaved_lessons_are_counted_through_mistakes_and_a_reload(page, learner, pictures, tmp_path):
    status = page.locator("#status")
    with served(learner, "--out", tmp_path / "folder" / "new.ckpt") as server:
        page.goto(server.local_url)
        show(page, pictures / "test0.png")
        for question, answer, count in [(QUESTION, "a", 1), (QUESTION, "b", 1), ("Is it big?", "c", 2)]:
            fill(page, question=question, right=answer)
            page.keyboard.press("Enter")
            expect(status).to_contain_text(f"Taught “{answer}”. {count} unsaved")

        press(page, "Teach", right=" ")
        expect(status).to_contain_text(re.compile(r"Not taught\..*not empty\.\s*2 unsaved"))
        assert page.get_by_text("Error", exact=True).count() == 0
        press(page, "Ask")
        expect(status).to_have_text("2 unsaved lessons. Press Save to keep them.")
        page.reload()
        expect(status).to_have_text("2 unsaved lessons. Press Save to keep them.")

        (tmp_path / "folder").rmdir()
        (tmp_path / "folder").touch()
        press(page, "Save")
        expect(status).to_contain_text(re.compile(r"Cannot write .*new\.ckpt: Not a directory\.\s*2 unsaved"))
        (tmp_path / "folder").unlink()
        press(page, "Save")
        expect(status).to_have_text(f"Saved to {tmp_path / 'folder' / 'new.ckpt'}.")


def test_an_answer_goes_with_its_picture_and_an_error_with_its_cause(page, read_only, pictures):
    shown = page.locator("#answer h2, #attention, #words, #evidence li, [role=alert]")
    page.goto(read_only.local_url)
    press(page, "Ask", question=QUESTION)
    expect(page.get_by_role("alert")).to_have_text("Drop in a picture first.")
    show(page, pictures / "test0.png")
    expect(shown).to_have_count(0)

    for change in (lambda: upload(page, pictures / "test1.png"), lambda: remove_picture(page)):
        press(page, "Ask")
        page.wait_for_selector("#evidence li")
        change()
        expect(shown).to_have_count(0)
    press(page, "Ask")
    expect(page.get_by_role("alert")).to_have_text("Drop in a picture first.")


def test_the_page_shows_confidence_an_abstention_and_a_warning(page, learner, read_only, pictures, tmp_path):
    answerer = Answerer.load(learner)
    usual = answerer.ask(pictures / "val0.png", QUESTION)
    noise = unfamiliar_picture(tmp_path)
    page.goto(read_only.local_url)
    show(page, pictures / "val0.png")
    press(page, "Ask", question=QUESTION)
    expect(page.locator("#answer .confidence")).to_have_text(f"Confidence: {usual.confidence:.0%}")
    assert (page.inner_text("#answer h2"), page.locator(".warning").count()) == (usual.answer, 0)

    with served(learner, "--risk", "0.1") as server:
        page.goto(server.local_url)
        show(page, noise)
        press(page, "Ask", question=QUESTION)
        expect(page.locator("#answer h2")).to_have_text("No reliable answer")
        guess = answerer.ask(noise, QUESTION).answer
        expect(page.locator("#answer")).to_contain_text(f"at a risk of 10%. Its best guess is {guess}.")
        expect(page.locator("#answer .warning")).to_contain_text("picture is unlike")

        press(page, "Teach", right="static")
        expect(page.locator("#answer h2")).to_have_text("static")
        expect(page.locator("#answer .confidence")).to_contain_text("(uncalibrated)")


def test_on_a_dark_phone_the_answer_follows_ask_and_is_legible(page, read_only, pictures):
    page.set_viewport_size(PHONE)
    page.emulate_media(color_scheme="dark")
    page.goto(read_only.local_url)
    show(page, pictures / "test0.png")
    press(page, "Ask", question="What colour is the enormous box?", choices="banana\nred")
    expect(page.locator("#answer .verdict")).to_be_in_viewport(ratio=0.99)
    assert page.inner_text("#words .words .unknown") == "enormous"
    assert page.locator("body.dark").count() == 1
    assert lowest_contrast(page, ".served") >= 4.5
    assert fits_the_screen(page)
    heights = page.eval_on_selector_all("#evidence li", "all => all.map(item => item.offsetHeight)")
    assert 0 < max(heights) < 100  # a few lines, with no word broken into letters


def test_uploads_are_limited_and_read_as_vqa_ask_reads_them(page, plain, tmp_path, monkeypatch):
    monkeypatch.setattr("vqa.reporting.serving.server.MAX_UPLOAD_BYTES", 100_000)
    Image.new("RGB", (400, 400)).save(tmp_path / "large.bmp")
    (tmp_path / "cut.png").write_bytes(b"\x89PN")
    sideways = Image.Exif()
    sideways[274] = 6
    Image.new("CMYK", (60, 20)).save(tmp_path / "scan.tiff", exif=sideways)
    with served(plain) as server:
        page.goto(server.local_url)
        upload(page, tmp_path / "large.bmp")
        expect(page.locator(".toast-body")).to_contain_text("exceed")
        upload(page, tmp_path / "cut.png")
        expect(page.locator("#answer [role=alert]")).to_have_text(re.compile(r"^cut\.png is corrupt"))

        show(page, tmp_path / "scan.tiff")
        press(page, "Ask", question=QUESTION, choices="mauve\nRED\n")
        expect(page.locator("#answer h2")).to_have_text("RED")
        for layer in (0, 1):
            expect(page.locator("#attention img").nth(layer)).to_have_js_property("naturalHeight", 640)
            box = page.locator("#attention img").nth(layer).bounding_box()
            assert box["height"] / box["width"] == pytest.approx(3, abs=0.02)
        assert "Error" not in page.inner_text("#picture")
        assert not page.get_by_role("button", name="Teach").is_visible()


def test_a_read_only_server_has_no_way_to_teach_or_save(page, read_only):
    page.goto(read_only.local_url)
    page.get_by_role("button", name="Ask", exact=True).wait_for()
    assert page.get_by_role("button", name=re.compile("Teach|Save")).count() == 0
    assert {action.fn.__name__ for action in read_only.fns.values() if action.fn} == {"ask", "change_picture"}


def test_the_server_is_private(read_only):
    [listening] = [one for server in read_only.server.servers for one in server.sockets]
    assert listening.getsockname()[0] == "127.0.0.1"
    assert (read_only.analytics_enabled, read_only.share, read_only.share_url) == (False, False, None)

    def status(method, path, **headers):
        connection = http.client.HTTPConnection(urlsplit(read_only.local_url).netloc)
        connection.request(method, path, headers=headers)
        return connection.getresponse().status

    assert status("GET", "/config") == status("GET", "/config", Host="localhost:8000") == 200
    assert status("GET", "/config", Host="elsewhere.invalid") == 400
    assert (status("POST", "/api/ask"), status("POST", "/api/ask", Host="elsewhere.invalid")) == (415, 400)


def test_the_page_starts_where_a_proxy_is_set(plain, monkeypatch):
    with serving(monkeypatch) as proxy:  # which finds nothing, as one on another machine would
        settings = {"http_proxy": proxy.url, "no_proxy": "intranet.invalid"}
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        with served(plain) as server:
            assert server.is_running
            assert settings.items() <= os.environ.items()
    assert not proxy.fetched


def test_a_taken_port_gets_a_message(plain, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in refusal(capsys, serve, plain, "--port", taken.getsockname()[1])


def test_save_cannot_be_pointed_at_the_original(learner, capsys):
    assert "original" in refusal(capsys, serve, learner, "--out", learner)
