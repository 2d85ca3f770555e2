"""The package, installed as users install it, works away from the checkout.

Each environment is empty but for a path to the running one's libraries, which saves installing torch again.
"""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support import TINY, metrics, predictions

ROOT = Path(__file__).resolve().parents[2]


def call(*command, cwd):
    variables = {
        name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", "GIT_"))
    }
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=variables, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def as_wheel(source):
    """Built from the source distribution, which so must be whole too."""
    call(sys.executable, "-m", "build", cwd=source)
    return next(source.glob("dist/*.whl"))


def as_git_url(source):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for step in (["init"], ["add", "."], ["commit", "-m", "test"]):
        call(*git, *step, cwd=source)
    return f"git+{source.as_uri()}"


def install(package, environment):
    """Gives the new environment's folder of commands, and the package's files there with their bytes."""
    venv.create(environment, symlinks=os.name != "nt")
    scripts, libraries = (
        Path(sysconfig.get_path(kind, "venv", {"base": str(environment)})) for kind in ("scripts", "purelib")
    )
    (libraries / "borrowed.pth").write_text(sysconfig.get_path("purelib"), encoding="utf-8")
    pip = [scripts / "python", "-m", "pip", "install", "--no-deps", "--no-compile", "--ignore-installed"]
    call(*pip, package, cwd=environment)
    files = {path.relative_to(libraries): path.read_bytes() for path in libraries.glob("vqa/**/*.*")}
    where = "from vqa.cli.entry import CONFIG_DIR; print(CONFIG_DIR, end='')"
    assert (libraries / "vqa" / "conf").samefile(call(scripts / "python", "-c", where, cwd=environment))
    return scripts, files


@pytest.mark.slow
def test_the_installed_commands_train_score_and_answer(shapes, pictures, tmp_path):
    source, elsewhere = tmp_path / "source", tmp_path / "my work"
    for name in ("vqa", "conf"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "requirements.txt", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    from_wheel, wheel_files = install(as_wheel(source), tmp_path / "wheel")
    from_git, git_files = install(as_git_url(source), tmp_path / "git")
    assert wheel_files == git_files  # so each slow command needs to run from only one of them
    source.rename(tmp_path / "gone")
    elsewhere.mkdir()

    call(from_wheel / "vqa-train", "experiment=demo", *shapes, *TINY, "hydra.run.dir=run", cwd=elsewhere)
    checkpoint = "run/checkpoints/best.ckpt"
    call(
        from_git / "vqa-evaluate",
        f"checkpoint={checkpoint}",
        "split=test",
        "hydra.run.dir=test",
        cwd=elsewhere,
    )
    assert metrics(elsewhere / "test")["test"]["questions"] == 21
    assert (elsewhere / "test" / "gallery.html").read_text(encoding="utf-8").count("<article") == 21

    row = predictions(elsewhere / "test")[0]
    asked = [checkpoint, pictures / row["image"], row["question"], "--json", "--figure", "look.png"]
    assert json.loads(call(from_wheel / "vqa-ask", *asked, cwd=elsewhere))["answer"] == row["answer"]
    assert (elsewhere / "look.png").is_file()
