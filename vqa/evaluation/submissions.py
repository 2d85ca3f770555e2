"""Results files in the formats of the benchmarks' own scorers and servers."""

import json
import logging
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vqa.data.dataset import Dataset
from vqa.data.example import Example
from vqa.data.visual7w import Visual7W
from vqa.data.vqa_challenge import OFFICIAL_NAMES, TASK_NAMES, VQA, VQA2
from vqa.errors import VQAError
from vqa.evaluation.matching import match
from vqa.evaluation.predictions import Prediction
from vqa.files import replacing

log = logging.getLogger(__name__)

_METHOD = "lightningvqa"  # the v1 server wants a method's name in the file's


def write_submissions(
    folder: Path, dataset: Dataset, split: str, examples: Sequence[Example], predictions: Sequence[Prediction]
) -> list[Path]:
    """Write the official results files, if the split is one that an official scorer knows."""
    if split == "train":
        return []
    if isinstance(dataset, Visual7W):
        return _visual7w(folder, split, examples, predictions)
    if isinstance(dataset, VQA) and dataset.parts(split) == [split] and split in OFFICIAL_NAMES:
        # Checked against the questions file itself: `examples` may be only a part of it.
        official = examples if split == "val" else dataset.read(split)
        return _vqa(folder, dataset, split, official, predictions)
    return []


def _vqa(
    folder: Path, dataset: VQA, split: str, examples: Sequence[Example], predictions: Sequence[Prediction]
) -> list[Path]:
    predictions = _complete(examples, predictions)
    paths = []
    for task in dataset.tasks:
        answers = [(p.answer or "") if task == dataset.task else getattr(p, task) for p in predictions]
        if None in answers:
            continue
        records = []
        for example, answer in zip(examples, answers, strict=True):
            if task == "multiple_choice" and answer not in example.choices:
                raise VQAError(
                    f"No results file was written: {answer!r} is not a candidate of question "
                    f"{example.question_id}. Restore any images that were skipped."
                )
            records.append({"question_id": example.question_id, "answer": answer})
        stem = f"{dataset.prefix or 'vqa_'}{TASK_NAMES[task]}_mscoco_{OFFICIAL_NAMES[split]}"
        paths.append(path := _write(folder / f"{stem}_{_METHOD}_results.json", records))
        if task == dataset.task and split != "val" and not isinstance(dataset, VQA2):
            with replacing(folder / "results.zip") as temporary, zipfile.ZipFile(temporary, "w") as archive:
                archive.write(path, path.name, zipfile.ZIP_DEFLATED)
            paths.append(folder / "results.zip")
    if isinstance(dataset, VQA2) and split == "test-dev":
        log.warning("The VQA v2 server is reported to want split=test in every phase, Test-Dev included.")
    return paths


def _visual7w(
    folder: Path, split: str, examples: Sequence[Example], predictions: Sequence[Prediction]
) -> list[Path]:
    records = [
        {"qa_id": e.question_id, "question": e.question, "candidates": [{"answer": p.answer or ""}]}
        for e, p in zip(examples, _complete(examples, predictions), strict=True)
    ]
    return [_write(folder / f"visual7w_{split}_results.json", records)]


def _complete(examples: Sequence[Example], predictions: Sequence[Prediction]) -> list[Prediction]:
    matching = match(examples, predictions)
    if faults := matching.describe():
        raise VQAError(
            f"No results file was written, as the answers have {faults}. "
            "It needs each question once; restore any images that were skipped."
        )
    return matching.predictions


def _write(path: Path, records: list[dict[str, Any]]) -> Path:
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(records), encoding="utf-8")
    return path
