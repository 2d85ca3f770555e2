"""Runs Python in a new process, and watches its memory."""

import contextlib
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[1]


def run_watched(arguments: Sequence[str], log: Path) -> list[tuple[float, int]]:
    """Returns samples of the time and its resident bytes. Its output goes to `log`."""
    samples = []
    with log.open("wb") as output:
        child = psutil.Popen([sys.executable, *arguments], cwd=ROOT, stdout=output, stderr=subprocess.STDOUT)
        while child.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                samples.append((time.time(), child.memory_info().rss))
            time.sleep(0.02)
    if child.returncode:
        raise RuntimeError(f"python {' '.join(arguments[:2])} failed:\n{log.read_text(encoding='utf-8')}")
    return samples
