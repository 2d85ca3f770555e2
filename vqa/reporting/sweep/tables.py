"""The report as tables of plain text. Each format then escapes every cell in its own way."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from vqa.evaluation.table import remarks
from vqa.reporting.sweep.intervals import MAX_SEEDS, Estimate
from vqa.reporting.sweep.report import RARE, Accuracy, Line, Report
from vqa.reporting.sweep.rows import Row, show

OTHER_SCORES = {
    "wups_0.9": "WUPS 0.9",
    "wups_0.0": "WUPS 0.0",
    "token_f1": "Token F1",
    "new_images": "New pictures",
    "open_ended_accuracy": "Open-ended",
    "multiple_choice_accuracy": "Multiple choice",
    "mean_per_answer": "Mean per answer",
    "coverage": "Coverage",
}
MEANINGS = {
    "wups_0.9": "WUPS gives part of a point for an answer that is near the true one in WordNet.",
    "token_f1": "Token F1 is the overlap of the answer's words with the true one's.",
    "new_images": "New pictures is the accuracy on those that the model did not train on.",
    "mean_per_answer": "Mean per answer is the accuracy with each distinct true answer weighted equally.",
    "coverage": "Coverage is the share of questions whose true answer is one of the classifier's classes.",
}
TYPES_A_TABLE = 10  # more would not fit a page
MAX_TYPES = 100  # of one breakdown; the CSV file has them all


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int  # the first ones; the others hold numbers
    notes: list[str]


def build_tables(report: Report) -> list[Table]:
    tables = [
        _accuracy(report),
        _part(report, "On the questions that all rows share", lambda line: line.shared),
        _part(
            report, f"Rare answers (seen {RARE} times in training)", lambda line: line.by_frequency.get(RARE)
        ),
        _other_scores(report),
        *_by_type(report),
        _unfinished(report),
    ]
    return [table for table in tables if table]


def name_cells(report: Report, line: Line) -> dict[str, str]:
    """The cells that say which row this is."""
    cells = {}
    if any(other.row.system for other in report.lines):
        cells["System"] = line.row.system or ""
    settings = line.row.settings
    columns = report.columns or ["model"] * any(other.row.runs for other in report.lines)
    return cells | {key: show(settings[key]) if key in settings else "" for key in columns}


def seed_counts(row: Row) -> Counter[str]:
    counts = Counter(
        "unfinished" if run.record.status == "running" else run.record.status for run in row.runs
    )
    counts["finished"] = len(row.results) or len(row.finished)
    return counts


def _accuracy(report: Report) -> Table | None:
    counts = [f"{line.accuracy.questions:,}" if line.accuracy else "" for line in report.lines]
    do_counts_differ = len(set(counts) - {""}) > 1
    cells = [
        {"Seeds": _seeds(line.row), "Questions": count if do_counts_differ else ""}
        | _accuracy_cells(line, line.accuracy)
        | {
            "Published": _published(line, report.split),
            "Parameters": "" if line.parameters is None else f"{line.parameters:,}",
            "Training": _duration(line.training_seconds),
            "Best epoch": _span(line.epochs),
        }
        for line, count in zip(report.lines, counts, strict=True)
    ]
    return _table(report, f"Accuracy on {report.split}, in percent", cells, _notes(report))


def _part(report: Report, title: str, chosen: Callable[[Line], Accuracy | None]) -> Table | None:
    cells = [
        {"Questions": f"{part.questions:,}"} | _accuracy_cells(line, part) if (part := chosen(line)) else {}
        for line in report.lines
    ]
    return _table(report, title, cells, [])


def _other_scores(report: Report) -> Table | None:
    cells = [
        {
            title: _beside(line.scores.get(name), line.published_scores.get(name))
            for name, title in OTHER_SCORES.items()
        }
        for line in report.lines
    ]
    meanings = [text for name, text in MEANINGS.items() if any(name in line.scores for line in report.lines)]
    return _table(report, "Other scores", cells, meanings + _parentheses_note(cells))


def _by_type(report: Report) -> Iterator[Table | None]:
    """A table for each breakdown, or several for one with many labels."""
    for name in dict.fromkeys(name for line in report.lines for name in line.types):
        scores = [line.types.get(name, {}) for line in report.lines]
        papers = [line.published.types if line.published else {} for line in report.lines]
        labels = list(dict.fromkeys(label for part in scores for label in part))
        for start in range(0, min(len(labels), MAX_TYPES), TYPES_A_TABLE):
            shown = labels[start : start + TYPES_A_TABLE]
            cells = [
                {label: _beside(ours.get(label), paper.get(label)) for label in shown}
                for ours, paper in zip(scores, papers, strict=True)
            ]
            title = f"Accuracy by {name.replace('_', ' ')}"
            if len(labels) > TYPES_A_TABLE:
                title += f" ({start + 1} to {start + len(shown)} of {len(labels):,})"
            yield _table(report, title, cells, _parentheses_note(cells))


def _unfinished(report: Report) -> Table | None:
    rows = [
        [
            run.folder.name,
            "failed" if run.record.status == "failed" else "unfinished",
            (run.record.error or "still running, or killed").strip().split("\n")[0][:200],
        ]
        for line in report.lines
        for run in line.row.runs
        if run.record.status != "finished"
    ]
    note = "Running the sweep again does these jobs. Each run.json has the whole error."
    return Table("Jobs without a result", ["Folder", "Status", "Reason"], rows, 3, [note]) if rows else None


def _table(report: Report, title: str, cells: Sequence[dict[str, str]], notes: list[str]) -> Table | None:
    """Leaves out the columns and the rows that are empty."""
    names = [name for name in max(cells, key=len) if any(row.get(name) for row in cells)]
    if not names:
        return None
    header = list(name_cells(report, report.lines[0]))
    rows = [
        [*name_cells(report, line).values(), *(row.get(name, "") for name in names)]
        for line, row in zip(report.lines, cells, strict=True)
        if any(row.values())
    ]
    return Table(title, header + names, rows, len(header), notes)


def _accuracy_cells(line: Line, accuracy: Accuracy | None) -> dict[str, str]:
    cells = dict.fromkeys(("Accuracy", "95% interval", "Difference", "Shared"), "")
    if accuracy:
        spread = "" if accuracy.spread is None else f" ± {accuracy.spread:.1f}"
        cells["Accuracy"] = f"{accuracy.estimate.value:.1f}{spread}"
        value, margin = accuracy.estimate.value, accuracy.estimate.margin
        if margin is not None:
            cells["95% interval"] = f"{max(value - margin, 0):.1f} to {min(value + margin, 100):.1f}"
        cells["Difference"] = "baseline" if line.baseline is line.row else _difference(accuracy.difference)
        if accuracy.difference and accuracy.compared < accuracy.questions:
            cells["Shared"] = f"{accuracy.compared:,}"
    return cells


def _difference(estimate: Estimate | None) -> str:
    if estimate is None:
        return ""
    value, margin = estimate.value, estimate.margin
    if margin is None:
        return f"{value:+.1f}"
    return f"{value:+.1f} ({value - margin:+.1f} to {value + margin:+.1f}){' *' * estimate.excludes_zero}"


def _seeds(row: Row) -> str:
    counts = seed_counts(row)
    others = [f"{counts[status]} {status}" for status in ("failed", "unfinished") if counts[status]]
    return ", ".join([str(counts["finished"]), *others])


def _published(line: Line, split: str) -> str:
    if line.published is None:
        return ""
    marks = "†" * (not line.published.same_backbone(line.row.settings))
    marks += "‡" * (not line.published.same_split(line.row.settings, split))
    return f"{line.published.scores['accuracy']:.1f} {marks}".strip()


def _beside(ours: float | None, published: float | None) -> str:
    return "" if ours is None else f"{ours:.1f}" + ("" if published is None else f" ({published:.1f})")


def _parentheses_note(cells: Sequence[dict[str, str]]) -> list[str]:
    used = any("(" in cell for row in cells for cell in row.values())
    return ["In parentheses: the published figure, to which the first table's marks apply."] * used


def _span(epochs: Sequence[int]) -> str:
    return " to ".join(map(str, sorted({min(epochs), max(epochs)}))) if epochs else ""


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def _inconclusive(line: Line) -> str | None:
    """Where a difference may be zero: a sentence that says so, and what would tell."""
    found = line.accuracy and line.accuracy.difference
    if not found or not found.margin or found.excludes_zero:
        return None
    if found.seed_variance is None:
        advice = (
            "It takes more images to tell, or, for models that can be trained again, three seeds of each."
        )
    elif seeds := found.seeds_to_tell(abs(found.value)):
        advice = f"If it is real, about {seeds} seeds of each would tell."
    else:
        gap = max(2 * found.floor, 2 * abs(found.value), found.margin / 10)
        advice = f"Not even {MAX_SEEDS:,} seeds would tell so small a difference on these images"
        seeds = found.seeds_to_tell(gap)
        advice += f"; about {seeds} seeds of each would tell one of {gap:.1f}." if seeds else "."
    return f"{line.label}: the difference of {_difference(found)} is inconclusive. {advice}"


def _notes(report: Report) -> list[str]:
    lines = report.lines
    scored = [line for line in lines if line.accuracy]
    notes = [report.subject.sentences(report.size)]
    remarked: dict[str, dict[str, None]] = defaultdict(dict)
    for line in scored:
        for result in line.row.results:
            for remark in remarks(result.summary):
                remarked[remark][line.label] = None
    notes += [f"{', '.join(labels)}: {remark}" for remark, labels in remarked.items()]
    if any(len(line.row.results) > 1 for line in scored):
        notes.append(
            "Mean ± standard deviation over seeds. The 95% intervals allow for other seeds and images."
        )
    if any(len(line.row.results) == 1 for line in scored):
        notes.append("With one seed, an interval allows for other images only: training noise is not in it.")
    if report.baseline:
        notes.append(
            f"Difference: from the nearest row with {' '.join(report.baseline)}, on the questions that both "
            "have, paired by image, with its 95% interval; * where that excludes zero."
        )
        if any(line.baseline is None for line in scored):
            notes.append(
                "A row has no difference unless exactly one nearest baseline shares questions with it, "
                "under the same true answers and metric."
            )
        notes += filter(None, map(_inconclusive, scored))

    sources = dict.fromkeys(
        f"{paper.source} ({paper.backbone}, {paper.splits[0]})" for line in lines if (paper := line.published)
    )
    if sources:
        marks = "".join(_published(line, report.split) for line in lines)
        notes.append(
            f"Published: {'; '.join(sources)}."
            + " † The paper used another backbone." * ("†" in marks)
            + " ‡ The paper trained or scored on another split." * ("‡" in marks)
        )

    if any(line.row.finished and not line.accuracy for line in lines):
        notes.append(
            "Rows without a score were trained with no validation split; --split test evaluates them."
            if report.split == "val"
            else f"Rows without a score: the answers of {report.split} are not public. "
            f"Each run's {report.split}/ folder has its predictions and any official results file."
        )
    commits = {run.record.provenance.get("commit") for line in lines for run in line.row.finished}
    if len(commits) > 1:
        notes.append(f"The runs come from {len(commits)} different commits; each run.json names its own.")
    return notes
