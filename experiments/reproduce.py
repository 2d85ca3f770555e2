"""`make reproduce`: the runs behind docs/results/, and the tables there.

It needs DAQUAR under $VQA_DATA_DIR, and Visual7W for that table. Started again, it does only what is
unfinished. Every setting was chosen on validation; the test split is scored once a table's runs have ended.
"""

import argparse
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SWEEPS, TABLES = ROOT / "multirun" / "reproduce", ROOT / "docs" / "results"
SEEDS = "seed=0,1,2"


@dataclass(frozen=True)
class Table:
    sweeps: list[str]  # the overrides of each
    baseline: str | None = None


def _baselines(data: str) -> list[str]:
    return [f"model=blind data={data} {SEEDS}", f"model=guess data={data}"]


SAN, VISUAL7W = "experiment=daquar_san", f"data=visual7w backbone=dinov2_small {SEEDS}"
PLAN = {
    "daquar_all": Table(
        [f"{SAN} data=daquar encoder=cnn,lstm attention.layers=2,1 {SEEDS}", *_baselines("daquar")],
        "model=blind",
    ),
    "daquar_reduced": Table(
        [f"{SAN} data=daquar_reduced encoder=cnn,lstm {SEEDS}", *_baselines("daquar_reduced")], "model=blind"
    ),
    "memory": Table([f"experiment=daquar_memvqa memory=lrua,none answers=null,100 {SEEDS}"], "memory=none"),
    "resnet50": Table(
        [
            f"{SAN} backbone=resnet50",
            f"{SAN} backbone=resnet50 model.normalize=false optim.lr=4e-3 optim.weight_decay=1",
        ]
    ),
    "ungrouped": Table([f"{SAN} questions_per_image=1 {SEEDS}"]),
    "recall": Table(
        [
            f"model=recall data=daquar {SEEDS}",
            f"model=recall data=daquar memory=none model.grounding=false {SEEDS}",
            f"model=recall data=daquar memory=none encoder=lstm {SEEDS}",
        ],
        "memory=exemplar",
    ),
    "recall_refit": Table([f"model=recall data=daquar data.train_on=train+val {SEEDS}"]),
    "visual7w": Table(
        [
            f"model=recall memory=none attention=dot,none {VISUAL7W}",
            f"experiment=daquar_memvqa optim.schedule=cosine trainer.max_epochs=12 {VISUAL7W}",
        ],
        "model=memvqa",
    ),
}
STUDIES = ("rare_answers", "teaching")  # modules of this package, which build on the `recall` runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", action="append", choices=[*PLAN, *STUDIES], help="one table; may be repeated"
    )
    parser.add_argument("--no-test", action="store_true", help="train, and leave the test split alone")
    options = parser.parse_args()
    for name in options.only or [*PLAN, *STUDIES]:
        if name in STUDIES:
            _python("-m", f"experiments.{name}", "--split", "val" if options.no_test else "test")
            continue
        for sweep in PLAN[name].sweeps:
            train(SWEEPS / name, *sweep.split())
        if not options.no_test:
            _report(name)


def train(folder: Path, *overrides: str) -> None:
    _python("train.py", "-m", *overrides, f"hydra.sweep.dir={folder}")


def _report(name: str) -> None:
    out, baseline = ROOT / "reports" / "reproduce" / name, PLAN[name].baseline
    options = ["--split", "test", "--out", str(out), *(["--baseline", baseline] if baseline else [])]
    _python("-c", "from vqa.cli.report import main; main()", str(SWEEPS / name), *options)
    TABLES.mkdir(exist_ok=True)
    tables = (out / "report.md").read_text(encoding="utf-8")
    (TABLES / f"{name}.md").write_text(heading(name) + tables, encoding="utf-8")


def heading(name: str) -> str:
    commands = "".join(f"python train.py -m {sweep}\n" for sweep in PLAN[name].sweeps)
    method = "[Results](../results.md) has the method and the hardware."
    return f"# `{name}`\n\n{method}\n\n```sh\n{commands}```\n\n"


def _python(*arguments: str) -> None:
    if status := subprocess.run([sys.executable, *arguments], cwd=ROOT, check=False).returncode:
        raise SystemExit(status)


if __name__ == "__main__":
    main()
