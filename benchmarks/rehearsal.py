"""The section that rehearses VQA v1 at its true counts: from an empty folder to the test submission."""

import json
import tempfile
import time
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import rehearsed, stand_in
from benchmarks.figures import Figure, number
from benchmarks.processes import run_watched
from benchmarks.startup import LINEAR
from benchmarks.workloads import Bench, Workload
from vqa.cli.overrides import quote

TRAINING = [
    *("model=memvqa", "data=vqa", "answers=3000", "download=true", "trainer.max_epochs=1"),
    *("backbone=resnet18", "backbone.weights=random", "backbone.size=16", "backbone.layer=1"),
    *("sizes.embedding=8", "sizes.hidden=16", "sizes.attention=8"),
]


@dataclass(frozen=True)
class Stage:
    command: str
    name: str
    seconds: float
    memory: float  # GB, at the peak
    disk: float  # GB of data, cache and runs, at the end


def rehearsal(bench: Bench) -> Iterator[Figure]:
    scale = 0.002 if bench.quick else 1
    tenth = rehearse(bench, scale / 10)
    whole = rehearse(bench, scale)
    for stage, small in zip(whole, tenth, strict=True):
        sizes = f"memory {number(stage.memory)} GB, disk {number(stage.disk)} GB"
        detail = f"{sizes}; {number(small.seconds)} s at a tenth of the size"
        yield Figure(f"Rehearsal, {stage.command}.py: {stage.name}", stage.seconds, " s", detail)
    pictures = sum(stand_in.scaled_pictures(part, scale) for part in ("train2014", "val2014", "test2015"))
    size = f"{pictures * stand_in.QUESTIONS_PER_PICTURE:,} questions, {pictures:,} images"
    yield Figure("Rehearsal: peak memory", max(stage.memory for stage in whole), " GB", size, at_most=4)
    seconds = _without_start(whole)
    detail = f"{number(seconds)} and {number(_without_start(tenth))} s"
    what = "Rehearsal: time after imports, against a tenth of the size"
    yield Figure(what, seconds / _without_start(tenth), "x", detail, at_most=LINEAR)


def _without_start(stages: Sequence[Stage]) -> float:
    """Starting takes as long at any size, and would flatter the ratio."""
    return sum(stage.seconds for stage in stages if stage.name != rehearsed.START)


def rehearse(bench: Bench, scale: float) -> list[Stage]:
    root = Path(tempfile.mkdtemp(dir=bench.folder))
    archives = root / "archives"
    work = root / "work"
    work.mkdir()
    stand_in.write_archives(archives, scale)

    def arguments(command: str) -> list[str]:
        folders = {"data_dir": work / "data", "cache_dir": work / "cache", "hydra.run.dir": work / command}
        return [f"{key}={quote(str(folder))}" for key, folder in folders.items()]

    training = bench.arguments(Workload("VQA v1", TRAINING), *arguments("train"))
    evaluation = [
        f"checkpoint={quote(str(work / 'train/checkpoints/best.ckpt'))}",
        *("split=test", "download=true", f"trainer.accelerator={bench.device.type}"),
        *arguments("evaluate"),
    ]
    with stand_in.serving(archives, scale) as host:
        stages = _run("train", training, work, host) + _run("evaluate", evaluation, work, host)
    check_validation(work / "train", scale)
    check_submission(work / "evaluate", archives)
    return stages


def _run(command: str, arguments: Sequence[str], work: Path, host: Mapping[str, Any]) -> list[Stage]:
    line = ["-m", rehearsed.__name__, str(work), json.dumps(host), command, *arguments]
    launched = time.time()
    samples = run_watched(line, work / f"{command}.txt")

    stages = []
    for row in json.loads((work / f"{command}.json").read_text(encoding="utf-8")):
        began = row.get("began", launched)
        # The next sample too, so that the shortest stage has one.
        peak = max((memory for moment, memory in samples if began <= moment <= row["ended"] + 0.1), default=0)
        stages.append(Stage(command, row["name"], row["ended"] - began, peak / 1e9, row["disk"] / 1e9))
    return stages


def check_validation(run: Path, scale: float) -> None:
    scored = json.loads((run / "metrics.json").read_text(encoding="utf-8"))["val"]["questions"]
    asked = stand_in.scaled_pictures("val2014", scale) * stand_in.QUESTIONS_PER_PICTURE
    if scored != asked:
        raise RuntimeError(f"{scored:,} of {asked:,} validation questions were scored.")


def check_submission(folder: Path, archives: Path) -> None:
    """By the evaluation server's rules, against the questions as they were served."""
    with zipfile.ZipFile(archives / "Questions_Test_mscoco.zip") as archive:
        questions = json.loads(archive.read("MultipleChoice_mscoco_test2015_questions.json"))["questions"]
    choices = {question["question_id"]: question["multiple_choices"] for question in questions}
    name = "vqa_{}_mscoco_test2015_lightningvqa_results.json"
    with zipfile.ZipFile(folder / "results.zip") as archive:
        open_ended = json.loads(archive.read(name.format("OpenEnded")))
    multiple_choice = json.loads((folder / name.format("MultipleChoice")).read_bytes())
    for results in (open_ended, multiple_choice):
        if sorted(result["question_id"] for result in results) != sorted(choices):
            raise RuntimeError("The submission does not have each test question once.")
        if not all(isinstance(result["answer"], str) and result["answer"] for result in results):
            raise RuntimeError("The submission leaves a question unanswered.")
    if not all(result["answer"] in choices[result["question_id"]] for result in multiple_choice):
        raise RuntimeError("The submission has an answer that is not among its question's candidates.")
