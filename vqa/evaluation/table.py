"""A split's scores as a table for the terminal."""

from collections.abc import Mapping
from decimal import ROUND_HALF_UP, Decimal
from typing import Any

from tabulate import tabulate

_MOST_ROWS = 12  # VQA has 65 question types
_HEADINGS = {"by_frequency": "answer seen in training"}


def format_table(split: str, summary: Mapping[str, Any]) -> str:
    rows = [(name, two_decimals(value), "") for name, value in summary.items() if isinstance(value, float)]
    rows += [(name, "", f"{value:,}") for name, value in summary.items() if isinstance(value, int)]
    for name, groups in summary.items():
        if not isinstance(groups, Mapping):
            continue
        rows.append((_HEADINGS.get(name, name.removeprefix("by_").replace("_", " ")), "", ""))
        largest = set(sorted(groups, key=lambda label: -groups[label]["count"])[:_MOST_ROWS])
        rows += [
            (f"  {_printable(label)}", two_decimals(group["accuracy"]), f"{group['count']:,}")
            for label, group in groups.items()
            if label in largest
        ]
        if len(groups) > _MOST_ROWS:
            rows.append((f"  ({len(groups) - _MOST_ROWS} more in metrics.json)", "", ""))
    return tabulate(
        rows,
        headers=(split, "%", "count"),
        colalign=("left", "right", "right"),
        disable_numparse=True,
        preserve_whitespace=True,
    )


def two_decimals(value: float) -> str:
    """Rounded as the official scorers' Python 2 does: an exact tie goes up."""
    return str(Decimal(value).quantize(Decimal("0.01"), ROUND_HALF_UP))


def _printable(label: str) -> str:
    """Labels can come from a user's file, and must not steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in label[:60])
