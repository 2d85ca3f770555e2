"""Run folders as training leaves them, with scores that a test chooses."""

import csv
import json

import numpy as np

from vqa.cli.report import main
from vqa.runs.record import Outcome, RunRecord

QUESTIONS = 240  # four an image; every third has a rare answer
RARE = np.arange(QUESTIONS) % 3 == 0


def coin_flips(chance, seed):
    return (np.random.default_rng(seed).random(QUESTIONS) < chance).astype(float)


def write_run(
    folder, scores=None, *, seed=0, status="finished", error=None, digest="abc", started="1", **settings
):
    """`settings` are groups or top-level keys. Without `scores`, the run had no validation split."""
    choices = {"model": "san", "encoder": "cnn", "attention": "stacked", "memory": "none", "data": "daquar"}
    overrides = [f"{key}={value}" for key, value in settings.items()]
    choices |= {group: settings.pop(group) for group in list(choices) if group in settings}
    config = {
        "seed": seed,
        "answers": None,
        "data": {"name": choices["data"], "single_answer": True},
        "backbone": {"name": settings.pop("backbone", "dinov2_small"), "size": None, "weights": None},
        "attention": {"layers": 2},
        "encoder": {"_target_": choices["encoder"]},
        "logger": {"name": "csv"},
    } | settings
    folder.mkdir(parents=True)
    summary = {} if scores is None else write_scores(folder, "val", scores, choices["data"])
    outcome = (
        Outcome(summary.get("accuracy"), summary, 1_234_567, 90.0, digest) if status == "finished" else None
    )
    RunRecord(config, overrides, choices, status, started, outcome=outcome, error=error).write(folder)

    (folder / "log").mkdir()
    lines = ["epoch,step,train/loss,val/accuracy"]
    for epoch in range(4):
        accuracy = summary.get("accuracy", 0) * (1 - 0.5**epoch / 2)
        lines += [
            f"{epoch},{epoch * 10},{3 / (epoch + 1) + seed / 10},",
            f"{epoch},{epoch * 10 + 9},,{accuracy}",
        ]
    (folder / "log" / "metrics.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return folder


def write_scores(folder, split, scores, data="daquar"):
    folder.mkdir(exist_ok=True)
    accuracy = 100 * float(np.mean(scores))
    types = {"color": {"accuracy": accuracy, "count": QUESTIONS}}
    summary = {"accuracy": accuracy, "wups_0.9": accuracy + 5, "by_question_type": types}
    (folder / "metrics.json").write_text(json.dumps({split: summary}), encoding="utf-8")
    rows = [
        {
            "question_id": i,
            "image": f"{data}/{i // 4}",
            "question": "?",
            "score": s,
            "seen": 5 if RARE[i] else 500,
        }
        for i, s in enumerate(map(float, scores))
    ]
    (folder / "predictions.jsonl").write_text(
        "".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8"
    )
    return summary


def report(out, *arguments):
    """Runs vqa-report, and gives the rows of its CSV file."""
    main([*map(str, arguments), "--out", str(out)])
    with (out / "report.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))
