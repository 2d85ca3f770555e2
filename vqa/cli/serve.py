"""`vqa-serve`: a page in the browser for asking and teaching, and a JSON route for asking."""

import argparse
import importlib.util
import sys
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urljoin

from vqa.cli.answering import check_output, checkpoint_parser, load_answerer
from vqa.cli.errors import friendly_errors
from vqa.errors import VQAError

EXAMPLES = """\
  vqa-serve best.ckpt
  vqa-serve best.ckpt --port 8000 --out corrected.ckpt
  vqa-serve best.ckpt --port 8000 --read-only
  curl http://127.0.0.1:8000/api/ask -F image=@kitchen.jpg -F "question=What is on the table?"
"""


@friendly_errors
def main(arguments: Sequence[str] | None = None) -> None:
    options = _parse(arguments)
    if importlib.util.find_spec("gradio") is None:
        raise VQAError('vqa-serve needs Gradio. In a clone of the project, run: pip install ".[serve]"')
    if options.out:
        check_output(options.out, options.checkpoint)
    answerer = load_answerer(options)

    from vqa.reporting.serving.destination import Destination, taught_name
    from vqa.reporting.serving.model import ServedModel
    from vqa.reporting.serving.route import PATH
    from vqa.reporting.serving.server import launch

    checkpoint = options.checkpoint
    destination = Destination(options.out or taught_name(checkpoint), numbered=not options.out)
    model = ServedModel(answerer, checkpoint.name, options.risk, None if options.read_only else destination)
    page = launch(model, options.port)
    print(f"Open {page.local_url} in a browser. Ctrl-C stops the server.")
    print(f"Programs can POST to {urljoin(page.local_url, PATH)}", flush=True)
    page.block_thread()
    if model.unsaved_lessons:
        print(f"Lessons that were not saved, and are lost: {model.unsaved_lessons}.", file=sys.stderr)


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    description = "Serve, to this machine only, a page for asking and teaching, and a JSON route for asking."
    parser = checkpoint_parser("vqa-serve", description, EXAMPLES)
    parser.add_argument("--port", type=int, help="default: the first free one from 7860")
    teaching = parser.add_mutually_exclusive_group()
    teaching.add_argument("--read-only", action="store_true", help="turn teaching and saving off")
    teaching.add_argument(
        "--out", type=Path, metavar="NEW", help="where Save writes (default: a new file beside CHECKPOINT)"
    )
    options = parser.parse_args(arguments)
    if options.port is not None and not 1 <= options.port <= 65535:
        parser.error("--port must be between 1 and 65535")
    return options
