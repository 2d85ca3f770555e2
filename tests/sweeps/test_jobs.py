"""Hydra's real launchers around jobs that train nothing."""

import gc
import importlib
import itertools
import os
import re
import signal
import subprocess
import sys
import weakref
from pathlib import Path
from unittest.mock import Mock

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.sweeps import toy
from vqa.errors import VQAError
from vqa.runs import gpus, naming
from vqa.runs.provenance import source_version
from vqa.runs.record import read_record

pytestmark = pytest.mark.usefixtures("hydra_workspace")


def records(root):
    return [read_record(path.parent) for path in sorted(Path(root).rglob("run.json"))]


def launch(*arguments, **environment):
    command = [sys.executable, "-c", "import sys; from tests.sweeps import toy; toy.main(*sys.argv[1:])"]
    environment |= {
        "PYTHONPATH": str(toy.PROJECT_CONF.parent),
        "TMPDIR": str(Path.cwd()),
        "TOY_WITHOUT_TORCH": "1",
    }
    return subprocess.run(
        [*command, *arguments], env=os.environ | environment, capture_output=True, text=True
    )


def test_a_run_records_what_and_where():
    toy.main("seed=3", "hydra.run.dir=run")
    (record,) = records("run")
    assert (record.status, record.overrides, record.choices) == ("finished", ["seed=3"], {"logger": "csv"})
    assert (record.outcome.score, record.outcome.data_digest) == (33, "digest")
    assert "${" not in record.config["data_dir"]
    assert record.provenance["packages"]["torch"].startswith("2.")
    assert record.provenance["hardware"]["cores"] >= 1


def test_the_commit_is_the_checkouts_own(tmp_path):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=tmp_path, text=True).strip()

    (tmp_path / "code.py").write_text("", encoding="utf-8")
    git("init", "-q"), git("add", "."), git("commit", "-qm", "Start")
    assert source_version(tmp_path) == {"commit": git("rev-parse", "HEAD"), "modified": False}
    (tmp_path / "code.py").write_text("edited", encoding="utf-8")
    assert source_version(tmp_path)["modified"]
    (tmp_path / "site-packages").mkdir()
    assert source_version(tmp_path / "site-packages")["commit"] != git("rev-parse", "HEAD")


@pytest.mark.slow
def test_a_failure_stops_no_other_job_and_a_rerun_does_only_what_is_unfinished():
    with pytest.raises(VQAError, match="smoke and fire"):
        toy.main("-m", "plan=crash_once,succeed", "seed=0")
    failed, finished = records("multirun/sweep")
    assert (failed.status, failed.error, finished.status) == (
        "failed",
        "Unpicklable: smoke and fire",
        "finished",
    )
    assert "toy.py" in failed.traceback

    toy.main("-m", "plan=succeed,succeed", "seed=0,1")
    toy.main("-m", "plan=crash_once,succeed", "seed=0")
    done = [(call["plan"], call["seed"], call["resume"]) for call in toy.calls(".")]
    assert done[2:] == [("succeed", 1, False), ("crash_once", 0, True)]
    assert [record.status for record in records(".")] == ["finished"] * 3


@pytest.mark.slow
def test_a_finished_job_returns_its_score_to_the_sweeper(monkeypatch):
    scores = []
    run_job = toy.run_job
    monkeypatch.setattr(toy, "run_job", lambda *arguments: scores.append(run_job(*arguments)))
    toy.main("-m", "seed=1,2")
    toy.main("-m", "seed=1,2", "logger=wandb")  # another logger is not another job
    assert (scores, len(toy.calls("."))) == ([31, 32, 31, 32], 2)


def test_a_job_is_trained_again_when_its_code_changes_and_not_for_a_comment(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("my_model.py").write_text("import json\nfrom my_layers import WIDTH", encoding="utf-8")

    def jobs_run(layers):
        Path("my_layers.py").write_text(layers, encoding="utf-8")
        importlib.invalidate_caches()
        toy.main("-m", "+model._target_=my_model.Mine")
        return len(toy.calls(".")), records(".")[0].code_digest

    first = jobs_run("WIDTH = 8")
    assert jobs_run('"""My layers."""\n\nWIDTH = 8  # enough') == first
    count, digest = jobs_run("WIDTH = 16")
    assert count == 2 and digest != first[1]


def test_a_job_is_found_by_its_configuration_however_that_was_typed():
    toy.main("-m", "seed=0", "hydra.sweep.dir=sweep")
    toy.main("-m", "plan=succeed", "hydra.sweep.dir=sweep")
    assert len(toy.calls(".")) == len(records(".")) == 1


@pytest.mark.slow
def test_other_data_is_another_job(monkeypatch):
    for folder in ("small", "full"):
        monkeypatch.setenv("VQA_DATA_DIR", folder)
        toy.main("-m", "seed=0")
    assert {record.config["data_dir"] for record in records(".")} == {"small", "full"}


@pytest.mark.slow
def test_a_folder_with_other_settings_is_left_alone():
    numbered = ["-m", "hydra.sweep.dir=sweep", "hydra.sweep.subdir=0"]
    toy.main(*numbered, "seed=0")
    with pytest.raises(VQAError, match="other settings"):
        toy.main(*numbered, "seed=1")
    assert records(".")[0].outcome.score == 30


def test_ctrl_c_ends_the_sweep():
    with pytest.raises(KeyboardInterrupt):
        toy.main("-m", "plan=interrupt,succeed")
    assert [(record.status, record.error) for record in records(".")] == [("failed", "interrupted")]


@pytest.mark.slow
def test_a_requeued_slurm_job_resumes(monkeypatch):
    for _ in range(2):
        with pytest.raises(toy.Unpicklable):
            toy.main("plan=crash_once", "hydra.run.dir=run")
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    toy.main("plan=crash_once", "hydra.run.dir=run")
    assert [call["resume"] for call in toy.calls(".")] == [False, False, True]


def test_only_the_first_rank_writes_the_record(monkeypatch):
    monkeypatch.setenv("SLURM_PROCID", "1")
    toy.main("-m", "logger=wandb")
    assert (len(toy.calls(".")), records(".")) == (1, [])


@pytest.mark.slow
def test_joblib_gives_each_job_a_free_gpu_however_long_the_others_take():
    joblib = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=3"]
    done = launch("-m", *joblib, "plan=outlast", "seed=0,1,2,3", FAKE_GPUS="a b")
    assert done.returncode == 0, done.stderr
    calls = toy.calls(".")
    assert sorted(call["seed"] for call in calls) == [0, 1, 2, 3]
    assert {call["gpu"] for call in calls} == {0, 1}
    for first, second in itertools.combinations(calls, 2):
        assert (
            first["gpu"] != second["gpu"]
            or first["end"] <= second["start"]
            or second["end"] <= first["start"]
        )
    assert {call["start_method"] for call in calls} == {"spawn"}  # under "loky", loader workers cannot start


@pytest.mark.slow
def test_submitit_runs_the_other_jobs_when_one_fails():
    done = launch("-m", "hydra/launcher=submitit_local", "plan=crash_once,succeed")
    assert "smoke and fire" in done.stderr
    assert [record.status for record in records("multirun/sweep")] == ["failed", "finished"]


@pytest.mark.slow
def test_no_gpu_is_leased_for_the_cpu_or_for_several_devices(monkeypatch):
    monkeypatch.setenv("FAKE_GPUS", f"test-{os.getpid()}")
    toy.main("-m", "trainer.accelerator=auto,cpu", "trainer.devices=1,2")
    assert [call["gpu"] for call in toy.calls(".")] == [0, None, None, None]


def test_a_killed_job_gives_its_gpu_back(tmp_path):
    code = (
        "import pathlib, sys; from vqa.runs.gpus import lease_gpu\n"
        "with lease_gpu(['5'], pathlib.Path()): print(flush=True); sys.stdin.read()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        with gpus.lease_gpu(["5", "6"], tmp_path) as index:
            assert index == 1
        holder.send_signal(getattr(signal, "SIGKILL", signal.SIGTERM))
        holder.wait()
    with gpus.lease_gpu(["5", "6"], tmp_path) as index:
        assert index == 0


def test_gpus_go_by_their_machine_wide_names(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr("torch.cuda.get_device_properties", lambda index: Mock(uuid=f"card-{index + 3}"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")  # what every job of a Slurm node sees
    assert gpus.visible_gpus() == ["card-3", "card-4"]


@pytest.mark.slow
def test_a_failed_job_keeps_nothing_alive(monkeypatch):
    """Hydra holds each job's exception until the sweep ends."""
    stores = weakref.WeakSet()

    def fail_once(cfg, job):
        gc.collect()
        assert not stores
        store = Mock()
        stores.add(store)
        return toy.Outcome(1 / cfg.seed, {}, 0, 0, "digest")

    monkeypatch.setattr(toy, "work", fail_once)
    with pytest.raises(VQAError, match="ZeroDivisionError"):
        toy.main("-m", "seed=0,1")
    assert [record.status for record in records(".")] == ["failed", "finished"]


def test_a_long_name_keeps_its_short_parts():
    overrides = [f"data.columns.{key}=a long heading" for key in ("image", "question", "answer")]
    assert "memory-lrua_seed-2_" in naming.job_name([*overrides, "seed=2", "memory=lrua"], {})


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.text(max_size=300), st.text(max_size=300))
def test_any_value_gives_a_short_folder_that_hydra_can_parse(first, second):
    names = [naming.job_name([f"data.questions={text}"], {"questions": text}) for text in (first, second)]
    assert (names[0] == names[1]) == (first == second)
    for name in [*names, naming.sweep_name([f"experiment={first}"])]:
        assert re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,80}", name)
        assert OverridesParser.create().parse_override(f"checkpoint={name}/a").value() == f"{name}/a"
