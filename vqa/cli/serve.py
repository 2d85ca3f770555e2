"""`vqa-serve`: a page in the browser for asking and teaching."""

import argparse
import importlib.util
import itertools
from collections.abc import Sequence
from pathlib import Path

from vqa.cli.answering import check_output, checkpoint_parser, load_answerer
from vqa.cli.errors import friendly_errors
from vqa.errors import VQAError

EXAMPLES = """\
  vqa-serve best.ckpt
  vqa-serve best.ckpt --port 8000 --out corrected.ckpt
"""


@friendly_errors
def main(arguments: Sequence[str] | None = None) -> None:
    options = _parse(arguments)
    if importlib.util.find_spec("gradio") is None:
        raise VQAError('vqa-serve needs Gradio. In a clone of the project, run: pip install ".[serve]"')
    if options.out:
        check_output(options.out, options.checkpoint)
    answerer = load_answerer(options)

    from vqa.reporting.app import build_app, launch

    app = build_app(answerer, options.checkpoint.name, options.out or _unused_name(options.checkpoint))
    print(f"Open {launch(app, options.port)} in a browser. Ctrl-C stops the server.", flush=True)
    app.block_thread()


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    description = "Serve a page, to this machine only, for asking about pictures and correcting answers."
    parser = checkpoint_parser("vqa-serve", description, EXAMPLES)
    parser.add_argument("--port", type=int, help="default: the first free one from 7860")
    parser.add_argument(
        "--out", type=Path, metavar="NEW", help="where Save writes (default: a new file beside CHECKPOINT)"
    )
    options = parser.parse_args(arguments)
    if options.port is not None and not 1 <= options.port <= 65535:
        parser.error("--port must be between 1 and 65535")
    return options


def _unused_name(checkpoint: Path) -> Path:
    """best-taught-1.ckpt, or the next number: an earlier sitting's corrections are not overwritten."""
    names = (checkpoint.with_stem(f"{checkpoint.stem}-taught-{number}") for number in itertools.count(1))
    return next(name for name in names if not name.exists())
