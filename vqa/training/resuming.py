"""Which run to continue, and whether the settings allow it."""

import logging
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vqa.checkpoint import ModelConfig, damage_reported, read_checkpoint
from vqa.errors import VQAError
from vqa.training.lightning_fixes import set_earlier_log_aside

log = logging.getLogger(__name__)


@dataclass
class ResumedRun:
    path: Path  # its last.ckpt
    config: ModelConfig
    plan: dict[str, Any]
    was_validated: bool
    cpu_bf16: bool

    @classmethod
    def find(cls, resume: bool | str | None, folder: Path) -> "ResumedRun | None":
        """`true` continues the run in `folder` if there is one, so that a job script can always say it."""
        if not resume:
            return None
        path = folder if resume is True else Path(resume).expanduser()
        if resume is True or path.is_dir():
            path = path / "checkpoints" / "last.ckpt"
        if resume is True and not path.exists():
            log.warning("%s has no checkpoint to resume from, so training starts afresh.", folder)
            return None
        contents = read_checkpoint(path)
        if "run" not in contents and path.name == "last.ckpt":
            return None  # a model without weights, which is made anew
        if "run" not in contents:
            raise VQAError(
                f"{path} holds a model but no state of a run. Resume from last.ckpt, or use init_from."
            )
        with damage_reported(path):
            run = contents["run"]
            config = ModelConfig.from_header(contents["vqa"])
            return cls(path, config, run["plan"], run["best_accuracy"] is not None, run["cpu_bf16"])

    @property
    def best(self) -> Path:
        best = self.path.with_name("best.ckpt")
        return best if best.exists() else self.path

    def refuse_changes(self, config: ModelConfig, plan: dict[str, Any], ignore: str | None = None) -> None:
        then = self.config.identity() | self.plan
        now = config.identity() | plan
        if changed := [key for key in then if key != ignore and then[key] != now.get(key)]:
            raise VQAError(
                f"{self.path} was trained with other settings ({', '.join(changed)}). Resume with the same "
                "ones, or start a new run from its weights with init_from."
            )


def clear_earlier_run(folder: Path, resumed: ResumedRun | None) -> None:
    """No file of an earlier run in this folder may pass for this run's."""
    checkpoints = folder / "checkpoints"
    continues_here = resumed is not None and resumed.path.parent.resolve() == checkpoints.resolve()
    set_earlier_log_aside(folder, keep=continues_here)
    for name in ("metrics.json", "predictions.jsonl"):
        (folder / name).unlink(missing_ok=True)
    checkpoints.mkdir(parents=True, exist_ok=True)
    if not continues_here:
        for name in ("best.ckpt", "last.ckpt"):
            (checkpoints / name).unlink(missing_ok=True)
    if resumed and not (checkpoints / "best.ckpt").exists():
        shutil.copyfile(resumed.best, checkpoints / "best.ckpt")
