"""One self-contained page for error analysis: every question of a split, some of them with their pictures."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

from vqa.errors import VQAError
from vqa.evaluation.reliability import DIGITS, RISKS, abstention, reliability, risk_coverage_curve
from vqa.evaluation.scores import frequency_band
from vqa.evaluation.table import BAND_NAMES
from vqa.features.images import Reading
from vqa.files import replacing
from vqa.reporting.figures import attention_addresses, fit, heaviest_words, jpeg_address
from vqa.reporting.rendering import render_in_pieces
from vqa.reporting.subject import Subject, size_in_words
from vqa.result import Result

Row = dict[str, Any]  # a line of predictions.jsonl

_IMAGE_PIXELS = 448
_NUMBER = re.compile(r"\d+")


def choose(rows: Sequence[Row], count: int) -> list[int]:
    """The positions of `count` rows to picture, in order, the same on every call.

    Up to a third are the surest mistakes, and a quarter show the commonest confusions. The rest are dealt in
    turn to every value of every filter, right and wrong apart, so that a rare type is not crowded out.
    """
    mistakes = [position for position, row in enumerate(rows) if row.get("score") == 0]
    mistakes.sort(key=lambda position: -(_confidence(rows[position]) or 0))
    confusions = {position: (rows[position]["truth"], rows[position]["answer"]) for position in mistakes}
    surest = {pair: position for position, pair in reversed(confusions.items())}
    confused = [surest[pair] for pair, _ in Counter(confusions.values()).most_common(count // 4)]

    order = list(range(len(rows)))
    random.Random(0).shuffle(order)  # neighbours in a file share an image
    groups: dict[tuple[str, str, str], list[int]] = defaultdict(list)
    for position in order:
        facets = _facets(rows[position])
        for name, value in facets.items():
            groups[name, value, facets.get("outcome", "")].append(position)
    sizes = Counter(name for name, _, _ in groups)  # a filter with many values is dealt to last
    turns = zip_longest(*(groups[key][:count] for key in sorted(groups, key=lambda key: sizes[key[0]])))
    dealt = (position for turn in turns for position in turn if position is not None)
    return sorted(islice(dict.fromkeys(chain(mistakes[: count // 3], confused, dealt, order)), count))


def write_gallery(
    path: Path,
    subject: Subject,
    rows: Sequence[Row],
    explained: Iterable[tuple[int, Result]],
    image_path: Callable[[str], Path],
    reading: Reading,
) -> None:
    """Lists all `rows`, and pictures those at the positions in `explained`.

    Each card is written before the next is made, so memory does not grow with their number.
    """
    facets = [_facets(row) for row in rows]
    filters = dict.fromkeys(name for values in facets for name in values)
    columns = {name: [row.get(name) for row in rows] for name in ("question", "answer", "truth", "score")}
    columns |= {name: [str(row[name]) for row in rows] for name in ("question_id", "image")}
    columns["confidence"] = [_confidence(row) for row in rows]
    columns["warnings"] = [" ".join(row.get("warnings", ())) for row in rows]
    columns |= {name: [values.get(name) for values in facets] for name in filters}
    pieces = render_in_pieces(
        "gallery.html.jinja",
        subject=subject,
        size=size_in_words(len(rows), len(set(columns["image"]))),
        curve=risk_coverage_curve(rows),
        reliability=reliability(rows),
        risks=RISKS,
        answered=abstention(rows, risk=1) if "decision" in filters else None,
        calibrated=any(row.get("calibrated") for row in rows),
        columns={name: _dictionary_encoded(values) for name, values in columns.items()},
        filters=filters,
        band_names=BAND_NAMES,
        cards=(_card(at, result, image_path(rows[at]["image"]), reading) for at, result in explained),
    )
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8", errors="replace") as file:
        file.writelines(pieces)


def _dictionary_encoded(column: Sequence[Any]) -> dict[str, list[Any]]:
    """Each distinct value once, in order, and each row as its value's rank. The page sorts by the ranks."""
    values = sorted(dict.fromkeys(column), key=_natural_order)
    ranks = {value: rank for rank, value in enumerate(values)}
    return {"values": values, "ranks": [ranks[value] for value in column]}


def _natural_order(value: str | float | None) -> tuple[bool, Any]:
    """Puts "2" before "10", and None last."""
    if isinstance(value, str):
        return False, _NUMBER.sub(lambda number: number[0].zfill(20), value.casefold())
    return value is None, value


def _confidence(row: Row) -> float | None:
    return None if row.get("confidence") is None else round(row["confidence"], DIGITS)


def _facets(row: Row) -> dict[str, str]:
    """The row's value for each filter that applies to it."""
    facets = {}
    if (score := row.get("score")) is not None:
        facets["outcome"] = "right" if score >= 1 else "partly right" if score > 0 else "wrong"
    if "abstained" in row:
        facets["decision"] = "abstained" if row["abstained"] else "answered"
    if row.get("trained_image") is not None:
        facets["image_novelty"] = "trained on" if row["trained_image"] else "new"
    if row.get("seen") is not None:
        facets["frequency"] = frequency_band(row["seen"])
    facets |= {name: str(row[name]) for name in ("answer_type", "question_type", "wording") if row.get(name)}
    return facets | {f"type:{name}": label for name, label in row.get("types", {}).items()}


def _card(position: int, result: Result, image_file: Path, reading: Reading) -> dict[str, Any]:
    try:
        image = fit(reading.open(image_file, _IMAGE_PIXELS), _IMAGE_PIXELS)
    except VQAError:  # blind models and imported features need no image files
        images = {}
    else:
        images = {"Picture": jpeg_address(image)} | attention_addresses(image, result)
    return {"position": position, "result": result, "heaviest": heaviest_words(result), "images": images}
