"""`vqa-export`: a checkpoint as a folder that answers without torch."""

import argparse
import os
import shlex
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import platformdirs

from vqa.cli.answering import checkpoint_parser, load_answerer
from vqa.cli.errors import friendly_errors
from vqa.errors import VQAError
from vqa.files import in_units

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
    # Training has left its words' captions in the cache, and each costs a third of an image.
    cache_dir = os.environ.get("VQA_CACHE_DIR") or platformdirs.user_cache_dir("vqa")
    answerer.networks.cache_dir = Path(cache_dir).expanduser()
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
