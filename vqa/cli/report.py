"""vqa-report: tables and plots from the folders of sweeps and runs."""

import argparse
import contextlib
import dataclasses
import io
import os
import re
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from vqa.cli.errors import friendly_errors
from vqa.errors import VQAError

if TYPE_CHECKING:
    from vqa.reporting.sweep.rows import Row, Run

EXAMPLES = """examples:
  vqa-report multirun/san_table1
  vqa-report multirun/memvqa_table2 --baseline memory=none
  vqa-report multirun/san_table1 --split test --predictions "Other system=answers.json" --out tables
"""


@friendly_errors
def main(argv: Sequence[str] | None = None) -> None:
    arguments = _parser().parse_args(argv)

    from vqa.reporting.sweep import formats
    from vqa.reporting.sweep.report import build_report
    from vqa.reporting.sweep.rows import find_runs, group_runs, select_baselines
    from vqa.reporting.sweep.tables import build_tables

    rows = group_runs(find_runs(arguments.folders))
    # What can be refused is refused before any checkpoint is evaluated.
    outside = _outside_rows(arguments.predictions, rows, arguments.split, arguments.trust)
    if arguments.baseline:
        select_baselines(rows + outside, arguments.baseline)
    name = arguments.folders[0].resolve().name
    folder = arguments.out or Path("reports") / name / arguments.split
    folder.mkdir(parents=True, exist_ok=True)

    for row in rows:
        _read_results(row, arguments.split, arguments.trust)
    title = ", ".join(path.resolve().name for path in arguments.folders)
    report = build_report(title, rows + outside, arguments.split, arguments.baseline)
    formats.write_report(report, folder)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a pipe on Windows lacks most letters
    print(formats.terminal(build_tables(report)))
    print(f"\nWrote {folder / 'report.html'}, and report.md, report.csv and report.tex beside it.")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="vqa-report",
        description="Compare runs: a row per configuration, with 95% intervals over seeds and images.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("folders", nargs="+", type=Path, metavar="SWEEP", help="a sweep's or a run's folder")
    parser.add_argument(
        "--baseline",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="subtract the nearest row with this setting, or an outside system's NAME; repeatable",
    )
    parser.add_argument(
        "--split",
        default="val",
        type=_split_name,
        help="another split, such as test, evaluates each best checkpoint into RUN/SPLIT/ (default: val)",
    )
    parser.add_argument(
        "--predictions",
        action="append",
        default=[],
        metavar="NAME=FILE",
        help="add an outside system's answers as a row; repeatable, and files with one NAME are its seeds",
    )
    parser.add_argument(
        "--trust", action="store_true", help="let the runs name outside classes, which runs their code"
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: reports/SWEEP/SPLIT")
    return parser


def _split_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w-]*", text):  # it becomes a folder's name
        raise argparse.ArgumentTypeError(f"{text!r} is not the name of a split, such as val or test")
    return text


def _read_results(row: "Row", split: str, trust: bool) -> None:
    from vqa.reporting.sweep.run_scores import read_scores

    for run in row.finished:
        if result := read_scores(run.folder if split == "val" else _evaluated(run, split, trust), split):
            if row.results and result.questions != row.results[0].questions:
                raise VQAError(
                    f"{run.folder} was scored on other {split} questions than the other seeds of its row. "
                    f"If the data changed, delete the runs' {split}/ folders."
                )
            row.results.append(result)
        elif split == "val" and run.record.outcome and run.record.outcome.score is not None:
            raise VQAError(f"{run.folder} has lost its metrics.json. Restore it, or move that folder away.")


def _evaluated(run: "Run", split: str, trust: bool) -> Path:
    """The folder with the best checkpoint's outputs on `split`, which are made if absent or stale."""
    folder, checkpoint = run.folder / split, run.folder / "checkpoints" / "best.ckpt"
    metrics = folder / "metrics.json"
    if metrics.is_file() and not (
        checkpoint.is_file() and checkpoint.stat().st_mtime > metrics.stat().st_mtime
    ):
        return folder
    if not checkpoint.is_file():
        raise VQAError(f"{checkpoint} is missing, so that run cannot be scored on {split}.")
    print(f"Evaluating {run.folder} on {split}", file=sys.stderr)
    with contextlib.redirect_stdout(io.StringIO()):  # each run's own table would bury the report
        _evaluate(run, checkpoint, split, folder, trust)
    return folder


def _evaluate(run: "Run", checkpoint: Path, split: str, folder: Path, trust: bool) -> None:
    """As evaluate.py does by default, but with the run's own data, cache and batch size."""
    from hydra import compose, initialize_config_dir

    from vqa.building import validated
    from vqa.cli.entry import CONFIG_DIR, plain_values
    from vqa.training.evaluating import evaluate
    from vqa.training.settings import EvaluateSettings

    with initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
        defaults = validated(EvaluateSettings, plain_values(compose("evaluate", ["checkpoint=best.ckpt"])))
    settings = dataclasses.replace(
        defaults,
        checkpoint=checkpoint,
        split=split,
        data_dir=_recorded_folder(run, "data_dir") or defaults.data_dir,
        cache_dir=_recorded_folder(run, "cache_dir") or defaults.cache_dir,
        batch_size=run.record.config["batch_size"],
        skip_bad_images=run.record.config["skip_bad_images"],
        gallery=0,
        trust=trust,
    )
    try:
        evaluate(settings, folder)
    except BaseException:
        (folder / "metrics.json").unlink(missing_ok=True)  # it would pass for a whole evaluation
        raise


def _outside_rows(
    specifications: Sequence[str], rows: Sequence["Row"], split: str, trust: bool
) -> list["Row"]:
    """Scores other systems' files on the runs' data set."""
    if not specifications:
        return []
    from vqa.data.opening import open_dataset
    from vqa.evaluation.outputs import score_file
    from vqa.reporting.sweep.rows import Row
    from vqa.reporting.sweep.run_scores import read_scores

    run = rows[0].runs[0]
    config = run.record.config
    if any(row.runs[0].record.config["data"] != config["data"] for row in rows):
        raise VQAError(
            "--predictions needs runs with the same data settings. Report on one data set at a time."
        )
    data_dir = _recorded_folder(run, "data_dir") or Path(os.environ.get("VQA_DATA_DIR", "data"))
    data_dir = data_dir.absolute()
    dataset = open_dataset(config["data"], data_dir, trust)
    systems: dict[str, Row] = {}
    for text in specifications:
        name, equals, file = text.partition("=")
        if not equals or Path(text).is_file():
            name, file = Path(text).stem, text
        with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
            path = Path(file).expanduser().absolute()
            with contextlib.chdir(_started_in(run)):  # where the data's relative paths start
                score_file(Path(scratch), dataset, split, path)
            result = read_scores(Path(scratch), split)
        name = name or Path(file).stem
        systems.setdefault(name, Row({}, system=name)).results.extend([result] if result else [])
    return list(systems.values())


def _recorded_folder(run: "Run", key: str) -> Path | None:
    """The folder that a key of the run's configuration named, if this machine has it."""
    folder = _started_in(run) / Path(run.record.config[key]).expanduser()
    return folder if folder.is_dir() else None


def _started_in(run: "Run") -> Path:
    folder = Path(run.record.provenance.get("directory", "."))
    return folder if folder.is_dir() else Path()
