"""Writes the report. Names and values come from users, and stay text in every format."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from tabulate import tabulate

from vqa.data.tables.writing import without_formula
from vqa.files import set_aside
from vqa.reporting.rendering import render
from vqa.reporting.sweep.plots import build_plots
from vqa.reporting.sweep.report import RARE, Accuracy, Line, Report
from vqa.reporting.sweep.tables import OTHER_SCORES, Table, build_tables, name_cells, seed_counts

LATEX = str.maketrans(
    {mark: "\\" + mark for mark in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",  # at the start of a row, `[` and `*` would be read as part of the `\\` before them
        "]": "{]}",
        "*": "{*}",
        "±": r"$\pm$",
        "†": r"\dag{}",
        "‡": r"\ddag{}",
    }
)


def write_report(report: Report, folder: Path) -> None:
    tables = build_tables(report)
    files = {
        "report.md": markdown(tables).encode(),
        "report.tex": latex(tables).encode(),
        "report.csv": spreadsheet(report).encode("utf-8-sig"),  # Excel needs the mark to read UTF-8
        "report.html": page(report, tables).encode(),
    }
    folder.mkdir(parents=True, exist_ok=True)
    present = {name: (folder / name).read_bytes() for name in files if (folder / name).is_file()}
    if not present.items() <= files.items():  # report.tex may be somebody's paper
        set_aside(folder, present, "The earlier report")
    for name, contents in files.items():
        (folder / name).write_bytes(contents)


def terminal(tables: Sequence[Table]) -> str:
    parts = []
    for table in tables:
        notes = "".join(f"\n{_one_line(note)}" for note in table.notes)
        parts.append(f"{_one_line(table.title)}\n\n{_grid(table, _one_line, 'simple')}\n{notes}".rstrip())
    return "\n\n".join(parts)


def markdown(tables: Sequence[Table]) -> str:
    parts = []
    for table in tables:
        parts += [f"### {_markdown_text(table.title)}", _grid(table, _markdown_text, "pipe")]
        parts += ["\n".join(map(_markdown_text, table.notes))] if table.notes else []
    return "\n\n".join(parts) + "\n"


def latex(tables: Sequence[Table]) -> str:
    parts = ["% Needs \\usepackage{booktabs}."]
    for table in tables:
        caption = _latex_text(" ".join([f"{table.title}.", *table.notes]))
        grid = _grid(table, _latex_text, "latex_raw").split("\n")
        # Tabulate's booktabs format would escape the cells a second time.
        rules = iter((r"\toprule", r"\midrule", r"\bottomrule"))
        grid = [next(rules) if line == r"\hline" else line for line in grid]
        parts.append(
            "\n".join(
                [r"\begin{table}", r"\centering\small", rf"\caption{{{caption}}}", *grid, r"\end{table}"]
            )
        )
    return "\n\n".join(parts) + "\n"


def spreadsheet(report: Report) -> str:
    """One row a configuration and one number a cell, for further work."""
    rows = [name_cells(report, line) | _numbers(report, line) for line in report.lines]
    every = dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row)
    names = [name for name in every if any(row.get(name) is not None for row in rows)]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, names))
    writer.writerows([_cell(row.get(name)) for name in names] for row in rows)
    return text.getvalue()


def page(report: Report, tables: Sequence[Table]) -> str:
    return render(
        "report.html.jinja",
        subject=report.subject,
        size=report.size,
        name=report.title,
        tables=tables,
        plots=build_plots(report),
    )


def _numbers(report: Report, line: Line) -> dict[str, Any]:
    counts, paper, settings = seed_counts(line.row), line.published, line.row.settings
    fields = filter(None, dict.fromkeys(r.summary.get("prediction_column") for r in line.row.results))
    main = next((name for other in report.lines for name in other.types), None)
    return {
        "split": report.split,
        "seeds": counts["finished"],
        "failed": counts["failed"],
        "unfinished": counts["unfinished"],
        **_accuracy_numbers("", line.accuracy),
        **_accuracy_numbers("shared_", line.shared),
        **_accuracy_numbers("rare_", line.by_frequency.get(RARE)),
        **{name: line.scores.get(name) for name in OTHER_SCORES},
        "published": paper.scores["accuracy"] if paper else None,
        "published_source": paper.source if paper else None,
        "published_same_backbone": paper.same_backbone(settings) if paper else None,
        "published_same_split": paper.same_split(settings, report.split) if paper else None,
        "parameters": line.parameters,
        "epoch": fmean(line.epochs) if line.epochs else None,
        "training_seconds": line.training_seconds,
        "prediction_column": ", ".join(fields) or None,
        **{
            _type_header(name, label, name == main): value
            for name, scores in line.types.items()
            for label, value in scores.items()
        },
    }


def _type_header(breakdown: str, label: str, is_main: bool) -> str:
    if breakdown == "wording":
        return f"type/{label} wording"
    return f"{'type' if is_main else breakdown}/{label}"


def _accuracy_numbers(prefix: str, accuracy: Accuracy | None) -> dict[str, float | None]:
    if accuracy is None:
        return {}
    numbers = {"questions": accuracy.questions, "sd": accuracy.spread}
    for name, estimate in (("accuracy", accuracy.estimate), ("difference", accuracy.difference)):
        numbers |= {name: estimate.value if estimate else None, f"{name}_low": None, f"{name}_high": None}
        if estimate and estimate.margin is not None:
            numbers[f"{name}_low"] = estimate.value - estimate.margin
            numbers[f"{name}_high"] = estimate.value + estimate.margin
    numbers["difference_questions"] = accuracy.compared if accuracy.difference else None
    return {prefix + name: value for name, value in numbers.items()}


def _grid(table: Table, escape: Callable[[str], str], style: str) -> str:
    align = ["left"] * table.text_columns + ["right"] * (len(table.header) - table.text_columns)
    rows = [[escape(cell) for cell in row] for row in table.rows]
    header = [escape(cell) for cell in table.header]
    return tabulate(rows, header, tablefmt=style, colalign=align, disable_numparse=True)


def _one_line(text: str) -> str:
    """Control characters would break a table's row, or steer a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+", " ", text)


def _markdown_text(text: str) -> str:
    # An underscore inside a word is not emphasis, and names such as dinov2_small are full of them.
    return re.sub(r"([\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", _one_line(text))


def _latex_text(text: str) -> str:
    return re.sub("-(?=-)", "-{}", _one_line(text).translate(LATEX))


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return round(value, 4)
    return without_formula(value) if isinstance(value, str) else value
