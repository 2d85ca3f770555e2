"""Visual question answering with SAN and MemVQA. The public names are listed in docs/extending.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from vqa.errors import VQAError

if TYPE_CHECKING:
    from vqa.answerer import Answerer
    from vqa.cli.api import evaluate, train

__all__ = ["Answerer", "VQAError", "evaluate", "train"]

# Imported on first use, so that `--help` and the scorers never load torch.
_MODULES = {"Answerer": "vqa.answerer", "evaluate": "vqa.cli.api", "train": "vqa.cli.api"}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(_MODULES[name]), name)
    raise AttributeError(f"module 'vqa' has no attribute {name!r}")
