"""A Hydra program whose jobs do what `plan` says, and note what they were given in calls.jsonl."""

import json
import multiprocessing
import os
import sys
import time
from pathlib import Path
from unittest.mock import patch

import hydra

from vqa.cli.job import Outcome, run_job

TOY_CONF = Path(__file__).parent / "conf"
PROJECT_CONF = Path(__file__).resolve().parents[2] / "conf"


class Unpicklable(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def calls(root):
    path = Path(root) / "calls.jsonl"
    lines = path.read_text(encoding="utf-8").splitlines(keepends=True) if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("\n")]


def work(cfg, job):
    job.accept(["digest", None])
    call = {
        "seed": cfg.seed,
        "plan": cfg.plan,
        "gpu": job.gpu,
        "resume": bool(job.resume),
        "start": time.time(),
    }
    call["start_method"] = multiprocessing.get_start_method(allow_none=True)
    for logger in job.loggers:
        logger.log_metrics({"train/loss": 0.5 + cfg.seed}, step=7)
    if cfg.plan == "outlast":  # seed 0 holds its GPU until three others have come and gone
        deadline = time.time() + 120
        while cfg.seed == 0 and len(calls(".")) < 3 and time.time() < deadline:
            time.sleep(0.05)
        time.sleep(0.3)
    with Path("calls.jsonl").open("a", encoding="utf-8") as file:
        file.write(json.dumps(call | {"end": time.time()}) + "\n")
    if cfg.plan == "crash_once" and not job.resume:
        (job.folder / "checkpoints").mkdir(exist_ok=True)
        (job.folder / "checkpoints" / "last.ckpt").touch()
        raise Unpicklable("smoke", "fire")
    if cfg.plan == "interrupt":
        raise KeyboardInterrupt
    return Outcome(30.0 + cfg.seed, {"accuracy": 30.0 + cfg.seed}, 1000, 2.5, "digest")


def task(cfg):
    if "TOY_WITHOUT_TORCH" in os.environ:  # importing it would be most of a launched job's time
        patch("vqa.cli.job.provenance", dict).start()
        patch("vqa.runs.gpus._return_cached_memory").start()
    with (
        patch("vqa.runs.gpus.visible_gpus", lambda: os.environ.get("FAKE_GPUS", "").split()),
        patch("vqa.cli.job.changed_data", lambda config, digests: None),
    ):
        return run_job(cfg, lambda job: work(cfg, job))


def main(*arguments):
    argv = ["toy", "--config-dir", str(PROJECT_CONF), *arguments]
    with patch.object(sys, "argv", argv), patch.dict(os.environ, HYDRA_FULL_ERROR="1"):
        hydra.main(str(TOY_CONF), "toy", version_base="1.3")(task)()
