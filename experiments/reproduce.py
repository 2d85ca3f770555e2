"""`make reproduce`: the runs behind docs/results/, and the tables there.

It needs each table's data set under $VQA_DATA_DIR. Started again, it does only what is unfinished.
Every setting was chosen on validation; the test split is scored once a table's runs have ended.
"""

import argparse
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SWEEPS, TABLES = ROOT / "multirun" / "reproduce", ROOT / "docs" / "results"
_PART_OF_A_LONG_BREAKDOWN = re.compile(r"### .* \(\d+ to \d+ of \d+\)\n")  # such as VQA's question types
SEEDS = "seed=0,1,2"
SIGLIP_ENSEMBLE = "experiment=best fusion_model=null model.members=3 model.word_grounding=true"
UNBOOSTED = "experiment=best model.fusion_boost=0"


@dataclass(frozen=True)
class Table:
    sweeps: list[str]  # the overrides of each
    baseline: str | None = None
    split: str = "test"


def _defaults(data: str, *more: str) -> Table:
    """Each model with nothing but `data=`."""
    sweeps = [f"model=blind,san,memvqa,recall data={data} {SEEDS}", f"{SIGLIP_ENSEMBLE} data={data} {SEEDS}"]
    return Table([*sweeps, *more], "model=blind")


def _best(data: str, recipe: str = "experiment=best") -> Table:
    return Table([f"{choice} data={data} {SEEDS}" for choice in (recipe, "model=recall")], "model=recall")


def _memory_on_and_off(data: str) -> list[str]:
    """Six seeds of each, as three leave their difference too uncertain."""
    return [f"model=memvqa data={data} seed=3,4,5", f"model=memvqa data={data} memory=none {SEEDS},3,4,5"]


VISUAL7W = f"data=visual7w backbone=dinov2_small {SEEDS}"
PLAIN_ADAM = "optim.name=adam optim.weight_decay=0.0 optim.warmup=0.0"
PLAN = {
    "cocoqa": Table([f"model=blind,san,memvqa data=cocoqa {SEEDS}"], "model=san"),
    "cocoqa_san": Table(
        [f"experiment=san_table3 profile=small_data encoder=cnn,lstm attention.layers=1,2,3 {SEEDS}"],
        "attention.layers=1",
    ),
    "vqa": Table([f"model=blind,memvqa data=vqa answers=3000 {SEEDS}"], "model=blind", "val"),
    "vqa_memory": Table(
        [f"experiment=memvqa_table2 backbone=vgg16 answers=100,300,1000 memory=none,lrua {SEEDS}"],
        "memory=none",
        "val",
    ),
    "san_all": Table([f"experiment=san_table1 encoder=cnn,lstm attention.layers=2 {SEEDS}"]),
    "san_reduced": Table([f"experiment=san_table2 encoder=cnn,lstm attention.layers=2 {SEEDS}"]),
    "daquar": _defaults("daquar", *_memory_on_and_off("daquar")),
    "slake": _defaults("slake"),
    "vqa_med": _defaults("vqa_med", *_memory_on_and_off("vqa_med")),
    "best_daquar": _best("daquar"),
    "best_slake": _best("slake"),
    "best_vqa_med": _best("vqa_med", UNBOOSTED),
    "best_cocoqa": _best("cocoqa"),
    "ungrouped": Table([f"experiment=daquar_san questions_per_image=1 {SEEDS}"]),
    "visual7w": Table(
        [
            f"model=recall memory=none attention=dot,none {VISUAL7W}",
            f"experiment=daquar_memvqa {PLAIN_ADAM} trainer.max_epochs=12 {VISUAL7W}",
        ],
        "model=memvqa",
    ),
}
# Modules of this package. Some of them use the tables' runs.
STUDIES = (
    "paper_claims",
    "epoch_on_test",
    "memory_read",
    "rare_answers",
    "teaching",
    "few_questions",
    "best_parts",
    "new_wordings",
    "rewording",
)
# These come last, as the whole sets need a GPU.
ON_COCO = {"cocoqa", "cocoqa_san", "best_cocoqa", "vqa", "vqa_memory", "paper_claims"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", action="append", choices=[*PLAN, *STUDIES], help="one table; may be repeated"
    )
    parser.add_argument("--no-test", action="store_true", help="train, and leave the test split alone")
    options = parser.parse_args()
    for name in options.only or sorted([*PLAN, *STUDIES], key=lambda name: name in ON_COCO):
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
    out, table = ROOT / "reports" / "reproduce" / name, PLAN[name]
    options = ["--split", table.split, "--out", str(out)]
    if table.baseline:
        options += ["--baseline", table.baseline]
    _python("-c", "from vqa.cli.report import main; main()", str(SWEEPS / name), *options)
    TABLES.mkdir(exist_ok=True)
    sections = re.split(r"(?m)^(?=### )", (out / "report.md").read_text(encoding="utf-8"))
    tables = "".join(section for section in sections if not _PART_OF_A_LONG_BREAKDOWN.match(section))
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
