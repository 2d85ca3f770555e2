"""Runs an export's answer.py in a process of its own, and compares what it prints with the checkpoint."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from vqa.answerer import Answerer
from vqa.batching.vocabulary import RESERVED
from vqa.errors import VQAError
from vqa.result import Result

NEW_WORDS = ["zebroid", "crème", "猫", "-3.5", "<"]
RISK = 0.2


def check(folder: Path, answerer: Answerer, tolerance: float) -> tuple[int, float]:
    """Returns the number of answers compared, and their largest difference in probability or confidence.

    A checkpoint holds no image or question, so these are made up: blotches, and words that it knows or not.
    """
    chance = np.random.default_rng(0)
    vocabulary = answerer.vocabulary
    words = chance.choice(vocabulary.words[len(RESERVED) :], 16).tolist()
    questions = [f"{' '.join(part)} ?" for part in (words[:1], words[1:4], words, [*words[:2], *NEW_WORDS])]
    # The leading spaces keep a word such as -5 from being read as an option.
    questions = [f" {question}" for question in questions]
    answers = dict.fromkeys([*vocabulary.answers[:2], vocabulary.answers[-1], NEW_WORDS[0]])
    top = len(vocabulary.answers) + len(answers)
    risk = RISK if answerer.model.assessor.calibrations else None
    differences = []
    with tempfile.TemporaryDirectory() as temporary:
        image = Path(temporary, "image.png")
        for choices in ([], [f" {answer}" for answer in answers]):
            blotches = Image.fromarray(chance.integers(256, size=(6, 8, 3), dtype=np.uint8))
            blotches.resize((320, 240)).save(image)
            options = [f"--top={top}", f"--threads={torch.get_num_threads()}"]
            options += [f"--risk={risk}"] if risk else []
            options += ["--choices", *choices] if choices else []
            printed = _run(folder, str(image), *questions, *options)
            for found, expected in zip(
                printed, answerer.ask(image, questions, choices, top, risk), strict=True
            ):
                differences.append(_compare(found, expected, tolerance))
    return len(differences), max(differences)


def _run(folder: Path, *arguments: str) -> list[dict[str, Any]]:
    # -B, because compiled files would hold this machine's paths.
    command = [sys.executable, "-B", str(folder / "answer.py"), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise VQAError(f"The export does not run, so nothing was written: {reason}")
    return [json.loads(line) for line in done.stdout.splitlines()]


def _compare(found: dict[str, Any], expected: Result, tolerance: float) -> float:
    probabilities = dict(found["top"])
    differences = {  # the first is the share of the probability that has moved to other answers
        "probabilities": sum(abs(probabilities.get(text, 0) - p) for text, p in expected.top) / 2,
        "confidence": abs(found["confidence"] - expected.confidence),
    }
    wrong = [f"{name} by {size:.3f}" for name, size in differences.items() if not size <= tolerance]
    wrong += [
        key for key in ("words", "calibrated", "warnings", "notes") if found[key] != getattr(expected, key)
    ]
    if wrong:
        raise VQAError(
            f"The export differs from the checkpoint ({', '.join(wrong)}), so nothing was written."
        )
    return max(differences.values())
