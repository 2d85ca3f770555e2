"""`vqa-serve` as other programs use it."""

import base64
import http.client
import json
import re
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest

from tests.asking.commands import output
from tests.asking.serving import QUESTION, served, unfamiliar_picture
from tests.support import train
from vqa import Answerer
from vqa.cli import ask
from vqa.reporting.serving.model import MAX_UPLOAD_BYTES, ServedModel

pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parents[2]
PNG = (ROOT / "examples" / "pictures" / "red-circle.png").read_bytes()


@pytest.fixture(scope="module")
def address(learner):
    with served(learner, "--read-only") as server:
        yield server.local_url


@pytest.fixture(scope="module")
def post(address):
    with httpx.Client(trust_env=False, timeout=120) as client:
        yield lambda **request: client.post(f"{address}api/ask", **request)


def as_form(image=PNG, name="picture.png", **fields):
    return {"files": {"image": (name, image)}, "data": {"question": QUESTION, **fields}}


def as_json(image=PNG, **fields):
    text = base64.encodebytes(image).decode() if isinstance(image, bytes) else image  # in lines, as base64's
    return {"json": {"image": text, "question": QUESTION, **fields}}


def as_bytes(content, media_type):
    return {"content": content, "headers": {"content-type": media_type}}


def test_the_route_gives_what_vqa_ask_prints(post, learner, pictures, capsys):
    picture = pictures / "test0.png"
    choices = ["red", "Blue", "バナナ"]
    printed = output(capsys, ask, learner, picture, QUESTION, "--json", "--top", 2, "--choices", *choices)
    image = picture.read_bytes()
    for request in (
        as_form(image, choices=choices, top=2),
        as_json(image, choices=choices, top=2),
        as_json(f"data:image/png;base64,{base64.b64encode(image).decode()}", choices=choices, top=2),
    ):
        reply = post(**request).json()
        assert reply.pop("notes")[0] == "The model never learned “バナナ” as an answer."
        assert reply == json.loads(printed)


def test_a_choice_beyond_the_classes_is_remarked_on(shapes, pictures, tmp_path):
    answerer = Answerer.load(train(tmp_path, *shapes, "answers=2") / "checkpoints" / "best.ckpt")
    first, second, third = answerer.vocabulary.answers[:3]
    notes = ServedModel(answerer, "", None, None).notes_on_choices
    assert notes(pictures / "test0.png", QUESTION, [first.upper(), second.upper()]) == []
    assert notes(pictures / "test0.png", QUESTION, [first, second, third]) == [
        f"The model never learned “{third}” as an answer."
    ]


def test_a_request_may_name_a_risk(post, pictures, tmp_path):
    image = (pictures / "val0.png").read_bytes()
    plain, cautious = (post(**as_form(image, **fields)).json() for fields in ({}, {"risk": 0.01}))
    assert (plain["calibrated"], plain["abstained"], plain["warnings"]) == (True, False, [])
    assert cautious == plain | {"abstained": True}
    [warning] = post(**as_form(unfamiliar_picture(tmp_path).read_bytes())).json()["warnings"]
    assert "picture is unlike" in warning


def test_the_manuals_examples_work(address, monkeypatch, capsys):
    if not shutil.which("curl"):
        pytest.skip("needs curl")
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("no_proxy", "*")
    manual = (ROOT / "docs" / "pages.md").read_text(encoding="utf-8")
    examples = re.findall(r"```bash\n(.*?)```", manual.replace("http://127.0.0.1:7860/", address), re.DOTALL)
    assert len(examples) == 2
    for example in examples:
        assert json.loads(subprocess.check_output(["bash", "-c", example]))["answer"]


def test_eight_clients_at_once_each_get_their_own_answer(post, learner, pictures):
    questions = [QUESTION, "On which side of the picture is the box?"]
    asked = [(pictures / f"test{number}.png", question) for number in range(4) for question in questions]
    alone = Answerer.load(learner)
    expected = [[list(pair) for pair in alone.ask(*one).top] for one in asked]
    assert len({json.dumps(top) for top in expected}) == 8
    together = threading.Barrier(8)

    def client(picture, question):
        together.wait()
        return post(**as_form(picture.read_bytes(), question=question)).json()["top"]

    with ThreadPoolExecutor(8) as pool:
        for _ in range(3):
            assert list(pool.map(client, *zip(*asked, strict=True))) == expected


BROKEN = {
    "no body": ({}, 415, "multipart/form-data"),
    "curl -d": ({"data": {"question": QUESTION}}, 415, "application/json"),
    "cut JSON": (as_bytes(b'{"question": "Wh', "application/json"), 400, "Invalid JSON"),
    "deep JSON": (as_bytes(b"[" * 100_000, "application/json"), 400, "Invalid JSON"),
    "not UTF-8": (as_bytes(b'{"question": "\xff"}', "application/json"), 400, "Invalid JSON"),
    "a list": ({"json": [1]}, 400, "should be an object"),
    "a data set": ({"json": dict.fromkeys(range(30_000))}, 400, "far more values"),
    "no boundary": (as_bytes(b"x", "multipart/form-data"), 400, "boundary"),
    "not a form": (as_bytes(b"nonsense", "multipart/form-data; boundary=b"), 400, "multipart"),
    "no picture": ({"json": {"question": QUESTION}}, 400, "image: Field required"),
    "a path in JSON": (as_json("examples/pictures/red-circle.png"), 400, "not its path"),
    "a path in a form": ({"files": {"image": (None, "red-circle.png")}}, 400, "image=@"),
    "cut picture": (as_form(PNG[:60], "photos/my cut.png"), 400, r"^my cut\.png is corrupt[^/]*$"),
    "empty picture": (as_form(b"", ".."), 400, "^image is empty"),
    "a long name": (as_form(b"x", "𠀀" * 300 + ".png"), 400, r"\.png is corrupt"),
    "no question": (as_form(question=" "), 400, "question is empty"),
    "two questions": (as_form(question=["Why?", "How?"]), 400, "question: Give it once"),
    "long question": (as_json(question="why " * 100_000), 400, "the limit is"),
    "a misspelt field": (as_json(choice=["red"]), 400, "^choice: "),
    "one string of choices": (as_json(choices="red"), 400, "^choices: "),
    "many choices": (as_json(choices=["red"] * 1001), 400, "at most 1000"),
    "long choice": (as_form(choices=["red" * 400]), 400, "1,000 characters"),
    "risk in percent": (as_form(risk=10), 400, "between 0 and 1"),
    "top": (as_form(top=0), 400, "^top: "),
}


@pytest.mark.parametrize("case", BROKEN)
def test_a_broken_request_is_told_its_fault(post, case):
    request, status, detail = BROKEN[case]
    reply = post(**request)
    assert reply.status_code == status
    assert re.search(detail, reply.json()["detail"])


def test_an_oversized_request_is_refused_before_its_body_is_sent(address):
    connection = http.client.HTTPConnection(urlsplit(address).netloc, timeout=120)
    headers = {"Content-Type": "application/json", "Content-Length": str(MAX_UPLOAD_BYTES + 1)}
    connection.request("POST", "/api/ask", headers=headers)
    reply = connection.getresponse()
    assert (reply.status, json.load(reply)) == (413, {"detail": "The request is over 50 MB."})


@pytest.mark.parametrize("media_type", ["application/json", "multipart/form-data; boundary=b"])
def test_an_oversized_request_of_unstated_length_is_refused_too(post, monkeypatch, media_type):
    monkeypatch.setattr("vqa.reporting.serving.route.MAX_UPLOAD_BYTES", 10_000)
    head = b'--b\r\nContent-Disposition: form-data; name="image"; filename="a.png"\r\n\r\n'
    assert post(**as_bytes(iter([head, b"x" * 20_000]), media_type)).status_code == 413
    assert post(**as_form()).status_code == 200
