"""`vqa-serve`: a page in the browser for asking and teaching, and a JSON route for asking."""

import argparse
import ipaddress
import os
import secrets
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import quote

from vqa.cli.answering import check_output, checkpoint_parser, load_answerer
from vqa.cli.errors import friendly_errors
from vqa.errors import VQAError

EXAMPLES = """\
  vqa-serve best.ckpt
  vqa-serve best.ckpt --port 8000 --out corrected.ckpt
  vqa-serve best.ckpt --host 0.0.0.0 --port 8000 --read-only
  curl http://127.0.0.1:8000/api/ask -F image=@kitchen.jpg -F "question=What is on the table?"
"""


@friendly_errors
def main(arguments: Sequence[str] | None = None) -> None:
    options = _parse(arguments)
    if not all(map(find_spec, ("starlette", "uvicorn", "python_multipart"))):
        raise VQAError('vqa-serve needs an extra. In a clone of the project, run: pip install ".[serve]"')
    if options.out:
        check_output(options.out, options.checkpoint)

    from PIL import Image

    from vqa.reporting.serving.introduction import Introduction
    from vqa.reporting.serving.model import ServedModel
    from vqa.reporting.serving.server import listen, run
    from vqa.reporting.serving.site import Site

    answerer = load_answerer(options)
    answerer.ask(Image.new("RGB", (64, 64)), "Ready?")  # loads the networks, so /health means ready
    source = options.checkpoint.expanduser()
    destination = None if options.read_only else options.out or _taught_name(source)
    model = ServedModel(answerer, source.name, options.risk, destination)
    introduction = Introduction(answerer.config, source, options.description, options.trust)
    token = os.environ.get("VQA_TOKEN") or secrets.token_hex(24)
    with listen(options.host, options.port) as listening, suppress(KeyboardInterrupt):
        address, port = listening.getsockname()[:2]
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
        url = f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
        print(f"Open {url}?token={quote(token)} in a browser. Ctrl-C stops the server.")
        print(f"Without the token, {url} only answers. Programs can POST to {url}api/ask", flush=True)
        try:
            run(Site(model, introduction, token, ipaddress.ip_address(address).is_loopback), listening)
        finally:
            if model.unsaved:
                print(f"The unsaved lessons are now in {model.save()}")


def _taught_name(source: Path) -> Path:
    """Beside a checkpoint or a saved folder. For a name on the hub, in the working directory."""
    folder = source.absolute().parent if source.exists() else Path.cwd()
    return folder / f"{source.stem if source.is_file() else source.absolute().name}-taught.ckpt"


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    description = "Serve a page for asking and teaching, and a JSON route for asking."
    parser = checkpoint_parser("vqa-serve", description, EXAMPLES)
    parser.add_argument("--host", default="127.0.0.1", help="0.0.0.0 in a container (default: 127.0.0.1)")
    parser.add_argument("--port", type=int, help="default: the first free one from 7860")
    parser.add_argument("--description", metavar="TEXT", help="what the model is for, shown on the page")
    teaching = parser.add_mutually_exclusive_group()
    teaching.add_argument("--read-only", action="store_true", help="turn teaching and saving off")
    teaching.add_argument(
        "--out", type=Path, metavar="NEW", help="where Save writes (default: a new file beside CHECKPOINT)"
    )
    options = parser.parse_args(arguments)
    if options.port is not None and not 0 <= options.port <= 65535:
        parser.error("--port must be between 0 and 65535")
    return options
