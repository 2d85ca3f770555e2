"""A run's data set as it is today, and whether stored scores still hold for it."""

import contextlib
import logging
import os
from collections import defaultdict
from math import isclose
from pathlib import Path

from vqa.data.dataset import Dataset, scoring_of
from vqa.data.example import Example
from vqa.data.opening import open_dataset, with_absolute_paths
from vqa.errors import VQAError
from vqa.evaluation.outputs import read_rows
from vqa.evaluation.scores import accuracies
from vqa.reporting.sweep.rows import Run
from vqa.reporting.sweep.run_scores import SplitScores

log = logging.getLogger(__name__)


def recorded_folders(run: Run) -> dict[str, Path]:
    """The run's `data_dir` and `cache_dir`, where this machine has them."""
    named = {key: run.record.config.get(key) for key in ("data_dir", "cache_dir")}
    folders = {key: _started_in(run) / Path(name).expanduser() for key, name in named.items() if name}
    return {key: folder.absolute() for key, folder in folders.items() if folder.is_dir()}


def dataset_of(run: Run, trust: bool) -> Dataset:
    folders = recorded_folders(run)
    data_dir = folders.get("data_dir") or Path(os.environ.get("VQA_DATA_DIR", "data")).absolute()
    with contextlib.chdir(_started_in(run)):  # where the data's relative paths start
        settings = with_absolute_paths(run.record.config["data"], trust)
    return open_dataset(settings, data_dir, trust, folders.get("cache_dir"))


def is_current(run: Run, folder: Path, split: str, stored: SplitScores | None, trust: bool) -> bool:
    """Whether the evaluation in `folder` would come out the same today.

    The run's own validation scores stand unless an answer was corrected. Without the data, all scores stand.
    """
    is_own = folder == run.folder
    inputs = [run.checkpoint]
    try:
        dataset = dataset_of(run, trust)
        examples = dataset.read(split)
        images = {example.image for example in examples if not is_own}
        inputs += [*dataset.files(split), *map(dataset.image_path, images)]
    except (OSError, VQAError) as error:
        if not is_own:
            log.warning("%s is taken as it is, as its data cannot be read: %s", folder, error)
    else:
        held, corrected, gone = _compared(folder, dataset, examples)
        left_out = stored.summary.get("left_out_trained", 0) if stored else 0
        if corrected or (not is_own and (gone or held + left_out < len(examples))):
            return False
    if is_own or not run.checkpoint.is_file():
        return True
    written = (folder / "metrics.json").stat().st_mtime
    return all(path.stat().st_mtime <= written for path in inputs if path.is_file())


def _compared(folder: Path, dataset: Dataset, examples: list[Example]) -> tuple[int, int, int]:
    """How many stored rows score as they did, how many score otherwise, and how many have left the split."""
    by_content = defaultdict(list)
    for example in examples:
        by_content[example.image, example.question].append(example)
    verdicts = []
    for row in read_rows(folder):
        asked = by_content.get((row["image"], row["question"]), [])
        same = [example for example in asked if example.answer == row.get("truth")]
        scores = accuracies(scoring_of(dataset), dataset.task, [row.get("answer")] * len(same), same)
        verdicts.append(any(isclose(score, row.get("score", score)) for score in scores) if asked else None)
    return verdicts.count(True), verdicts.count(False), verdicts.count(None)


def _started_in(run: Run) -> Path:
    folder = Path(run.record.provenance.get("directory", "."))
    return folder if folder.is_dir() else Path()
