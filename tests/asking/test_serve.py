import http.client
import os
import shutil
import socket
from urllib.parse import urlsplit

import gradio as gr
import pytest
from PIL import Image

from tests.asking.commands import output, refusal
from tests.asking.results import MARKUP
from tests.browser import open_page
from tests.data.loopback import serving
from vqa import Answerer
from vqa.cli import serve
from vqa.reporting import app

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:gradio")  # its use of pandas

QUESTION = "What colour is the box?"


@pytest.fixture
def start(capsys, monkeypatch, tmp_path):
    """Runs `vqa-serve` without its wait for Ctrl-C, and gives its address and app."""
    running = []
    monkeypatch.setattr(gr.Blocks, "block_thread", lambda blocks: running.append(blocks))
    monkeypatch.setenv("GRADIO_TEMP_DIR", str(tmp_path / "uploads"))

    def start(*arguments):
        return output(capsys, serve, *arguments).split()[1], running[-1]

    yield start
    for blocks in running:
        blocks.close(verbose=False)


def press(page, button, **boxes):
    for label, text in boxes.items():
        page.get_by_role("textbox", name=label).fill(text)
    page.get_by_role("button", name=button, exact=True).click()


def upload(page, path):
    page.set_input_files("#picture input[type=file]", path)


def attention_is_shown_whole(page):
    """No box around an attention picture cuts it off, or hides part of it behind a scroll bar."""
    return page.eval_on_selector_all(
        "#attention img",
        """all => all.every(picture => {
            const bottom = picture.getBoundingClientRect().bottom;
            for (let box = picture; box.closest("#attention"); box = box.parentElement)
                if (box.getBoundingClientRect().bottom < bottom - 1) return false;
            return true;
        })""",
    )


def wait_for(page, selector, text):
    page.locator(selector).get_by_text(text).filter(visible=True).first.wait_for()


def test_the_page_answers_learns_and_saves_and_markup_stays_text(start, learner, pictures, tmp_path):
    checkpoint = shutil.copy(learner, tmp_path / "best.ckpt")
    (tmp_path / "best-taught-1.ckpt").write_bytes(b"an earlier sitting's")
    address, _ = start(checkpoint)
    expected = Answerer.load(learner).ask(pictures / "test0.png", QUESTION)
    with open_page() as page:
        page.goto(address)
        press(page, "Ask")
        wait_for(page, ".toast-body", "Drop in a picture first.")

        upload(page, pictures / "test0.png")
        page.wait_for_selector("#picture img")
        press(page, "Ask", question=QUESTION)
        page.wait_for_selector("#attention img")
        assert attention_is_shown_whole(page)
        assert page.inner_text("#answer h2") == expected.answer
        wait_for(page, "#evidence", expected.evidence[0].image)

        press(page, "Teach", question=f"Is {MARKUP} here?", right=MARKUP)
        wait_for(page, "#answer h2", MARKUP)
        wait_for(page, "#evidence", f"Is {MARKUP} here?")
        press(page, "Save")
        page.wait_for_function(
            "document.querySelector('#status :is(textarea, input)').value.startsWith('Saved')"
        )

        assert page.evaluate("window.ran") is None
        assert not page.errors
        assert all(asked.startswith((address, "blob:", "data:")) for asked in page.addresses)
    taught = Answerer.load(tmp_path / "best-taught-2.ckpt")
    assert taught.ask(pictures / "test0.png", f"Is {MARKUP} here?").answer == MARKUP
    assert (tmp_path / "best-taught-1.ckpt").read_bytes() == b"an earlier sitting's"
    assert checkpoint.read_bytes() == learner.read_bytes()


def test_uploads_are_limited_and_read_as_vqa_ask_reads_them(start, plain, tmp_path, monkeypatch):
    monkeypatch.setattr(app, "MAX_UPLOAD", "100kb")
    Image.new("RGB", (400, 400)).save(tmp_path / "large.bmp")
    (tmp_path / "cut.png").write_bytes(b"\x89PN")
    sideways = Image.Exif()
    sideways[274] = 6
    Image.new("CMYK", (60, 20)).save(tmp_path / "phone.jpg", exif=sideways)
    address, _ = start(plain)
    with open_page() as page:
        page.goto(address)
        upload(page, tmp_path / "large.bmp")
        wait_for(page, ".toast-body", "exceed")
        upload(page, tmp_path / "cut.png")
        page.wait_for_selector("#picture img", state="attached")
        press(page, "Ask", question=QUESTION)
        wait_for(page, ".toast-body", "cut.png is corrupt")
        page.locator("#picture").get_by_label("Remove Image").click()
        upload(page, tmp_path / "phone.jpg")
        page.wait_for_selector("#picture img")
        press(page, "Ask", question=QUESTION, choices="mauve\nRED\n")
        page.wait_for_function("document.querySelectorAll('#attention img')[1]?.naturalWidth")
        sizes = page.eval_on_selector_all(
            "#attention img", "all => all.map(i => i.naturalHeight / i.naturalWidth)"
        )
        assert sizes[1] == pytest.approx(3, abs=0.01)
        assert attention_is_shown_whole(page)
        assert page.inner_text("#answer h2") == "RED"
        assert not page.get_by_role("button", name="Teach").is_visible()


def test_the_server_is_private(start, plain):
    address, blocks = start(plain)
    [listening] = [one for server in blocks.server.servers for one in server.sockets]
    assert listening.getsockname()[0] == "127.0.0.1"
    assert (blocks.analytics_enabled, blocks.share, blocks.share_url) == (False, False, None)

    def status(**headers):
        connection = http.client.HTTPConnection(urlsplit(address).netloc)
        connection.request("GET", "/config", headers=headers)
        return connection.getresponse().status

    assert (status(), status(Host="localhost:8000"), status(Host="elsewhere.invalid")) == (200, 200, 400)


@pytest.mark.slow
def test_the_page_starts_where_a_proxy_is_set(start, plain, monkeypatch):
    with serving(monkeypatch) as proxy:  # which finds nothing, as one on another machine would
        settings = {"http_proxy": proxy.url, "no_proxy": "intranet.invalid"}
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        _, blocks = start(plain)
    assert blocks.is_running
    assert not proxy.fetched
    assert settings.items() <= os.environ.items()


def test_a_taken_port_gets_a_message(plain, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in refusal(capsys, serve, plain, "--port", taken.getsockname()[1])


def test_save_cannot_be_pointed_at_the_original(learner, capsys):
    assert "original" in refusal(capsys, serve, learner, "--out", learner)
