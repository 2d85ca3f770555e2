import io
import sys

import pytest

from vqa.cli.errors import friendly_errors
from vqa.errors import VQAError


def fail(error):
    raise error


def test_a_users_mistake_is_one_line_and_status_1(capsys):
    with pytest.raises(SystemExit) as stop:
        friendly_errors(fail)(VQAError("Name a picture."))
    assert (stop.value.code, capsys.readouterr()) == (1, ("", "error: Name a picture.\n"))


def test_a_missing_file_is_named(capsys, tmp_path):
    with pytest.raises(SystemExit):
        friendly_errors((tmp_path / "absent").read_bytes)()
    assert capsys.readouterr().err == f"error: {tmp_path / 'absent'}: No such file or directory\n"


def test_text_that_the_output_cannot_encode_is_escaped(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding="ascii"))
    friendly_errors(print)("Zoë", end="", flush=True)
    assert sys.stdout.buffer.getvalue() == rb"Zo\xeb"


def test_a_bug_keeps_its_traceback():
    with pytest.raises(KeyError):
        friendly_errors(fail)(KeyError("bug"))
