"""The real W&B client, offline or against a server on this machine."""

import json
import os
import shlex
import sys
from pathlib import Path

import pytest

from tests.sweeps import toy
from tests.sweeps.wandb_files import offline_runs
from vqa.cli import dashboard
from vqa.errors import VQAError
from vqa.reporting import wandb_run

OFFLINE = ("logger=wandb", "logger.offline=true")
MADE_UP_KEY = "0" * 40


@pytest.mark.slow
def test_each_job_is_one_closed_run_and_keeps_its_id_when_resumed(wandb_client):
    sweep = ("-m", *OFFLINE, "note=first", "plan=crash_once,succeed")
    with pytest.raises(VQAError, match="smoke and fire"):
        toy.main(*sweep)
    crashed, finished = offline_runs(".")
    assert (crashed.name, finished.name) == ("note=first plan=crash_once", "note=first plan=succeed")
    assert (crashed.exit_code, finished.exit_code) == (1, 0)
    assert crashed.group == finished.group == "note-first"
    assert crashed.id != finished.id
    assert (finished.config["plan"], "${" in finished.config["data_dir"]) == ("succeed", False)
    assert [(row["train/loss"], row["trainer/global_step"]) for row in finished.history] == [(0.5, 7)]
    assert (finished.summary["best/accuracy"], finished.summary["parameters"]) == (30, 1000)

    toy.main(*sweep)
    assert [(run.id, run.exit_code) for run in offline_runs(".")][2:] == [(crashed.id, 0)]
    assert wandb_client.requests == []


@pytest.mark.slow
def test_the_resume_key_keeps_the_id_and_a_fresh_start_does_not(wandb_client):
    toy.main(*OFFLINE, "hydra.run.dir=first")
    Path("first/checkpoints").mkdir()
    Path("first/checkpoints/last.ckpt").touch()
    toy.main(*OFFLINE, "hydra.run.dir=second", "resume=first/checkpoints/last.ckpt")
    toy.main(*OFFLINE, "hydra.run.dir=second")
    first, resumed, fresh = offline_runs(".")
    assert first.id == resumed.id != fresh.id


def test_without_a_login_it_says_what_to_do_and_never_prompts(wandb_client, monkeypatch):
    monkeypatch.setattr("wandb.errors.term.can_use_terminput", lambda: True)
    monkeypatch.setattr("wandb.errors.term.terminput", lambda *_, **__: pytest.fail("prompted"))
    with pytest.raises(VQAError, match=r"wandb login.*logger\.offline=true"):
        toy.main("logger=wandb")
    with pytest.raises(SystemExit, match="wandb login"):
        dashboard.main(["team"])
    assert (toy.calls("."), wandb_client.requests) == ([], [])


def test_wandbs_own_offline_switch_needs_no_login(wandb_client):
    os.environ["WANDB_MODE"] = "offline"
    toy.main("logger=wandb")
    assert [run.exit_code for run in offline_runs(".")] == [0]


@pytest.mark.slow
def test_the_dashboard_is_sent_with_its_panels_and_its_sweep(wandb_client, capsys):
    os.environ["WANDB_API_KEY"] = MADE_UP_KEY
    group = """it's a "sweep" == 1"""
    dashboard.main(["team", "--project", "ablations", "--group", group])
    (sent,) = [request["variables"] for request in wandb_client.requests if "upsertView" in request["query"]]
    assert (sent["entityName"], sent["projectName"]) == ("team", "ablations")
    spec = json.loads(sent["spec"])["section"]
    sections = {section["name"]: len(section["panels"]) for section in spec["panelBankConfig"]["sections"]}
    assert sections == {"Results": 4, "Scores": 3, "Breakdowns": 4, "Training": 3, "Memory": 3, "Examples": 1}
    assert json.dumps(group) in json.dumps(spec["runSets"][0]["filters"])
    assert "/team/ablations?nw=abc" in capsys.readouterr().out


def test_a_refused_key_gets_a_message(wandb_client):
    os.environ["WANDB_API_KEY"] = MADE_UP_KEY
    wandb_client.status = 401
    with pytest.raises(SystemExit, match="did not save the dashboard"):
        dashboard.main(["team"])
    with pytest.raises(VQAError, match="could not start a run"):
        toy.main("logger=wandb")


@pytest.mark.slow
def test_the_dashboard_names_the_servers_reason(wandb_client):
    os.environ["WANDB_API_KEY"] = MADE_UP_KEY
    for refusal in [(403, "permission denied"), (404, "project not found"), (200, "entity not found")]:
        wandb_client.refusal = lambda request, reply=refusal: "upsertView" in request["query"] and reply
        with pytest.raises(SystemExit, match=f"{refusal[1]}\n.*team/vqa must exist"):
            dashboard.main(["team"])


def test_the_dashboard_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb_workspaces", None)
    with pytest.raises(SystemExit, match=r"pip install .*\[dashboard\]"):
        dashboard.main(["team"])


def online_run(folder, run_id):
    os.environ["WANDB_API_KEY"] = MADE_UP_KEY
    folder.mkdir()
    keys = {"name": "job", "group": None, "config": {}, "project": "vqa", "entity": None, "offline": False}
    return wandb_run.wandb_run(folder, run_id=run_id, **keys)


@pytest.mark.slow
def test_an_outage_does_not_hold_the_job_and_the_line_to_upload_is_given(wandb_client, monkeypatch, caplog):
    monkeypatch.setattr(wandb_run, "FINISH_TIMEOUT", 0.2)
    with online_run(Path("my run"), "abc") as run:
        wandb_client.status = 503
        run.log({"train/loss": 1})
    *command, folder = shlex.split(caplog.messages[-1].partition("later with: ")[2])
    assert command == ["wandb", "sync"]
    assert Path(folder).is_absolute() and Path(folder, "run-abc.wandb").is_file()


@pytest.mark.slow
@pytest.mark.parametrize("status", [409, 410])  # the client retries the first until its time is up
def test_a_run_that_was_deleted_on_the_site_goes_on_under_a_new_id(wandb_client, caplog, status):
    def refusal(request):
        if "upsertBucket" in request.get("query", "") and request["variables"].get("name") == "old":
            return status, "run old was previously created and deleted; try a new run id"

    os.environ.update(WANDB_INIT_TIMEOUT="2", WANDB_FINISH_TIMEOUT="0.2")
    wandb_client.refusal = refusal
    with online_run(Path("run"), "old") as run:
        assert run.id != "old"
        assert f"old was deleted on Weights & Biases, so this job goes on as {run.id}" in caplog.text
