"""A split's scores as a table for the terminal."""

from collections.abc import Mapping
from decimal import ROUND_HALF_UP, Decimal
from typing import Any

from tabulate import tabulate

_MOST_ROWS = 12  # VQA has 65 question types
_LABELS = {
    "mean_per_answer": "accuracy, each distinct answer weighted equally",
    "coverage": "coverage: the true answer is one of the classes",
    "open_ended_accuracy": "accuracy, open-ended",
    "multiple_choice_accuracy": "accuracy, multiple choice",
    "wups_0.9": "WUPS at 0.9",
    "wups_0.0": "WUPS at 0.0",
    "token_f1": "token F1",
    "rows_without_answer": "rows left out for having no answer",
    "train_rows_without_answer": "training rows left out for having no answer",
    "rows_without_picture": "rows left out for having no picture",
    "train_rows_without_picture": "training rows left out for having no picture",
    "missing_ids": "questions that the file does not answer",
    "extra_ids": "answers to no question of the split",
    "repeated_ids": "questions answered more than once",
    "not_a_choice": "answers that are not among the choices",
    "by_frequency": "by how often the true answer was seen in training",
}
_BANDS = {"never": "never", "1-20": "1 to 20 times", "21-100": "21 to 100 times", "more": "over 100 times"}


def format_table(split: str, summary: Mapping[str, Any]) -> str:
    rows = [[_label(name), two_decimals(v)] for name, v in summary.items() if isinstance(v, float)]
    rows += [[_label(name), "", f"{v:,}"] for name, v in summary.items() if isinstance(v, int)]
    breakdowns = {name: groups for name, groups in summary.items() if isinstance(groups, Mapping)}
    if list(breakdowns.values()).count(breakdowns.get("by_question_type", {})) > 1:
        del breakdowns["by_question_type"]  # it is shown under its column's name
    scores = dict.fromkeys(name for groups in breakdowns.values() for g in groups.values() for name in g)
    further = [name for name in scores if name not in ("accuracy", "count")]
    for name, groups in breakdowns.items():
        if name == "by_frequency":
            groups = {_BANDS[band]: group for band, group in groups.items()}
        rows.append([_label(name)])
        largest = set(sorted(groups, key=lambda label: -groups[label]["count"])[:_MOST_ROWS])
        for label, group in groups.items():
            if label in largest:
                row = [f"  {_printable(label)}", two_decimals(group["accuracy"]), f"{group['count']:,}"]
                rows.append(row + [two_decimals(group[score]) for score in further if score in group])
        if len(groups) > _MOST_ROWS:
            rows.append([f"  ({len(groups) - _MOST_ROWS} more in metrics.json)"])
    headers = [f"Score on the {split} split", "%", "count", *map(_label, further)]
    return tabulate(
        [row + [""] * (len(headers) - len(row)) for row in rows],
        headers=headers,
        colalign=("left", *["right"] * (len(headers) - 1)),
        disable_numparse=True,
        preserve_whitespace=True,
    )


def two_decimals(value: float) -> str:
    """Rounded as the official scorers' Python 2 does: an exact tie goes up."""
    return str(Decimal(value).quantize(Decimal("0.01"), ROUND_HALF_UP))


def _label(name: str) -> str:
    return _LABELS.get(name) or _printable(name.replace("_", " "))


def _printable(label: str) -> str:
    """Labels can come from a user's file, and must not steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in label[:60])
