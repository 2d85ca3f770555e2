"""One self-contained page of right and wrong answers with their attention, for error analysis."""

import base64
import io
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from importlib.resources import files
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from vqa.evaluation.scores import FREQUENCY_BANDS, frequency_band
from vqa.reporting.figures import drawable_layers, fit, marked_words, overlay
from vqa.result import Result

Row = dict[str, Any]  # a line of predictions.jsonl

_FILTERS = {
    "outcome": "Outcome",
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
    path: Path, rows: Sequence[Row], shown: Iterable[tuple[Row, Image.Image | None, Result]], title: str
) -> None:
    """Write the page. Its counts and confusions come from all `rows`, its pictures from `shown`."""
    counts: Counter[tuple[tuple[str, str], ...]] = Counter()
    scores: dict[tuple[tuple[str, str], ...], float] = defaultdict(float)
    for row in rows:
        cell = tuple(_facets(row).items())
        counts[cell] += 1
        scores[cell] += row.get("score") or 0
    cells = [{"facets": dict(cell), "count": count, "score": scores[cell]} for cell, count in counts.items()]

    source = files("vqa.reporting").joinpath("gallery.html.jinja").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    page = template.render(
        title=title,
        scored=any(row.get("score") is not None for row in rows),
        cells=cells,
        filters=_filter_options([dict(cell) for cell in counts]),
        confusions=_commonest_confusions(rows),
        cards=[_card(*example) for example in shown],
    )
    Path(path).write_text(page, encoding="utf-8")


def _facets(row: Row) -> dict[str, str]:
    """The row's value for each filter that applies to it."""
    facets = {name: str(row[name]) for name in ("answer_type", "question_type") if row.get(name)}
    if (score := row.get("score")) is not None:
        facets["outcome"] = "right" if score >= 1 else "partly right" if score > 0 else "wrong"
    if row.get("seen") is not None:
        facets["frequency"] = frequency_band(row["seen"])
    return facets


def _filter_options(cells: Sequence[dict[str, str]]) -> list[tuple[str, str, list[str]]]:
    options = []
    for name, label in _FILTERS.items():
        values = {cell[name] for cell in cells if name in cell}
        if values:
            order = FREQUENCY_BANDS.index if name == "frequency" else str
            options.append((name, label, sorted(values, key=order)))
    return options


def _confusion(row: Row) -> tuple[str, str] | None:
    return (row["truth"], row["answer"]) if row.get("score") == 0 else None


def _commonest_confusions(rows: Sequence[Row]) -> list[tuple[tuple[str, str], int]]:
    return Counter(pair for row in rows if (pair := _confusion(row))).most_common(_CONFUSIONS)


def _card(row: Row, image: Image.Image | None, result: Result) -> dict[str, Any]:
    pictures = {}
    if image is not None:
        picture = fit(image.convert("RGB"), _PICTURE_PIXELS)
        pictures["Picture"] = _data_address(picture)
        for number, weights in enumerate(drawable_layers(result), start=1):
            pictures[f"Attention {number}"] = _data_address(overlay(picture, weights, result.boxes))
    return {
        "row": row,
        "result": result,
        "facets": _facets(row),
        "confusion": _confusion(row),
        "words": marked_words(result),
        "pictures": pictures,
    }


def _data_address(picture: Image.Image) -> str:
    encoded = io.BytesIO()
    picture.save(encoded, "JPEG", quality=80)
    return "data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode("ascii")
