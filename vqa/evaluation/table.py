"""A split's scores as a table for the terminal."""

from collections.abc import Callable, Iterator, Mapping
from decimal import ROUND_HALF_UP, Decimal
from typing import Any

from tabulate import tabulate

from vqa.evaluation.reliability import RISKS
from vqa.metrics.scoring import METRICS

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
    "left_out_trained": "questions left out, as the model trained on their pictures",
    "missing_ids": "questions that the file does not answer",
    "extra_ids": "answers to no question of the split",
    "repeated_ids": "questions answered more than once",
    "not_a_choice": "answers that are not among the choices",
    "calibration_error": "expected calibration error",
    "risk_coverage_area": "area under the risk-coverage curve",
    **{f"coverage_at_{risk}": f"can be answered at {risk}% error" for risk in RISKS},
    "warned": "questions with a warning",
    "by_wording": "by whether training had the question word for word",
    "by_frequency": "by how often the true answer was seen in training",
}
BAND_NAMES = {
    "never": "never",
    "1-20": "1 to 20 times",
    "21-100": "21 to 100 times",
    "more": "over 100 times",
}
_LARGE_GAIN = 10  # points
_CONFIDENCE = {True: "confidence, calibrated", False: "confidence, uncalibrated", None: "confidence"}


def format_table(split: str, summary: Mapping[str, Any]) -> str:
    tables = ["\n".join([_scores(split, summary), *remarks(summary)])]
    if "abstention" in summary:
        tables.append(_abstention(summary["abstention"]))
    return "\n\n".join(tables)


def remarks(summary: Mapping[str, Any]) -> Iterator[str]:
    """How the answers were read and scored, where the data set alone does not tell."""
    if column := summary.get("prediction_column"):
        yield f"The answers were read from the field '{_printable(column)}'."
    if metric := summary.get("metric"):
        yield f"Accuracy is {METRICS.get(metric, metric)}."
    if gain := summary.get("if_normalised"):
        yield (
            f"With data.metric=normalised, {gain['gained']:,} more answer{'s' * (gain['gained'] > 1)} would "
            f"match, and accuracy would be {two_decimals(gain['accuracy'])}."
        )


def format_picture_effect(entry: Mapping[str, Any]) -> str:
    """The `pictures` entry of metrics.json as a table, and what it means in words."""

    def cells(group: Mapping[str, Any]) -> list[str]:
        margin = "" if group["margin"] is None else f"+/- {two_decimals(group['margin'])}"
        scores = [two_decimals(group[name]) for name in ("own", "shuffled", "difference")]
        return [f"{group['count']:,}", *scores, margin]

    breakdowns = breakdowns_of(entry)
    headers = ["Accuracy by picture", "count", "own", "shuffled", "difference", "95% interval"]
    lines = [_tabulated(headers, [["all", *cells(entry)], *_breakdown_rows(breakdowns, cells)])]
    if _adds_nothing(entry):
        lines.append("The pictures add nothing measurable: the model does about as well with the wrong ones.")
    elif not entry["helps"]:
        lines.append("There are too few questions to tell whether the model uses the pictures.")
    else:
        lines.append(f"The model uses the pictures: they add {entry['difference']:.1f} points.")
        groups = [pair for breakdown in breakdowns.values() for pair in breakdown.items()]
        if idle := [label for label, group in groups if _adds_nothing(group)]:
            lines.append(f"They add nothing measurable for: {', '.join(map(_printable, idle))}.")
        if unsure := [label for label, group in groups if not group["helps"] and not _adds_nothing(group)]:
            lines.append(f"There are too few questions to tell for: {', '.join(map(_printable, unsure))}.")
    return "\n".join(lines)


def _adds_nothing(group: Mapping[str, Any]) -> bool:
    """The interval shows no gain, and rules out a large one."""
    if group["helps"] or group["margin"] is None:
        return False
    return bool(group["difference"] + group["margin"] < _LARGE_GAIN)


def _scores(split: str, summary: Mapping[str, Any]) -> str:
    rows = [[_label(name), two_decimals(v)] for name, v in summary.items() if isinstance(v, float)]
    if new := summary.get("new_images"):
        accuracy = two_decimals(new["accuracy"]) if new["count"] else ""
        rows.insert(
            1, ["accuracy on pictures that the model did not train on", accuracy, f"{new['count']:,}"]
        )
    rows += [[_label(name), "", f"{v:,}"] for name, v in summary.items() if isinstance(v, int)]
    if reliability := summary.get("reliability"):
        rows.append([_CONFIDENCE[reliability.get("calibrated")]])
        rows += [
            [f"  {_label(name)}", two_decimals(v)] for name, v in reliability.items() if isinstance(v, float)
        ]
    breakdowns = breakdowns_of(summary)
    scores = dict.fromkeys(name for groups in breakdowns.values() for g in groups.values() for name in g)
    further = [name for name in scores if name not in ("accuracy", "count")]

    def cells(group: Mapping[str, Any]) -> list[str]:
        others = [two_decimals(group[score]) for score in further if score in group]
        return [two_decimals(group["accuracy"]), f"{group['count']:,}", *others]

    rows += _breakdown_rows(breakdowns, cells)
    return _tabulated([f"Score on the {split} split", "%", "count", *map(_label, further)], rows)


def _abstention(entry: Mapping[str, Any]) -> str:
    def cells(group: Mapping[str, Any]) -> list[str]:
        found = [f"{group['count']:,}", two_decimals(group["coverage"])]
        if group["error"] is not None:
            found += [two_decimals(group["error"]), "{:.1f} to {:.1f}".format(*group["error_interval"])]
        return found

    risk = f"{entry['risk']:g}%"
    headers = [f"At a risk of {risk}", "count", "answered %", "error %", "95% interval"]
    lines = [_tabulated(headers, [["all", *cells(entry)], *_breakdown_rows(breakdowns_of(entry), cells)])]
    if labels := entry["types_above_risk"]:
        lines.append(f"The error is clearly above {risk} for: {', '.join(map(_printable, labels))}.")
    if not entry["answered"]:
        lines.append(
            f"Nothing was answered. A small or hard validation split cannot show an error under {risk}."
        )
    return "\n".join(lines)


def breakdowns_of(entry: Mapping[str, Any]) -> dict[str, Any]:
    breakdowns = {name: groups for name, groups in entry.items() if name.startswith("by_")}
    if list(breakdowns.values()).count(breakdowns.get("by_question_type", {})) > 1:
        del breakdowns["by_question_type"]  # it is shown under its column's name
    return breakdowns


def _breakdown_rows(
    breakdowns: Mapping[str, Any], cells: Callable[[Mapping[str, Any]], list[str]]
) -> Iterator[list[str]]:
    for name, groups in breakdowns.items():
        if name == "by_frequency":
            groups = {BAND_NAMES.get(band, band): group for band, group in groups.items()}
        yield [_label(name)]
        largest = set(sorted(groups, key=lambda label: -groups[label]["count"])[:_MOST_ROWS])
        for label, group in groups.items():
            if label in largest:
                yield [f"  {_printable(label)}", *cells(group)]
        if len(groups) > _MOST_ROWS:
            yield [f"  ({len(groups) - _MOST_ROWS} more in metrics.json)"]


def _tabulated(headers: list[str], rows: list[list[str]]) -> str:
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
