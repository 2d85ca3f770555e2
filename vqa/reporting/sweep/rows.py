"""Finds runs and evaluations, and groups runs into one row per configuration."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from vqa.errors import VQAError
from vqa.files import EARLIER
from vqa.reporting.sweep.run_scores import SplitScores
from vqa.runs.naming import identity, significant_overrides
from vqa.runs.record import FILE_NAME, RunRecord, read_record

GROUPS = ("data", "model", "profile", "backbone", "encoder", "attention", "memory")  # in the columns' order


@dataclass(frozen=True)
class Run:
    folder: Path
    record: RunRecord

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoints" / "best.ckpt"


@dataclass
class Row:
    """One configuration with all its seeds, an evaluation, or an outside system."""

    settings: dict[str, Any]  # group -> choice, and dotted key -> value
    runs: list[Run] = field(default_factory=list)
    system: str | None = None  # the name of a row without runs
    results: list[SplitScores] = field(default_factory=list)  # one per scored seed

    @property
    def finished(self) -> list[Run]:
        return [run for run in self.runs if run.record.outcome]

    @property
    def scores(self) -> np.ndarray:
        return np.stack([result.scores for result in self.results])  # [seeds, questions]


def shared_questions(rows: Sequence[Row]) -> np.ndarray:
    """Those that every row was scored on."""
    asked = (row.results[0].questions if row.results else np.array([]) for row in rows)
    return reduce(np.intersect1d, asked)


def find_runs(folders: Iterable[Path]) -> list[Run]:
    """The runs in or under each folder, each once."""
    found = {folder.resolve(): folder for top in folders for folder in _holding(FILE_NAME, top)}
    return [Run(folder, record) for folder in found.values() if (record := read_record(folder))]


def find_evaluations(folders: Iterable[Path]) -> list[Path]:
    """The evaluations in or under each folder that holds no run, each once."""
    found: dict[Path, Path] = {}
    for top in folders:
        if not any(_holding(FILE_NAME, top)):
            if not (evaluations := list(_holding("metrics.json", top))):
                raise VQAError(f"{top} holds no training run or evaluation. Sweeps are under multirun/.")
            found |= {folder.resolve(): folder for folder in evaluations}
    return list(found.values())


def _holding(name: str, top: Path) -> Iterator[Path]:
    """The outermost folders with a file of this name."""
    if not top.is_dir():
        raise VQAError(f"{top} is not a folder. Give the folder of a sweep, a run or an evaluation.")
    for folder, children, files in os.walk(top, followlinks=True):
        children[:] = [] if name in files else sorted(c for c in children if not EARLIER.fullmatch(c))
        if name in files:
            yield Path(folder)


def group_runs(runs: Sequence[Run]) -> list[Row]:
    """Runs that differ only in their seed share a row. Of one seed's runs, the last finished counts."""
    groups: dict[str, list[Run]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: (run.record.outcome is not None, run.record.started)):
        groups[json.dumps(_settings(run.record), sort_keys=True)].append(run)

    rows = []
    for group in groups.values():
        versions: dict[tuple[Any, ...], dict[Any, Run]] = defaultdict(dict)
        for run in group:
            versions[tuple(_version(run, group).items())][run.record.config.get("seed")] = run
        settings = _settings(group[0].record) | {"profile": group[0].record.choices.get("profile")}
        for version, by_seed in versions.items():
            rows.append(Row(settings | dict(version), [by_seed[s] for s in sorted(by_seed, key=_order)]))
    columns = varying_columns(rows)
    return sorted(rows, key=lambda row: [_order(row.settings.get(column)) for column in columns])


def _version(run: Run, group: Sequence[Run]) -> dict[str, str]:
    """The digests that differ within the group: edited data or code makes another experiment."""
    version = {}
    for name, own in _digests(run.record).items():
        known = [digest for other in group if (digest := _digests(other.record)[name])]
        if len(set(known)) > 1:  # an unfinished job would be done again with the latest
            version[name] = (own or ("unknown" if run.record.outcome else known[-1]))[:8]
    return version


def _digests(record: RunRecord) -> dict[str, str | None]:
    return {
        "data digest": record.outcome.data_digest if record.outcome else None,
        "images digest": record.data_digests[1] if record.outcome and record.data_digests else None,
        "code digest": record.code_digest if record.outcome else None,
    }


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
    """The rows that match every selector: KEY=VALUE, or the name of a row without runs."""
    selected = [row for row in rows if all(_selects(selector, row) for selector in selectors)]
    if not selected:
        columns = varying_columns(rows)
        choices = "\n".join(f"  {label(row, columns)}" for row in rows)
        raise VQAError(f"No row matches the baseline {' '.join(selectors)}. The rows are:\n{choices}")
    return selected


def choose_baselines(rows: Sequence[Row], selectors: Sequence[str]) -> list[Row | None]:
    """For each row, the row to subtract: among those selected, the nearest that shares questions with it.

    So `memory=none` compares every row with its own twin without a memory.
    """
    selected, columns = select_baselines(rows, selectors), varying_columns(rows)

    def nearest(row: Row) -> Row | None:
        if any(row is other for other in selected):
            return row
        by_distance: dict[int, list[Row]] = defaultdict(list)
        for other in selected:
            if len(shared_questions([row, other])):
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
    if settings.get("attention") == "none":  # it never saw an image, whatever backbone is configured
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
