"""`vqa-serve` as other programs use it."""

import base64
import http.client
import json
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest

from tests.asking.commands import output, refusal
from tests.asking.serving import QUESTION, addresses, served, unfamiliar_picture
from vqa import Answerer
from vqa.cli import ask, serve
from vqa.reporting.serving.uploads import MAX_UPLOAD_BYTES

pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parents[2]
PNG = (ROOT / "examples" / "pictures" / "red-circle.png").read_bytes()


@pytest.fixture(scope="module")
def address(learner):
    with served(learner, "--read-only") as server:
        yield server.bare


@pytest.fixture(scope="module")
def client():
    with httpx.Client(trust_env=False, timeout=120, headers={"Connection": "close"}) as client:
        yield client


@pytest.fixture(scope="module")
def post(client, address):
    return lambda **request: client.post(f"{address}api/ask", **request)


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
        assert reply["notes"][0] == "The model never learned “バナナ” as an answer."
        assert reply == json.loads(printed)


def test_several_questions_give_a_list_in_their_order(post):
    questions = [QUESTION, "Is it red?"]
    alone = [post(**as_form(question=question)).json() for question in questions]
    for request in (as_form(question=questions), as_json(question=questions)):
        for reply, expected in zip(post(**request).json(), alone, strict=True):
            assert (reply["question"], reply["answer"]) == (expected["question"], expected["answer"])
            assert reply["confidence"] == pytest.approx(expected["confidence"], abs=1e-4)
    assert post(**as_json(question=[QUESTION])).json() == alone[:1]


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
    one, several = (json.loads(subprocess.check_output(["bash", "-c", example])) for example in examples)
    assert one["answer"] and len(several) == 2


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
    "two risks": (as_form(risk=[0.1, 0.2]), 400, "risk: Give it once"),
    "an empty list": (as_json(question=[]), 400, "at least 1"),
    "many questions": (as_json(question=["Why?"] * 101), 400, "at most 100"),
    "long question": (as_json(question="why " * 100_000), 400, "the limit is"),
    "a misspelt field": (as_json(choice=["red"]), 400, "^choice: "),
    "one string of choices": (as_json(choices="red"), 400, "^choices: "),
    "many choices": (as_json(choices=["red"] * 1001), 400, "at most 1000"),
    "long choice": (as_form(choices=["red" * 400]), 400, "1000 characters"),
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
    monkeypatch.setattr("vqa.reporting.serving.uploads.MAX_UPLOAD_BYTES", 10_000)
    head = b'--b\r\nContent-Disposition: form-data; name="image"; filename="a.png"\r\n\r\n'
    assert post(**as_bytes(iter([head, b"x" * 20_000]), media_type)).status_code == 413
    assert post(**as_form()).status_code == 200


@pytest.mark.parametrize("host", ["127.0.0.1", "0.0.0.0"])
def test_teaching_takes_the_token_and_off_the_loopback_so_do_examples(client, learner, tmp_path, host):
    with served(learner, "--host", host, "--out", tmp_path / "new.ckpt") as server:
        owner = {"Authorization": f"Bearer {server.token}"}

        def shown(headers):
            asked = as_form(question="What colour is the box here?") | {"headers": headers}
            replies = [client.post(server.bare + path, **asked) for path in ("api/ask", "page/ask")]
            replies += [client.get(server.bare + path, headers=headers) for path in ("", "page/examples")]
            assert {reply.status_code for reply in replies} == {200}
            return [reply.text for reply in replies]

        lesson = as_form(name="private.png", question="Whose secret?", answer="mine")
        taught = client.post(f"{server.bare}page/teach", **lesson, headers=owner)
        [key] = re.findall(r'data-lesson="(.*?)"', taught.json()["lessons"])
        for token in ("", "wrong", server.token[:-1], "é"):
            for path in ("teach", "save", f"forget/{key}"):
                reply = client.post(f"{server.bare}page/{path}", params={"token": token}, **lesson)
                assert reply.status_code == 403
        assert client.get(f"{server.bare}page/examples/0").status_code == 403
        assert not list(tmp_path.iterdir())

        answer, part, page, examples = shown(owner)
        assert all(QUESTION in text for text in (answer, part, examples)) and "private.png" in page
        answer, part, page, examples = shown({})
        assert [QUESTION in text for text in (answer, part, examples)] == [host == "127.0.0.1"] * 3
        assert "private.png" not in page and "data:image" not in examples
        assert ("known-words" in page) == (host == "127.0.0.1")

        health = client.get(f"{server.bare}health", headers={"Host": "service.invalid"})
        assert health.status_code == (400 if host == "127.0.0.1" else 200)


def test_a_read_only_server_refuses_even_its_owner(client, learner, monkeypatch):
    monkeypatch.setenv("VQA_TOKEN", "chosen")
    with served(learner, "--read-only") as server:
        assert server.printed == f"http://127.0.0.1:{server.port}/?token=chosen"
        assert client.get(f"{server.bare}health").json() == {"status": "ok"}
        for path in ("teach", "save"):
            reply = client.post(f"{server.bare}page/{path}?token=chosen", **as_form(answer="mine"))
            assert (reply.status_code, reply.json()["detail"]) == (403, "This server is read-only.")


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_neither_save_nor_a_stop_loses_or_replaces_anything(client, learner, tmp_path):
    (tmp_path / "new.ckpt").write_bytes(b"earlier work")
    command = [sys.executable, "-c", "from vqa.cli.serve import main; main()", learner, "--port", "0"]
    command += ["--out", tmp_path / "new.ckpt"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        try:
            server = addresses(process.stdout.readline())
            for path, answer in [("teach", "first"), ("save", ""), ("teach", "second")]:
                reply = client.post(
                    f"{server.bare}page/{path}?token={server.token}", **as_form(answer=answer)
                )
                assert reply.status_code == 200
        finally:
            process.send_signal(signal.SIGTERM)
        assert str(tmp_path / "new-3.ckpt") in process.stdout.read()
    assert process.returncode == 0 and (tmp_path / "new.ckpt").read_bytes() == b"earlier work"
    for name, answer in {"new-2.ckpt": "first", "new-3.ckpt": "second"}.items():
        assert [lesson.answer for lesson in Answerer.load(tmp_path / name).lessons] == [answer]


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("run/best.ckpt", "run/best-taught.ckpt"),
        ("run/saved-v1.5", "run/saved-v1.5-taught.ckpt"),
        ("owner/name-v1.5", "name-v1.5-taught.ckpt"),
    ],
)
def test_the_default_name_is_beside_the_model_or_here_for_a_hub_name(tmp_path, monkeypatch, model, expected):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run" / "saved-v1.5").mkdir(parents=True)
    (tmp_path / "run" / "best.ckpt").touch()
    assert serve._taught_name(Path(model)) == tmp_path / expected


def test_a_taken_port_gets_a_message(plain, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in refusal(capsys, serve, plain, "--port", taken.getsockname()[1])


def test_save_cannot_be_pointed_at_the_original(learner, capsys):
    assert "original" in refusal(capsys, serve, learner, "--out", learner)
