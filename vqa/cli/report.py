"""vqa-report: tables and plots from the folders of sweeps, runs and evaluations."""

import argparse
import contextlib
import io
import re
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from vqa.cli.errors import friendly_errors
from vqa.errors import VQAError

if TYPE_CHECKING:
    from vqa.reporting.sweep.rows import Row, Run
    from vqa.reporting.sweep.run_scores import SplitScores

EXAMPLES = """examples:
  vqa-report multirun/san_table1
  vqa-report multirun/memvqa_table2 --baseline memory=none
  vqa-report multirun/san_table1 --split test --predictions "Other system=answers.json" --out tables
  vqa-report outputs/last-week outputs/taught --baseline last-week
"""


@friendly_errors
def main(argv: Sequence[str] | None = None) -> None:
    arguments = _parser().parse_args(argv)

    from vqa.reporting.sweep import formats
    from vqa.reporting.sweep.report import build_report
    from vqa.reporting.sweep.rows import find_runs, group_runs, select_baselines
    from vqa.reporting.sweep.tables import build_tables

    # What can be refused is refused before any checkpoint is evaluated.
    rows = group_runs(find_runs(arguments.folders))
    wanted = arguments.split or ("val" if rows else None)
    others = _evaluation_rows(arguments.folders, wanted)
    split = wanted or "+".join(sorted({row.results[0].split for row in others}))
    others += _outside_rows(arguments, rows, split) if arguments.predictions else []
    if arguments.baseline:
        select_baselines(rows + others, arguments.baseline)
    names = [path.resolve().name for path in arguments.folders]
    folder = arguments.out or Path("reports") / names[0] / re.sub(r"[^\w+-]", "_", split)
    folder.mkdir(parents=True, exist_ok=True)

    for row in rows:
        _read_results(row, split, arguments.trust)
    report = build_report(", ".join(names), rows + others, split, arguments.baseline)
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
    parser.add_argument(
        "folders", nargs="+", type=Path, metavar="FOLDER", help="a sweep, a run or an evaluation"
    )
    parser.add_argument(
        "--baseline",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="subtract the nearest row with this setting, or the row of this NAME; repeatable",
    )
    parser.add_argument(
        "--split",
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
    parser.add_argument("--prediction-column", metavar="NAME", help="the answers' field in those files")
    parser.add_argument(
        "--trust", action="store_true", help="let the runs name outside classes, which runs their code"
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: reports/FOLDER/SPLIT")
    return parser


def _split_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w-]*", text):  # it becomes a folder's name
        raise argparse.ArgumentTypeError(f"{text!r} is not the name of a split, such as val or test")
    return text


def _read_results(row: "Row", split: str, trust: bool) -> None:
    for run in row.finished:
        if result := _current_scores(run, split, trust):
            if row.results and result.questions.tobytes() != row.results[0].questions.tobytes():
                raise VQAError(
                    f"{run.folder} was scored on other {split} questions than the other seeds of its row. "
                    "Report them apart, or evaluate each and give the evaluations' folders."
                )
            row.results.append(result)


def _current_scores(run: "Run", split: str, trust: bool) -> "SplitScores | None":
    """The best checkpoint's scores. Where none are stored that still hold, it is evaluated in RUN/SPLIT/."""
    from vqa.reporting.sweep.run_data import is_current, recorded_folders
    from vqa.reporting.sweep.run_scores import read_scores

    if split == "val" and run.record.outcome and run.record.outcome.score is None:
        return None
    folder = run.folder / split
    reason = ""
    for stored in [run.folder] * (split == "val") + [folder]:
        scores = read_scores(stored, split)
        if stored == run.folder and scores is None:
            raise VQAError(f"{run.folder} has lost its metrics.json. Restore it, or move that folder away.")
        if (stored / "predictions.jsonl").is_file() and (stored / "metrics.json").is_file():
            if is_current(run, stored, split, scores, trust):
                return scores
            reason = " again, as its data or checkpoint has changed"
    if not run.checkpoint.is_file():
        raise VQAError(f"{run.checkpoint} is missing, so that run cannot be scored on {split}{reason}.")
    kept = f"; the old scores move to {folder / 'earlier-N'}" * (folder / "metrics.json").is_file()
    print(f"Evaluating {run.folder} on {split}{reason}{kept}", file=sys.stderr)

    from vqa.cli.api import evaluate

    keys = {key: run.record.config[key] for key in ("batch_size", "skip_bad_images")} | recorded_folders(run)
    with contextlib.redirect_stdout(io.StringIO()):  # each run's own table would bury the report
        evaluate(run.checkpoint, output_dir=folder, split=split, gallery=0, trust=trust, **keys)
    return read_scores(folder, split)


def _evaluation_rows(folders: Sequence[Path], split: str | None) -> list["Row"]:
    """Each is named after its folder, or after its path where folders share a name."""
    from vqa.reporting.sweep.rows import Row, find_evaluations
    from vqa.reporting.sweep.run_scores import read_scores

    evaluations = find_evaluations(folders)
    names = Counter(folder.resolve().name for folder in evaluations)
    rows = []
    for folder in evaluations:
        own_images = folder / "own_pictures"
        result = read_scores(own_images if own_images.is_dir() else folder)
        if result is None or split not in (None, result.split):
            fault = (
                f"is of the {result.split} split. Add --split {result.split}" if result else "has no scores"
            )
            raise VQAError(f"The evaluation {folder} {fault}, or leave it out.")
        name = folder.resolve().name
        rows.append(Row({}, system=name if names[name] == 1 else folder.as_posix(), results=[result]))
    return rows


def _outside_rows(arguments: argparse.Namespace, rows: Sequence["Row"], split: str) -> list["Row"]:
    """Scores other systems' files on the runs' data set."""
    from vqa.evaluation.outputs import file_results
    from vqa.reporting.sweep.rows import Row
    from vqa.reporting.sweep.run_data import dataset_of
    from vqa.reporting.sweep.run_scores import SplitScores

    settings = [row.runs[0].record.config["data"] for row in rows]
    if not rows or settings.count(settings[0]) < len(rows):
        raise VQAError(
            "--predictions needs runs with the same data settings. Report on one data set at a time, or "
            "score the file with vqa-evaluate predictions=FILE and name that evaluation's folder here."
        )
    dataset = dataset_of(rows[0].runs[0], arguments.trust)
    systems: dict[str, Row] = {}
    for text in arguments.predictions:
        name, equals, file = text.partition("=")
        if not equals or Path(text).is_file():
            name, file = "", text
        try:
            results = file_results(dataset, split, Path(file).expanduser(), arguments.prediction_column)
        except VQAError as error:
            raise VQAError(str(error).replace("prediction_column=", "--prediction-column ")) from None
        name = name or Path(file).stem
        systems.setdefault(name, Row({}, system=name)).results.append(SplitScores.of(split, *results))
    return list(systems.values())
