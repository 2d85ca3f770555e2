"""Finds runs, and groups them into one row per configuration."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from vqa.errors import VQAError
from vqa.reporting.sweep.run_scores import SplitScores
from vqa.runs.naming import identity, significant_overrides
from vqa.runs.record import FILE_NAME, RunRecord, read_record

GROUPS = ("data", "model", "profile", "backbone", "encoder", "attention", "memory")  # in the columns' order


@dataclass(frozen=True)
class Run:
    folder: Path
    record: RunRecord


@dataclass
class Row:
    """One configuration with all its seeds, or an outside system."""

    settings: dict[str, Any]  # group -> choice, and dotted key -> value
    runs: list[Run] = field(default_factory=list)
    system: str | None = None  # an outside system's name
    results: list[SplitScores] = field(default_factory=list)  # one per scored seed

    @property
    def finished(self) -> list[Run]:
        return [run for run in self.runs if run.record.outcome]

    @property
    def scores(self) -> np.ndarray:
        return np.stack([result.scores for result in self.results])  # [seeds, questions]

    def pairs_with(self, other: "Row") -> bool:
        return (
            bool(self.results and other.results) and self.results[0].questions == other.results[0].questions
        )


def find_runs(folders: Iterable[Path]) -> list[Run]:
    """The runs in or under each folder, each once."""
    runs: dict[Path, Run] = {}
    for top in folders:
        if not top.is_dir():
            raise VQAError(f"{top} is not a folder. Give the folder of a sweep or of one run.")
        found = False
        for name, children, files in os.walk(top, followlinks=True):
            children.sort()
            if FILE_NAME in files and (record := read_record(Path(name))):
                runs.setdefault(Path(name).resolve(), Run(Path(name), record))
                children.clear()
                found = True
        if not found:
            raise VQAError(f"{top} holds no training run (no {FILE_NAME}). Sweeps are under multirun/.")
    return list(runs.values())


def group_runs(runs: Sequence[Run]) -> list[Row]:
    """Runs that differ only in their seed share a row. Of one seed's runs, the last finished counts."""
    groups: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        groups[json.dumps(_settings(run.record), sort_keys=True)].append(run)

    rows = []
    for group in groups.values():
        group.sort(key=lambda run: (run.record.outcome is not None, run.record.started))
        latest = next((run.record.outcome.data_digest for run in reversed(group) if run.record.outcome), None)
        # The same settings on edited data files are another experiment.
        by_data: dict[str | None, dict[Any, Run]] = defaultdict(dict)
        for run in group:
            digest = run.record.outcome.data_digest if run.record.outcome else latest
            by_data[digest][run.record.config.get("seed")] = run
        for digest, by_seed in by_data.items():
            record = group[0].record
            settings = _settings(record) | {"profile": record.choices.get("profile")}
            if len(by_data) > 1:
                settings["data digest"] = str(digest)[:8]
            rows.append(Row(settings, [by_seed[seed] for seed in sorted(by_seed, key=_order)]))
    columns = varying_columns(rows)
    return sorted(rows, key=lambda row: [_order(row.settings.get(column)) for column in columns])


def varying_columns(rows: Sequence[Row]) -> list[str]:
    """The groups that vary, and the keys that vary without being a mere consequence of a group's choice."""
    rows = [row for row in rows if row.system is None]
    keys = sorted({key for row in rows for key in row.settings} - {*GROUPS})
    typed = {key for row in rows for run in row.runs for key in significant_overrides(run.record.overrides)}
    alike: dict[tuple[Any, ...], list[Row]] = defaultdict(list)
    for row in rows:
        alike[tuple(row.settings.get(group) for group in GROUPS)].append(row)

    def varies(key: str, among: Sequence[Row]) -> bool:
        return len({repr(row.settings.get(key, ...)) for row in among}) > 1

    return [group for group in GROUPS if varies(group, rows)] + [
        key
        for key in keys
        if (key in typed and varies(key, rows)) or any(varies(key, among) for among in alike.values())
    ]


def select_baselines(rows: Sequence[Row], selectors: Sequence[str]) -> list[Row]:
    """The rows that match every selector: KEY=VALUE, or an outside system's name."""
    selected = [row for row in rows if all(_selects(selector, row) for selector in selectors)]
    if not selected:
        columns = varying_columns(rows)
        choices = "\n".join(f"  {label(row, columns)}" for row in rows)
        raise VQAError(f"No row matches the baseline {' '.join(selectors)}. The rows are:\n{choices}")
    return selected


def choose_baselines(rows: Sequence[Row], selectors: Sequence[str]) -> list[Row | None]:
    """For each row, the row to subtract: among those selected, the nearest that answered the same questions.

    So `memory=none` compares every row with its own twin without a memory.
    """
    selected, columns = select_baselines(rows, selectors), varying_columns(rows)

    def nearest(row: Row) -> Row | None:
        if any(row is other for other in selected):
            return row
        by_distance: dict[int, list[Row]] = defaultdict(list)
        for other in selected:
            if row.pairs_with(other):
                by_distance[sum(row.settings.get(key) != other.settings.get(key) for key in columns)].append(
                    other
                )
        tied = by_distance[min(by_distance)] if by_distance else []
        if len(tied) > 1 and row.system is None:
            choices = "\n".join(f"  {label(other, columns)}" for other in tied)
            raise VQAError(
                f"The baseline of {label(row, columns)} could be any of:\n{choices}\n"
                "Add another --baseline KEY=VALUE to choose."
            )
        return tied[0] if len(tied) == 1 else None

    return [nearest(row) for row in rows]


def label(row: Row, columns: Sequence[str]) -> str:
    named = [f"{key}={show(row.settings[key])}" for key in columns or ["model"] if key in row.settings]
    return row.system or " ".join(named)


def show(value: Any) -> str:
    """A setting as it is typed on the command line."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _selects(selector: str, row: Row) -> bool:
    if selector == row.system:
        return True
    key, _, typed = selector.partition("=")
    if key not in row.settings:
        return False
    value = row.settings[key]
    try:
        return typed == show(value) or value == (
            float(typed) if isinstance(value, float) else yaml.safe_load(typed)
        )
    except (ValueError, yaml.YAMLError):
        return False


def _settings(record: RunRecord) -> dict[str, Any]:
    settings = _flatten(identity(record.config))
    settings.pop("seed", None)
    settings |= {group: record.choices[group] for group in GROUPS if group in record.choices}
    settings.pop("profile", None)  # it names a row, but splits none whose settings it leaves alone
    if "backbone.name" in settings:  # every backbone without a file of its own is the same choice
        settings["backbone"] = settings.pop("backbone.name")
    if settings.get("attention") == "none":  # it never saw a picture, whatever backbone is configured
        settings = {key: value for key, value in settings.items() if not key.startswith("backbone.")}
        settings["backbone"] = "none"
    return settings


def _flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        flat |= _flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def _order(value: Any) -> tuple[int, float, str]:
    """Numbers by size, then text, with `none` first; null last, as `answers=null` means all."""
    if isinstance(value, int | float):
        return 0, value, ""
    return (2, 0, "") if value is None else (1, value != "none", show(value))
