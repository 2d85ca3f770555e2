"""What the commands that use a trained model share: the options that open it, and those of a table."""

import argparse
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from vqa.errors import VQAError

if TYPE_CHECKING:
    from vqa.answerer import Answerer


def checkpoint_parser(
    command: str, description: str, examples: str, asks: bool = True
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=command,
        description=description,
        epilog=f"Examples:\n{examples}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,  # an abbreviation would break when a later flag shares its start
    )
    parser.add_argument(
        "checkpoint",
        type=Path,
        metavar="CHECKPOINT",
        help="a run's checkpoints/best.ckpt, a saved folder, or a hub name",
    )
    parser.set_defaults(risk=None)
    if asks:
        parser.add_argument(
            "--risk",
            type=_share,
            metavar="R",
            help="such as 0.1: abstain so that the error rate stays under R",
        )
    loading = parser.add_argument_group("loading the checkpoint")
    loading.add_argument("--device", default="cpu", help="cpu (the default), cuda, cuda:1, mps, ...")
    loading.add_argument(
        "--trust", action="store_true", help="build classes from outside this package, which runs their code"
    )
    loading.add_argument("--backbone-weights", metavar="PATH", help="a local copy of the image network")
    loading.add_argument("--encoder-weights", metavar="PATH", help="a local copy of the sentence encoder")
    loading.add_argument("--fusion-weights", metavar="PATH", help="a local copy of the fusion network")
    return parser


def add_table_options(parser: argparse.ArgumentParser) -> "argparse._ArgumentGroup":
    table = parser.add_argument_group("reading FILE")
    table.add_argument("--images", type=Path, metavar="DIR", help="the pictures' folder (default: FILE's)")
    table.add_argument(
        "--column",
        type=pair,
        action="append",
        default=[],
        metavar="ROLE=NAME",
        help="a column's header, such as image=Photo",
    )
    table.add_argument("--encoding", default="utf-8", help="default: utf-8")
    table.add_argument("--sheet", metavar="NAME", help="the workbook's sheet")
    table.add_argument(
        "--separator", metavar="TEXT", help="what parts several answers or choices in one cell"
    )
    return table


def pair(text: str) -> tuple[str, str]:
    key, _, value = text.partition("=")
    if not value:
        raise argparse.ArgumentTypeError("give both sides of the =, as in --column image=Photo (ROLE=NAME)")
    return key, value


def as_flags(advice: str) -> str:
    """A table reader's advice names vqa-train's keys, which are flags here."""
    advice = advice.replace("data.columns.", "--column ").replace("data.where.", "--where ")
    advice = advice.replace("data.answer_kind", "--answer-kind")
    return re.sub(r"\bdata\.(images|encoding|sheet|separator|where)\b", r"--\1", advice)


@contextmanager
def advice_as_flags() -> Iterator[None]:
    try:
        yield
    except VQAError as error:
        raise VQAError(as_flags(str(error))) from None


def _share(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"give a share between 0 and 1, such as 0.1, not {text!r}")


def load_answerer(options: argparse.Namespace) -> "Answerer":
    from vqa.answerer import Answerer

    answerer = Answerer.load(
        options.checkpoint,
        device=options.device,
        trust=options.trust,
        backbone_weights=options.backbone_weights,
        encoder_weights=options.encoder_weights,
        fusion_weights=options.fusion_weights,
    )
    answerer.check_risk(options.risk)
    return answerer


def check_output(out: Path, *inputs: Path | None) -> None:
    """Refuse, before any work, a destination that is an input or cannot hold a file."""
    out.parent.mkdir(parents=True, exist_ok=True)  # first: new/../best.ckpt exists only once new/ does
    if out.is_dir():
        raise VQAError(f"--out {out} is a folder. Name a file in it.")
    if out.exists() and any(path and path.exists() and out.samefile(path) for path in inputs):
        raise VQAError(f"--out {out} would overwrite an original, which is never changed. Name a new file.")
