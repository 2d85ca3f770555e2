import io
import queue
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from filelock import FileLock

from vqa import progress as module
from vqa.features.text_model import cached_file
from vqa.progress import progress


class Pipe(io.StringIO):
    def __init__(self):
        super().__init__()
        self.lines = queue.SimpleQueue()

    def write(self, text):
        if text.strip():
            self.lines.put(text)
        return super().write(text)

    def wait_for(self, pattern):
        while not re.fullmatch(pattern, self.lines.get(timeout=30)):
            pass


def test_a_pipe_gets_lines_with_the_rate_and_the_time_left_even_during_one_slow_item(monkeypatch):
    monkeypatch.setattr(module, "FIRST_LINE_SECONDS", 0.01)
    monkeypatch.setattr(module, "LINE_SECONDS", 0.01)
    monkeypatch.setattr(sys, "stderr", pipe := Pipe())
    for item in progress(range(3), "Reading", "images"):
        if item == 2:
            pipe.wait_for(r"Reading: 2 of 3 images in \d+ s, [\d.,]+ a second, \d+ s left")
            pipe.wait_for(r"Reading: 2 of 3 .*")
    assert "\r" not in pipe.getvalue()


@pytest.mark.parametrize("quiet", [False, True])
def test_a_short_stage_writes_nothing(capsys, quiet):
    with progress(None, "Reading", "images", total=2, quiet=quiet) as counter:
        counter.update(2)
    assert list(progress(iter("ab"), "Reading", "letters", quiet=quiet)) == ["a", "b"]
    assert capsys.readouterr().err == ""


def test_a_job_that_waits_for_anothers_file_keeps_saying_so_and_then_takes_it(monkeypatch, tmp_path):
    monkeypatch.setattr(module, "FIRST_LINE_SECONDS", 0.01)
    monkeypatch.setattr(module, "LINE_SECONDS", 0.01)
    monkeypatch.setattr(sys, "stderr", pipe := Pipe())
    with ThreadPoolExecutor(1) as pool:
        second = []

        def write_first(path):
            second.append(pool.submit(cached_file, ["key"], tmp_path, lambda own: own.write_text("second")))
            for _ in range(2):
                pipe.wait_for(r"Waiting for another job's work on .*\.npy\.")
            path.write_text("first")

        path = cached_file(["key"], tmp_path, write_first)
    assert second[0].result() == path and path.read_text() == "first"
    with FileLock(path.with_suffix(".lock"), timeout=0):
        pass  # both jobs have let go
