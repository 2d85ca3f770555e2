"""run.json: what a run was asked to do, where it ran, and how it ended."""

import json
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from vqa.errors import VQAError
from vqa.files import replacing
from vqa.migrations.settings import upgrade_record, with_later_keys

FORMAT = 2
FILE_NAME = "run.json"
INTERRUPTED = "interrupted"  # the error of a run that a signal stopped


@dataclass(frozen=True)
class Outcome:
    """What a finished run reports."""

    score: float | None  # validation accuracy in percent; None without a validation split
    summary: dict[str, Any]  # the best checkpoint's validation scores, as in metrics.json
    parameters: int
    training_seconds: float
    data_digest: str  # of the question files


@dataclass
class RunRecord:
    config: dict[str, Any]  # resolved
    overrides: list[str] = field(default_factory=list)
    choices: dict[str, str | None] = field(default_factory=dict)  # config group -> option
    status: Literal["running", "finished", "failed"] = "running"  # a killed run stays "running"
    started: str = ""
    provenance: dict[str, Any] = field(default_factory=dict)
    wandb_id: str | None = None
    outcome: Outcome | None = None
    error: str | None = None
    traceback: str | None = None
    code_digest: str | None = None  # of the model's source; None in a record of format 1
    data_digests: list[str | None] | None = None  # of the question files and the images, once they are read

    @property
    def was_interrupted(self) -> bool:
        return self.status == "running" or self.error == INTERRUPTED

    def write(self, folder: Path) -> None:
        text = json.dumps({"format": FORMAT, **asdict(self)}, indent=2, default=str)
        with replacing(folder / FILE_NAME) as temporary:
            temporary.write_text(text + "\n", encoding="utf-8")


def read_record(folder: Path) -> RunRecord | None:
    """The record in `folder`, or None if no run has started there."""
    path = folder / FILE_NAME
    if not path.is_file():
        return None
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] > FORMAT:
            raise VQAError(f"{path} was written by a newer version of this package. Upgrade to read it.")
        if stored["format"] < FORMAT:
            upgrade_record(stored)
        stored["config"] = with_later_keys(stored["config"])
        record = RunRecord(**{key.name: stored[key.name] for key in fields(RunRecord)})
        if stored["outcome"] is not None:
            known = stored["outcome"].keys() & {key.name for key in fields(Outcome)}
            record.outcome = Outcome(**{key: stored["outcome"][key] for key in known})
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise VQAError(
            f"{path} is damaged or is not a run's record ({type(error).__name__}: {error}). "
            "Move that folder away, and run its job again."
        ) from error
    return record
