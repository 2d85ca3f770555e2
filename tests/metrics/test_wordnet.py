from functools import cache
from pathlib import Path

import nltk
import pytest

from tests.data.loopback import serving
from vqa.data.daquar import Daquar
from vqa.data.example import Example
from vqa.errors import VQAError
from vqa.evaluation.predictions import Prediction
from vqa.evaluation.scores import score
from vqa.metrics import wordnet, wups


@pytest.fixture
def downloads(monkeypatch, tmp_path):
    """A process that has not looked for WordNet, whose NLTK folder is empty and whose downloads fail."""
    calls = []
    monkeypatch.setattr(nltk.data, "path", [str(tmp_path)])
    monkeypatch.setattr(nltk, "download", lambda name, **_: calls.append(name))
    for name in ("_find_or_fetch", "available"):
        monkeypatch.setattr(wordnet, name, cache(getattr(wordnet, name).__wrapped__))
    return calls


def test_without_wordnet_wups_is_left_out_and_that_is_said_once(downloads, caplog, tmp_path):
    for _ in range(3):
        scores = score(Daquar(tmp_path), [Example(0, "i", "what?", "bed")], [Prediction(0, "bed")])
    assert scores.summary["accuracy"] == 100
    assert not [name for name in scores.summary if "wups" in name]
    assert downloads == ["wordnet"]
    assert caplog.text.count("WUPS is left out") == 1
    assert "NLTK_DATA" in caplog.text


def test_without_wordnet_wups_makes_up_no_value(downloads):
    with pytest.raises(VQAError, match=r"nltk\.downloader"):
        wups("aardvark", "zebu", 0.9)


def test_nltks_own_reason_is_shown(downloads, monkeypatch, caplog, tmp_path):
    with serving(monkeypatch) as host:
        monkeypatch.setenv("http_proxy", host.url)
        monkeypatch.setenv("no_proxy", "")
        downloader = nltk.downloader.Downloader(f"{host.url}index.xml", str(tmp_path))
        monkeypatch.setattr(nltk, "download", downloader.download)
        (failure,) = [m for m in downloader.incr_download("wordnet") if hasattr(m, "message")]
        assert not wordnet.available()
    assert failure.message in caplog.text


def test_a_half_downloaded_wordnet_is_fetched_again(downloads, tmp_path):
    (tmp_path / "corpora").mkdir()
    (tmp_path / "corpora" / "wordnet.zip").write_bytes(b"PK\x03\x04")
    assert not wordnet.available()
    assert downloads == ["wordnet"]


@pytest.fixture
def zipped():
    found = [path for folder in nltk.data.path if (path := Path(folder, "corpora/wordnet.zip")).is_file()]
    return found[0] if found else pytest.skip("needs wordnet.zip in NLTK_DATA")


@pytest.mark.slow
def test_the_zip_that_nltk_downloads_is_enough(zipped, downloads, monkeypatch, tmp_path):
    def download(name, **_):
        (tmp_path / "corpora").mkdir()
        (tmp_path / f"corpora/{name}.zip").write_bytes(zipped.read_bytes())

    monkeypatch.setattr(nltk, "download", download)
    assert wordnet.load().get_version() == "3.0"
