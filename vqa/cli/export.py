"""`vqa-export`: a checkpoint as a folder that answers without torch."""

import argparse
import shlex
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from vqa.cli.answering import checkpoint_parser, load_answerer
from vqa.cli.errors import friendly_errors
from vqa.errors import VQAError
from vqa.files import cache_folder, in_units

EXAMPLES = """\
  vqa-export best.ckpt --out exported
  python exported/answer.py shoe.jpg "What colour is it?"
"""


@friendly_errors
def main(arguments: Sequence[str] | None = None) -> None:
    options = _parse(arguments)
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise VQAError('vqa-export needs an extra. In a clone of the project, run: pip install ".[export]"')

    from vqa.exporting.folder import earlier_files, export

    folder = options.out.expanduser().resolve()
    earlier_files(folder)  # refuses a wrong folder before the checkpoint is loaded
    answerer = load_answerer(options)
    answerer.networks.cache_dir = cache_folder()  # which has the captions of training's words
    count, difference = export(answerer, folder)
    size = sum((folder / name).stat().st_size for name in earlier_files(folder))
    print(f"Exported to {folder} ({in_units(size)}).")
    print(f"On {count} made-up questions its probabilities are within {difference:.4f} of the checkpoint's.")
    print(f"  pip install -r {shlex.quote(str(options.out / 'requirements.txt'))}")
    print(f"  python {shlex.quote(str(options.out / 'answer.py'))} IMAGE QUESTION")


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    description = "Write a trained model as a folder that answers with ONNX Runtime, and without torch."
    parser = checkpoint_parser("vqa-export", description, EXAMPLES, asks=False)
    parser.add_argument("--out", type=Path, required=True, metavar="FOLDER", help="where to write it")
    options = parser.parse_args(arguments)
    if options.device != "cpu":
        parser.error("an export is made on the CPU: leave out --device")
    return options
