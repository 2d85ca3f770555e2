import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
COMMANDS = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["scripts"]


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_examples_and_imports_no_torch(command, tmp_path):
    module, function = COMMANDS[command].split(":")
    program = f"import sys; sys.path.insert(0, {str(ROOT)!r}); from {module} import {function}; {function}()"
    python = [sys.executable, "-X", "importtime", "-c", program, "--help"]
    done = subprocess.run(python, cwd=tmp_path, capture_output=True, encoding="utf-8", check=True)
    assert re.search(rf"examples:\n\s*{command} ", done.stdout, re.IGNORECASE)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "vqa" in imported and not imported & {"torch", "pytorch_lightning", "starlette"}
    assert not list(tmp_path.iterdir())
