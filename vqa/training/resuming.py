"""The checkpoint that a run continues from, and whether the settings and the data allow it."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vqa.checkpoint import ModelConfig, damage_reported, read_checkpoint
from vqa.errors import VQAError
from vqa.runs.folder import run_folder
from vqa.runs.naming import other_data, other_settings
from vqa.runs.record import read_record


@dataclass
class ResumedRun:
    path: Path  # its last.ckpt
    config: ModelConfig
    plan: dict[str, Any]
    was_validated: bool
    cpu_bf16: bool
    finished_at: int | None  # the step, if the run was scored there

    @classmethod
    def read(cls, path: Path) -> "ResumedRun | None":
        """None for a model without weights, which is made anew."""
        contents = read_checkpoint(path)
        if "run" not in contents and path.name == "last.ckpt":
            return None
        if "run" not in contents:
            raise VQAError(
                f"{path} holds a model but no state of a run. Resume from last.ckpt, or use init_from."
            )
        record = read_record(run_folder(path))
        with damage_reported(path):
            run = contents["run"]
            config = ModelConfig.from_header(contents["vqa"])
            step = contents["global_step"] if record and record.outcome else None
            return cls(path, config, run["plan"], run["best_accuracy"] is not None, run["cpu_bf16"], step)

    @property
    def best(self) -> Path:
        best = self.path.with_name("best.ckpt")
        return best if best.exists() else self.path

    def refuse_changes(self, config: ModelConfig, plan: dict[str, Any], ignore: str | None = None) -> None:
        """Compares what both runs know: an earlier release stored less, and the data is read last."""
        then = self.config.identity() | self.plan
        now = config.identity() | plan
        changed = [key for key in then if key != ignore and then[key] != now.get(key, then[key])]
        if data := [key for key in changed if key.startswith("training ")]:
            raise VQAError(other_data(run_folder(self.path), " and ".join(data)))
        if changed:
            raise VQAError(other_settings(self.path, changed))

    def carry_best_to(self, best: Path) -> None:
        """A run that continues in another folder takes its best checkpoint along."""
        if not best.exists():
            best.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self.best, best)
