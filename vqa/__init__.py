"""Visual question answering with SAN and MemVQA. The public names are listed in docs/extending.md."""

from typing import TYPE_CHECKING, Any

from vqa.errors import VQAError

if TYPE_CHECKING:
    from vqa.answerer import Answerer

__all__ = ["Answerer", "VQAError"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help` and the scorers never load torch.
    if name == "Answerer":
        from vqa.answerer import Answerer

        return Answerer
    raise AttributeError(f"module 'vqa' has no attribute {name!r}")
