"""Where there is no card, the GPU tests run on a pretend one, which needs a process of its own."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.gpu.conftest import PRETEND

TORCH = "2.14."  # whose private parts the pretend device uses


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="the GPU tests run on the real card")
@pytest.mark.skipif(
    not (torch.__version__.startswith(TORCH) and torch.version.cuda),
    reason=f"the pretend GPU needs a CUDA build of torch {TORCH}x",
)
def test_the_gpu_tests_pass_on_the_pretend_device(tmp_path):
    files = ["tests/gpu/test_gpu.py", "tests/gpu/test_pretend_device.py"]
    options = ["-p", PRETEND, "-p", "no:cacheprovider", "-q", "--tb=short", f"--basetemp={tmp_path}"]
    command = [sys.executable, "-m", "pytest", *options, *files]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=900)
    if done.returncode:
        pytest.fail(done.stdout + done.stderr, pytrace=False)
    assert "skipped" not in done.stdout.splitlines()[-1]
