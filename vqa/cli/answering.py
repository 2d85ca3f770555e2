"""What `vqa-ask`, `vqa-teach` and `vqa-serve` share: the options that open a checkpoint."""

import argparse
from contextlib import suppress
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
    return parser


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
    )
    answerer.check_risk(options.risk)
    return answerer


def check_output(out: Path, *inputs: Path | None) -> None:
    """Refuse, before anything is taught, a destination that is an input or cannot hold a file."""
    out.parent.mkdir(parents=True, exist_ok=True)  # first: new/../best.ckpt exists only once new/ does
    if out.is_dir():
        raise VQAError(f"--out {out} is a folder. Name a file, such as {out / 'taught.ckpt'}.")
    if out.exists() and any(path and path.exists() and out.samefile(path) for path in inputs):
        raise VQAError(f"--out {out} would overwrite an original, which is never changed. Name a new file.")
