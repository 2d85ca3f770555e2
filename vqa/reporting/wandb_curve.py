"""A run's risk-coverage curve as a W&B chart."""

from pathlib import Path
from typing import Any

import wandb

from vqa.evaluation.outputs import read_rows
from vqa.evaluation.reliability import risk_coverage_curve


def log_risk_coverage(run: Any, folder: Path) -> None:
    """From the validation answers in the run's folder, if it has any."""
    has_answers = (folder / "predictions.jsonl").is_file()
    if points := risk_coverage_curve(read_rows(folder) if has_answers else []):
        rows = [[100 * value for value in point] for point in points]
        table = wandb.Table(columns=["coverage", "risk", "confidence"], data=rows)
        title = "Validation error against the share answered, in percent"
        run.log({"risk_coverage": wandb.plot.line(table, "coverage", "risk", title=title)})
