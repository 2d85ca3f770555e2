"""`vqa-teach`: a copy of a checkpoint that knows more examples, or fewer."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from vqa.cli.answering import (
    add_table_options,
    advice_as_flags,
    check_output,
    checkpoint_parser,
    load_answerer,
)
from vqa.cli.errors import friendly_errors
from vqa.errors import VQAError

EXAMPLES = """\
  vqa-teach best.ckpt lessons.csv --out taught.ckpt
  vqa-teach best.ckpt "Site visit.xlsx" --images photos --column image=Photo --out taught.ckpt
  vqa-teach taught.ckpt --forget samovar --out fewer.ckpt
"""

_LISTED = 10  # faults named in one message


@friendly_errors
def main(arguments: Sequence[str] | None = None) -> None:
    options = _parse(arguments)
    lessons = _read_lessons(options) if options.file else []
    check_output(options.out, options.checkpoint, options.file)

    from vqa.checkpoint import refuse_other_file  # it imports torch, which --help must not

    refuse_other_file(options.out)
    answerer = load_answerer(options)
    for answer in options.forget:  # first, so that one command can replace an answer's examples
        forgotten = answerer.forget(answer=answer)
        if not forgotten:
            raise VQAError(f"No taught example has the answer {answer!r}, so nothing was written.")
        print(f"Examples forgotten for {answer!r}: {forgotten:,}")
    if lessons:
        stored = answerer.teach_many(lessons)
        print(f"Examples taught: {stored:,}")
        if repeats := len(lessons) - stored:
            print(f"Rows replaced by a later one for the same picture and question: {repeats:,}")
    answerer.save(options.out)
    print(f"Saved to {options.out}")


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    description = "Store examples in a model's memory, or remove them, without training."
    parser = checkpoint_parser("vqa-teach", description, EXAMPLES, asks=False)
    parser.add_argument(
        "file",
        type=Path,
        nargs="?",
        metavar="FILE",
        help="CSV, TSV, JSON, JSON Lines, Parquet or xlsx with the columns image, question and answer",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="NEW", help="the checkpoint to write")
    parser.add_argument(
        "--forget", action="append", default=[], metavar="ANSWER", help="remove its taught examples"
    )
    add_table_options(parser).add_argument(
        "--answer-kind",
        default="auto",
        metavar="KIND",
        help="auto (default), text, alternatives, set or index",
    )
    options = parser.parse_intermixed_args(arguments)
    if not options.file and not options.forget:
        parser.error("give a FILE to teach, or an answer to --forget")
    return options


def _read_lessons(options: argparse.Namespace) -> list[tuple[Path, str, str]]:
    from vqa.data.custom import read_examples
    from vqa.data.tables.image_finder import ImageFinder

    folder = ImageFinder(options.images, options.file.parent)
    with advice_as_flags():
        examples = read_examples(
            options.file,
            dict(options.column),
            encoding=options.encoding,
            sheet=options.sheet,
            separator=options.separator,
            answer_kind=options.answer_kind,
        )
        pictures = {example.image: folder.find(example.image) for example in examples}

    if unanswered := [f"{example.image}: {example.question}" for example in examples if not example.answer]:
        advice = "Fill them in, or name their column with --column answer=NAME."
        raise VQAError(f"These questions of {options.file} have no answer. {advice}{_listed(unanswered)}")
    if missing := [image for image, path in pictures.items() if not path.is_file()]:
        advice = "Name their folder with --images DIR."
        raise VQAError(f"These pictures are not in {folder.root.absolute()}. {advice}{_listed(missing)}")
    return [(pictures[example.image], example.question, example.answer or "") for example in examples]


def _listed(faults: Sequence[str]) -> str:
    rest = [f"and {len(faults) - _LISTED:,} more"] if len(faults) > _LISTED else []
    return "".join(f"\n  {fault}" for fault in [*faults[:_LISTED], *rest])
