"""The text tower of a two-tower backbone: what an answer should look like, in the space of the grids."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from vqa.digests import digest_value
from vqa.errors import VQAError
from vqa.features import specs
from vqa.features.precision import FLOAT32, arithmetic
from vqa.features.text_model import LOADING_ERRORS, cached_array, load_text_network
from vqa.files import replacing

CAPTION = "a photo of a {}."
LENGTH = 64  # SigLIP was trained on captions padded to this, and reads the last position
CHUNK = 32


def has_text_tower(description: Mapping[str, Any] | None) -> bool:
    """Whether a backbone's regions can be compared with captions. An earlier layer's cannot."""
    return (
        description is not None
        and description.get("library") == specs.ALIGNED
        and description.get("layer") is None
        and description.get("digest") != specs.RANDOM
    )


class TextTower:
    """Built from `Backbone.describe()`. Loads on first use, and runs on `device`, which may be set later."""

    def __init__(self, backbone: Mapping[str, Any], device: str | torch.device = "cpu") -> None:
        self.backbone = dict(backbone)
        self.precision = backbone.get("precision", FLOAT32)
        self.device = device

    def vectors(self, answers: Sequence[str]) -> np.ndarray:
        """[answers, channels], of unit length."""
        tokenizer, model = self._loaded
        captions = [CAPTION.format(answer.replace("_", " ").rstrip(".").lower()) for answer in answers]
        tokens = tokenizer(
            captions, padding="max_length", max_length=LENGTH, truncation=True, return_tensors="pt"
        )
        chunks = tqdm(
            tokens["input_ids"].split(CHUNK), "Reading captions", leave=False, delay=2, disable=None
        )
        model.to(self.device)
        with torch.no_grad(), arithmetic(torch.device(self.device), self.precision):
            pooled = torch.cat([model(input_ids=chunk.to(self.device)).pooler_output for chunk in chunks])
        return torch.nn.functional.normalize(pooled.float(), dim=-1).half().cpu().numpy()

    def cached_vectors(self, answers: Sequence[str], cache_dir: Path) -> np.ndarray:
        return cached_array(self._key(answers), cache_dir, lambda: self._each_cached(answers, cache_dir))

    def _each_cached(self, answers: Sequence[str], cache_dir: Path) -> np.ndarray:
        """A caption costs a third of a picture, and another fold or subset shares most of them."""
        folder = cache_dir / "text" / "captions"
        paths = {answer: folder / f"{digest_value(self._key([answer]))}.npy" for answer in answers}
        if missing := [answer for answer, path in paths.items() if not path.exists()]:
            for answer, vector in zip(missing, self.vectors(missing), strict=True):
                with replacing(paths[answer]) as temporary, temporary.open("wb") as file:
                    np.save(file, vector)
        return np.stack([np.load(paths[answer]) for answer in answers])

    def _key(self, answers: Sequence[str]) -> list[Any]:
        key = [self.backbone["digest"], CAPTION, list(answers)]
        return key if self.precision == FLOAT32 else [*key, self.precision]

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        from transformers import SiglipTextModel

        folder = specs.described_weights(self.backbone).parent
        repository = specs.repository_of(str(self.backbone["source"]))
        try:
            return load_text_network(SiglipTextModel, folder, repository)
        except LOADING_ERRORS as error:
            reason = str(error).partition("\n")[0]
            raise VQAError(
                f"Cannot load the text tower and tokeniser at {repository or folder}: {reason}\n"
                "Give the model's whole folder, or train with model.grounding=false."
            ) from None
