"""A ready-made W&B workspace for this project's runs."""

from typing import Any

import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as workspaces

STEP = "trainer/global_step"
COMPARED = ("choices.model", "choices.encoder", "choices.memory", "backbone.name", "answers", "seed")

# Section -> panel -> the metrics on it. Patterns, because the names of types depend on the data set.
CURVES = {
    "Scores": {
        "Accuracy": r"^val/accuracy$",
        "WUPS": r"^val/wups_",
        "Mean accuracy per answer": r"^val/mean_per_answer$",
    },
    "Breakdowns": {
        "By answer frequency": r"^val/by_frequency/",
        "By wording": r"^val/by_wording/",
        "By answer type": r"^val/by_answer_type/",
        "By question type": r"^val/by_question_type/",
    },
    "Training": {"Loss": r"^train/loss$", "Learning rates": r"^lr/", "Throughput": r"throughput"},
    "Memory": {
        "Slot usage": r"^memory/.*usage",
        "Read entropy": r"^memory/.*entropy",
        "Write gate": r"^memory/.*gate",
    },
}


def build_dashboard(entity: str, project: str, group: str | None = None) -> Any:
    """The workspace, not yet saved. With `group` it shows one sweep."""
    best = panels.SummaryMetric("best/accuracy")
    columns = [
        panels.ParallelCoordinatesPlotColumn(metric) for metric in (*map(panels.Config, COMPARED), best)
    ]
    sections = {
        "Results": [
            panels.BarPlot(title="Validation accuracy of the best checkpoint", metrics=["best/accuracy"]),
            panels.ParallelCoordinatesPlot(title="Settings and accuracy", columns=columns),
            panels.ScatterPlot(
                title="Accuracy against training time", x=panels.SummaryMetric("training_seconds"), y=best
            ),
            panels.CustomChart(
                query={"summaryTable": {"tableKey": "risk_coverage_table"}},
                chart_name="wandb/line/v0",
                chart_fields={"x": "coverage", "y": "risk"},
                chart_strings={"title": "Validation error against the share answered"},
            ),
        ],
        **{
            name: [
                panels.LinePlot(title=title, x=STEP, metric_regex=pattern) for title, pattern in plots.items()
            ]
            for name, plots in CURVES.items()
        },
        "Examples": [panels.WeavePanelSummaryTable(table_name="examples")],
    }
    # The library parses a filter as Python, and its own expression objects do not escape quotes.
    only_group = f"Metric('Group') == {group!r}" if group else ""
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name="VQA sweep" if group else "VQA",
        sections=[
            workspaces.Section(name=name, panels=items, is_open=True) for name, items in sections.items()
        ],
        settings=workspaces.WorkspaceSettings(x_axis=STEP, max_runs=50),
        runset_settings=workspaces.RunsetSettings(filters=only_group),
    )
