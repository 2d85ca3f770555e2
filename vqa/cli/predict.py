"""`vqa-predict`: the answers to a whole table, or to questions about a folder of images."""

import argparse
import io
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from vqa.cli.answering import (
    add_table_options,
    advice_as_flags,
    as_flags,
    check_output,
    checkpoint_parser,
    load_answerer,
    pair,
)
from vqa.cli.errors import friendly_errors
from vqa.digests import digest_bytes
from vqa.errors import VQAError

EXAMPLES = """\
  vqa-predict best.ckpt questions.csv --images pictures --out answers.csv
  vqa-predict best.ckpt "Week 12.xlsx" --column image=Photo --risk 0.1 --out answers.xlsx
  vqa-predict best.ckpt --images pictures --question "What colour is it?" --question "Is it worn?" --out a.csv
  vqa-predict best.ckpt --images pictures --question "How many are there?" --choices 1 2 3 --out counts.jsonl
"""


@friendly_errors
def main(arguments: Sequence[str] | None = None) -> None:
    options = _parse(arguments)

    from vqa.data.tables.writing import check_format
    from vqa.predicting import Source, predict_file

    keys = _table_keys(options)
    source = Source(options.table, options.images, options.question, tuple(options.choices), keys, as_flags)
    check_format(options.out)
    check_output(options.out, options.checkpoint, options.table)

    answerer = load_answerer(options)
    source.keys["trained_on"] = answerer.config.data
    ask_each = partial(answerer.ask_each, risk=options.risk, batch_size=options.batch_size)
    with advice_as_flags():
        tally = predict_file(
            source, ask_each, options.out, _digest([answerer.model.contents(), options.risk])
        )

    counts = {"answered": tally.rows - tally.failed, "with a warning": tally.warned}
    counts |= {"abstained": tally.abstained, "with an error": tally.failed}
    print(f"Wrote {options.out}. Rows: " + ", ".join(f"{n:,} {what}" for what, n in counts.items() if n))
    if tally.failed == tally.rows:
        raise VQAError(f"No row could be answered. The first: {tally.first_error}")
    if tally.failed:
        print(f"The first error: {tally.first_error}")


def _table_keys(options: argparse.Namespace) -> dict[str, Any]:
    columns = dict(options.column)
    if len(listed := [name for role, name in options.column if role == "choices"]) > 1:
        columns["choices"] = listed
    where = {name: [value for key, value in options.where if key == name] for name, _ in options.where}
    keys = {name: getattr(options, name) for name in ("encoding", "sheet", "separator", "task")}
    return keys | {"columns": columns, "where": where}


def _digest(contents: Any) -> str:
    import torch  # --help must not

    torch.save(contents, saved := io.BytesIO())
    return digest_bytes(saved.getbuffer())


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    description = "Answer a table of questions, or the same questions about every picture of a folder."
    parser = checkpoint_parser("vqa-predict", description, EXAMPLES)
    add = parser.add_argument
    add("table", type=Path, nargs="?", metavar="FILE", help="a table with the columns image and question")
    add("--out", type=Path, required=True, metavar="NEW", help="a .csv, .xlsx, .parquet or .jsonl file")
    add("--question", action="append", default=[], metavar="TEXT", help="without FILE: for all of --images")
    add("--choices", nargs="+", default=[], metavar="ANSWER", help="for rows without choices of their own")
    add("--batch-size", type=int, metavar="N", help="pictures at once (default: 8, and 64 on a GPU)")
    add = add_table_options(parser).add_argument
    add("--where", type=pair, action="append", default=[], metavar="COLUMN=VALUE", help="only these rows")
    add(
        "--task",
        choices=["open_ended", "multiple_choice"],
        help="multiple_choice takes columns such as A, B and options for choices (default: training's)",
    )
    options = parser.parse_intermixed_args(arguments)
    if bool(options.table) == bool(options.question) or not (options.table or options.images):
        parser.error("give either a FILE, or --images DIR and a --question")
    if options.batch_size is not None and options.batch_size < 1:
        parser.error("--batch-size must be 1 or more")
    if not all(map(str.strip, options.choices)):
        parser.error("a choice must not be empty")
    return options
