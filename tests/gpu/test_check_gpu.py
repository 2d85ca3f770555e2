"""`make check-gpu`'s table and exit status, with small programs in place of the tests and the benchmark."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from benchmarks import check_gpu, run

SECTION = """
import json, sys
section, out = (argument.partition("=")[2] for argument in sys.argv[1:])
if section == "broken":
    raise MemoryError("out of memory")
figure = {"what": f"{section} speed", "value": 1.5, "unit": "x", "detail": "3 and 2", "at_least": 2}
with open(out, "w") as file:
    json.dump({"figures": [figure | {"met": False}]}, file)
"""
MIXED_TESTS = """
import os, signal, pytest
def test_first(): pass
def test_wrong(): raise ValueError("a | b\\nsecond line")
def test_dies(): os.kill(os.getpid(), signal.SIGKILL)
def test_skips(): pytest.skip("no card after all")
def test_last(): pass
"""


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    """Runs the command as if there were a card. Returns its rows by name, and its complaint if it fails."""
    card = SimpleNamespace(name="Test card", total_memory=24 * 2**30, major=8, minor=6)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: card)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: True)
    monkeypatch.setattr(check_gpu, "ROOT", tmp_path)
    monkeypatch.setattr(check_gpu, "TESTS", "test_card.py")
    monkeypatch.setattr(check_gpu, "BENCHMARK", ["-c", SECTION])
    monkeypatch.setenv("PYTHONPATH", str(Path(check_gpu.__file__).parents[1]))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    def check(tests="", sections=()):
        (tmp_path / "test_card.py").write_text(tests, encoding="utf-8")
        monkeypatch.setattr(check_gpu, "SECTION_DEADLINES", dict.fromkeys(sections, 300))
        complaint = None
        try:
            check_gpu.main([f"--logs={tmp_path / 'logs'}"])
        except SystemExit as error:
            complaint = error.code
        lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("| ")]
        cells = [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines]
        return {what: (result, detail) for what, result, detail in cells}, complaint

    return check


def test_without_a_gpu_it_says_so_and_fails(check, monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    rows, complaint = check()
    assert "No GPU" in complaint
    assert rows["torch"][0] == torch.__version__
    assert not (tmp_path / "logs").exists()


@pytest.mark.slow
def test_the_table_names_the_machine_and_a_missed_target_is_no_failure(check, monkeypatch, tmp_path):
    smi = tmp_path / "nvidia-smi"
    smi.write_text("#!/bin/sh\necho 580.65\necho 580.65\n", encoding="utf-8")
    smi.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    rows, complaint = check("def test_one(): pass", ["vqa"])
    assert complaint is None
    assert rows["Card"][0] == "Test card"
    assert rows["Card"][1].startswith("24 GiB, sm_86")
    assert rows["Driver"][0] == "580.65"
    assert rows["Precision"][0] == "bf16-mixed"
    assert (torch.version.cuda or "without CUDA") in rows["torch"][1]
    assert rows["one"] == ("passed", "")
    assert rows["vqa speed"] == ("1.50x", "3 and 2; missed 2x or more")


@pytest.mark.slow
def test_a_failure_or_a_crash_hides_nothing_else(check, tmp_path):
    rows, complaint = check(MIXED_TESTS, ["broken", "latency"])
    assert rows["first"] == rows["last"] == ("passed", "")
    assert rows["wrong"] == ("FAILED", r"ValueError: a \| b")
    assert rows["dies"] == ("FAILED", "crashed: Killed")
    assert rows["skips"] == ("FAILED", "Skipped: no card after all")
    assert rows["Benchmark: broken"] == ("FAILED", "exit status 1: MemoryError: out of memory")
    assert rows["latency speed"][0] == "1.50x"
    assert "4 failed" in complaint
    assert "Traceback" in (tmp_path / "logs" / "broken.log").read_text(encoding="utf-8")


def test_a_part_that_hangs_is_stopped(check, monkeypatch):
    monkeypatch.setattr(check_gpu, "TESTS_DEADLINE", 0)
    rows, complaint = check("import time; time.sleep(600)", ["latency"])
    assert rows["The tests"] == ("FAILED", "stopped at its time limit")
    assert rows["latency speed"][0] == "1.50x"
    assert "1 failed" in complaint


def test_its_parts_exist_and_end_within_five_minutes():
    assert (check_gpu.ROOT / check_gpu.TESTS).is_file()
    assert set(check_gpu.SECTION_DEADLINES) <= set(run.SECTIONS)
    assert max(check_gpu.TESTS_DEADLINE, *check_gpu.SECTION_DEADLINES.values()) < 300
