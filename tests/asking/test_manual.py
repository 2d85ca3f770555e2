"""The pages on asking, configuration and extending, run as written but with tiny models and data."""

import os
import re
import shlex
import shutil
import sys
from importlib import import_module
from pathlib import Path

import pytest

from tests.support import QUIET, TINY, merged, run, train
from vqa import Answerer, VQAError

ROOT = Path(__file__).resolve().parents[2]
ASKING, EXTENDING = (
    (ROOT / "docs" / name).read_text(encoding="utf-8") for name in ("asking.md", "extending.md")
)


@pytest.fixture
def follow(shapes, tmp_path, monkeypatch):
    """Runs a page's shell and Python blocks in order, in a folder that has only examples/."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))  # --config-dir adds to both
    monkeypatch.setenv("PYTHONPATH", os.environ.get("PYTHONPATH", ""))
    monkeypatch.setattr("vqa.reporting.serving.server.run", lambda site, listening: None)

    def command(line):
        words = shlex.split(line, comments=True)
        if words[0].startswith("PYTHONPATH="):
            monkeypatch.syspath_prepend(words.pop(0).removeprefix("PYTHONPATH="))
        if words[0] == "python":
            words = [words[1].removesuffix(".py"), *words[2:]]
        name, arguments = words[0].removeprefix("vqa-"), words[1:]
        added = {"train": merged(*shapes, *TINY), "evaluate": QUIET}.get(name, [])
        typed = {argument.partition("=")[0] for argument in arguments}
        added = [] if "--cfg" in typed else [item for item in added if item.partition("=")[0] not in typed]
        run(import_module(f"vqa.cli.{name}").main, *arguments, *added)

    def follow(page):
        for language, block in re.findall(r"```(sh|python)\n(.*?)```", page, re.DOTALL):
            if language == "python":
                exec(block, {})
            else:
                for line in block.replace("\\\n", "").splitlines():
                    command(line)

    yield follow
    sys.modules.pop("up_down", None)


@pytest.mark.slow
def test_the_page_on_asking(follow, shapes, capsys):
    train("outputs/demo", *shapes)
    follow(ASKING + (ROOT / "docs" / "pages.md").read_text(encoding="utf-8"))
    assert "Answer: purple" in capsys.readouterr().out
    assert Path("attention.png").is_file() and Path("outputs/errors/gallery.html").is_file()


@pytest.mark.slow
def test_the_page_on_trust(follow, shapes, capsys):
    train("outputs/demo", *shapes)
    follow((ROOT / "docs" / "trust.md").read_text(encoding="utf-8"))
    assert "Warning: This question is unlike" in capsys.readouterr().out
    assert Path("outputs/recalibrated/calibrated.ckpt").is_file()


@pytest.mark.slow
def test_the_page_on_configuration(follow):
    page = (ROOT / "docs" / "configuration.md").read_text(encoding="utf-8")
    follow(page.partition("## Several devices")[0])  # tests/training/test_ddp.py runs those
    assert Path("outputs/first/test/metrics.json").is_file()
    assert Path("outputs/first/log/metrics-1.csv").is_file()  # it was resumed


@pytest.mark.slow
def test_the_page_on_extending_adds_up_down_attention_and_checks_it(follow):
    assert "check_attention(UpDownAttention" in EXTENDING
    follow(EXTENDING)
    checkpoint = "outputs/up-down/checkpoints/best.ckpt"
    with pytest.raises(VQAError, match=r"up_down\.UpDownAttention"):
        Answerer.load(checkpoint)
    result = Answerer.load(checkpoint, trust=True).ask("examples/pictures/red-circle.png", "Is it red?")
    assert result.attention.shape == (1, 4, 4)
    assert Path("outputs/up-down/test/gallery.html").is_file()


def test_the_page_on_extending_shows_the_example_files_whole():
    for folder in ("up_down", "own_model"):
        code, settings = (next((ROOT / "examples" / folder).rglob(kind)) for kind in ("*.py", "*.yaml"))
        assert code.read_text(encoding="utf-8") in EXTENDING
        assert settings.read_text(encoding="utf-8") in EXTENDING


def test_every_name_called_public_exists():
    rows = re.findall(r"^\| `(vqa[\w.]*)` \| (.*) \|$", EXTENDING, re.MULTILINE)
    assert len(rows) > 5
    for module, names in rows:
        for name in re.findall(r"`(\w+)`", names):
            assert hasattr(import_module(module), name), f"{module}.{name}"
