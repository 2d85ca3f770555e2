"""What the benchmark measures, and how it is shown."""

from collections.abc import Sequence
from dataclasses import dataclass

from tabulate import tabulate


@dataclass(frozen=True)
class Figure:
    what: str
    value: float
    unit: str  # as it follows the number: "x", "%", " s"
    detail: str = ""  # the measurements that a ratio is made of
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self) -> bool | None:
        """None if there is no target."""
        if self.at_least is not None:
            return self.value >= self.at_least
        return None if self.at_most is None else self.value <= self.at_most

    @property
    def target(self) -> str:
        if self.at_least is not None:
            return f"{self.at_least:g}{self.unit} or more"
        return "" if self.at_most is None else f"{self.at_most:g}{self.unit} or less"


def table(figures: Sequence[Figure]) -> str:
    """Markdown, and last the count of targets."""
    verdicts = {True: "met", False: "MISSED", None: ""}
    rows = [(f.what, number(f.value) + f.unit, f.target, verdicts[f.met], f.detail) for f in figures]
    text = tabulate(rows, ["What", "Measured", "Target", "", "From"], "github", disable_numparse=True)
    met = [figure.met for figure in figures if figure.met is not None]
    return f"{text}\n\n{sum(met)} of {len(met)} targets met"


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.1f}" if abs(value) >= 10 else f"{value:.2f}"
