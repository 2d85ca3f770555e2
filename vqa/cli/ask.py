"""`vqa-ask`: questions about one image."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from vqa.cli.answering import checkpoint_parser, load_answerer
from vqa.cli.errors import friendly_errors
from vqa.text import typing_mistake

if TYPE_CHECKING:
    from vqa.result import Result

FIGURE_FORMATS = (".png", ".jpg", ".jpeg", ".pdf", ".svg")
EXAMPLES = """\
  vqa-ask best.ckpt kitchen.jpg "What is on the table?"
  vqa-ask best.ckpt kitchen.jpg "What is on the table?" --figure attention.png
  vqa-ask best.ckpt kitchen.jpg "How many chairs are there?" "What color is the wall?" --json
  vqa-ask best.ckpt kitchen.jpg "What is on the table?" --choices "a bowl" "a laptop" flowers
  vqa-ask best.ckpt kitchen.jpg "What is on the table?" --risk 0.1
"""


@friendly_errors
def main(arguments: Sequence[str] | None = None) -> None:
    options = _parse(arguments)

    from vqa.result import as_json

    answerer = load_answerer(options)
    results = answerer.ask(options.image, options.questions, options.choices, options.top, options.risk)
    for number, (question, result) in enumerate(zip(options.questions, results, strict=True), start=1):
        print(as_json(question, result) if options.json else _as_text(question, result))
        if path := options.figure:
            from vqa.reporting.figures import draw_figure, save_figure

            path = path.with_stem(f"{path.stem}-{number}") if len(results) > 1 else path
            save_figure(path, draw_figure(answerer.read_image(options.image), question, result))
            if not options.json:
                print(f"Figure: {path}")


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = checkpoint_parser("vqa-ask", "Ask a trained model about a picture.", EXAMPLES)
    parser.add_argument("image", type=Path, metavar="IMAGE", help="the picture")
    parser.add_argument("questions", nargs="+", metavar="QUESTION", help="one or more, each in quotes")
    parser.add_argument("--choices", nargs="+", metavar="ANSWER", help="pick among these answers only")
    parser.add_argument("--top", type=int, default=5, metavar="N", help="answers to list (default 5)")
    parser.add_argument("--json", action="store_true", help="print one line of JSON for each question")
    parser.add_argument(
        "--figure",
        type=Path,
        metavar="FILE",
        help="draw the attention (.png, .jpg, .pdf, .svg); several questions give FILE-1, FILE-2, ...",
    )
    options = parser.parse_intermixed_args(arguments)
    if options.top < 1:
        parser.error("--top must be 1 or more")
    if options.figure and options.figure.suffix.lower() not in FIGURE_FORMATS:
        parser.error(f"--figure {options.figure.name}: end its name in one of {', '.join(FIGURE_FORMATS)}")
    if mistake := typing_mistake(options.questions):
        parser.error(mistake)
    return options


def _as_text(question: str, result: "Result") -> str:
    lines = [f"Question: {question}", f"Answer: {result.answer}"]
    lines += [f"  {probability:6.1%}  {answer}" for answer, probability in result.top]
    lines.append(f"Confidence: {result.confidence:.1%}{'' if result.calibrated else ' (uncalibrated)'}")
    lines += [f"Warning: {sentence}" for sentence in result.cautions]
    if result.abstained:
        lines.append("Abstained: do not rely on this answer at the risk that you asked for.")
    if result.unknown_words:
        lines.append(f"Unknown words: {', '.join(result.unknown_words)}")
    if result.evidence:
        lines.append("Evidence:")
    for stored in result.evidence:
        source = ", ".join(filter(None, [stored.image, "taught" if stored.taught else ""])) or "from training"
        lines.append(f"  {stored.similarity:6.2f}  {stored.question} -> {stored.answer} ({source})")
    return "\n".join(lines)
