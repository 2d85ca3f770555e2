"""One self-contained page of right and wrong answers with their attention, for error analysis."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

from vqa.errors import VQAError
from vqa.evaluation.reliability import RISKS, reliability, risk_coverage_curve
from vqa.evaluation.scores import frequency_band
from vqa.evaluation.table import BAND_NAMES
from vqa.features.images import open_image
from vqa.files import replacing
from vqa.reporting.figures import attention_addresses, fit, heaviest_words, jpeg_address
from vqa.reporting.rendering import render_in_pieces
from vqa.reporting.subject import Subject, size_in_words
from vqa.result import Result

Row = dict[str, Any]  # a line of predictions.jsonl

_SEARCHED = ("question", "answer", "truth")
_FILTERS = {
    "outcome": "Outcome",
    "decision": "Under the risk",
    "answer_type": "Answer type",
    "question_type": "Question type",
    "frequency": "True answer seen in training",
}
_CONFUSIONS = 12
_PICTURE_PIXELS = 240


def choose(rows: Sequence[Row], count: int) -> list[int]:
    """The positions of `count` rows to picture, in order, the same on every call.

    Up to a quarter illustrate the commonest confusions. The others are dealt in turn to every value of every
    filter, right and wrong apart, so that a rare type or a rare mistake is not crowded out.
    """
    order = list(range(len(rows)))
    random.Random(0).shuffle(order)  # neighbours in a file share a picture
    by_confusion: dict[tuple[str, str] | None, int] = {}
    by_filter: dict[tuple[str, str, str], list[int]] = defaultdict(list)
    for position in order:
        by_confusion.setdefault(_confusion(rows[position]), position)
        facets = _facets(rows[position])
        for name, value in facets.items():
            by_filter[name, value, facets.get("outcome", "")].append(position)

    confused = [by_confusion[pair] for pair, _ in _commonest_confusions(rows)][: count // 4]
    filters = list(_FILTERS)
    groups = sorted(by_filter, key=lambda group: (group[0] == "question_type", filters.index(group[0])))
    turns = zip_longest(*(by_filter[group][:count] for group in groups))
    dealt = (position for turn in turns for position in turn if position is not None)
    return sorted(islice(dict.fromkeys(chain(confused, dealt, order)), count))


def write_gallery(
    path: Path,
    subject: Subject,
    rows: Sequence[Row],
    explained: Iterable[tuple[int, Result]],
    image_path: Callable[[str], Path],
) -> None:
    """Its figures come from all `rows`, and its cards from the positions in `explained`.

    Each card is written before the next is made, so memory does not grow with their number.
    """
    facets = [_facets(row) for row in rows]
    filters = _filter_options(facets)
    columns = {name: [row.get(name) for row in rows] for name in _SEARCHED}
    columns |= {name: [values.get(name) for values in facets] for name, _, _ in filters}
    columns["score"] = [row.get("score") for row in rows]
    pieces = render_in_pieces(
        "gallery.html.jinja",
        subject=subject,
        size=size_in_words(len(rows), len({row["image"] for row in rows})),
        curve=risk_coverage_curve(rows),
        reliability=reliability(rows),
        risks=RISKS,
        searched=_SEARCHED,
        columns={name: _dictionary_encoded(values) for name, values in columns.items()},
        filters=filters,
        confusions=_commonest_confusions(rows),
        cards=(_card(rows[position], position, result, image_path) for position, result in explained),
    )
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8", errors="replace") as file:
        file.writelines(pieces)


def _dictionary_encoded(column: Sequence[Any]) -> dict[str, list[Any]]:
    """Each distinct value once, and each row as a place among them: most texts of a split repeat."""
    places: dict[Any, int] = {}
    codes = [places.setdefault(value, len(places)) for value in column]
    return {"values": list(places), "codes": codes}


def _facets(row: Row) -> dict[str, str]:
    """The row's value for each filter that applies to it."""
    facets = {name: str(row[name]) for name in ("answer_type", "question_type") if row.get(name)}
    if (score := row.get("score")) is not None:
        facets["outcome"] = "right" if score >= 1 else "partly right" if score > 0 else "wrong"
    if "abstained" in row:
        facets["decision"] = "abstained" if row["abstained"] else "answered"
    if row.get("seen") is not None:
        facets["frequency"] = frequency_band(row["seen"])
    return facets


def _filter_options(facets: Sequence[dict[str, str]]) -> list[tuple[str, str, dict[str, str]]]:
    """Each filter that applies: its name, its label, and its values with theirs."""
    options = []
    for name, label in _FILTERS.items():
        values = {row[name] for row in facets if name in row}
        labels = BAND_NAMES if name == "frequency" else {value: value for value in sorted(values)}
        if values:
            options.append((name, label, {value: text for value, text in labels.items() if value in values}))
    return options


def _confusion(row: Row) -> tuple[str, str] | None:
    return (row["truth"], row["answer"]) if row.get("score") == 0 else None


def _commonest_confusions(rows: Sequence[Row]) -> list[tuple[tuple[str, str], int]]:
    return Counter(pair for row in rows if (pair := _confusion(row))).most_common(_CONFUSIONS)


def _card(row: Row, position: int, result: Result, image_path: Callable[[str], Path]) -> dict[str, Any]:
    try:
        small = fit(open_image(image_path(row["image"]), _PICTURE_PIXELS), _PICTURE_PIXELS)
    except VQAError:  # blind models and imported features need no pictures
        pictures = {}
    else:
        pictures = {"Picture": jpeg_address(small)} | attention_addresses(small, result)
    return {
        "row": row,
        "position": position,
        "result": result,
        "outcome": _facets(row).get("outcome", ""),
        "heaviest": heaviest_words(result),
        "pictures": pictures,
    }
