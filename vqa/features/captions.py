"""The text tower of a two-tower backbone: what an answer should look like, in the space of the grids."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from vqa.errors import VQAError
from vqa.features import specs
from vqa.features.cache.digests import digest_file
from vqa.features.networks import quiet_transformers
from vqa.features.text_model import cached_array

CAPTION = "a photo of a {}."
LENGTH = 64  # SigLIP was trained on captions padded to this, and reads the last position
CHUNK = 32


class TextTower:
    """Built from `Backbone.describe()`. Loads on first use."""

    def __init__(self, backbone: Mapping[str, Any]) -> None:
        self.source, self.digest = str(backbone["source"]), backbone["digest"]

    def vectors(self, answers: Sequence[str]) -> np.ndarray:
        """[answers, channels], of unit length."""
        tokenizer, model = self._loaded
        captions = [CAPTION.format(answer.replace("_", " ").rstrip(".").lower()) for answer in answers]
        tokens = tokenizer(
            captions, padding="max_length", max_length=LENGTH, truncation=True, return_tensors="pt"
        )
        chunks = tqdm(tokens["input_ids"].split(CHUNK), "Reading answers", leave=False, delay=2)
        with torch.no_grad():
            pooled = torch.cat([model(input_ids=chunk).pooler_output for chunk in chunks])
        return torch.nn.functional.normalize(pooled, dim=-1).half().numpy()

    def cached_vectors(self, answers: Sequence[str], cache_dir: Path) -> np.ndarray:
        return cached_array([self.digest, CAPTION, list(answers)], cache_dir, lambda: self.vectors(answers))

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        from transformers import SiglipTextModel, SiglipTokenizer

        weights = specs.weights_file(self.source)
        if digest_file(weights) != self.digest:
            raise VQAError(f"{weights} is not the backbone that this model was trained on.")
        on_hub = self.source.startswith(specs.HUB)
        place = self.source.removeprefix(specs.HUB) if on_hub else weights.parent
        try:
            with quiet_transformers(), torch.random.fork_rng(devices=[]):
                model = SiglipTextModel.from_pretrained(place, use_safetensors=True, dtype=torch.float32)
                return SiglipTokenizer.from_pretrained(place), model.eval()
        except (OSError, ValueError, TypeError) as error:
            raise VQAError(
                f"Cannot load the text tower and tokeniser at {place}: {str(error).splitlines()[0]}\n"
                "Give the model's whole folder, or train with model.grounding=false."
            ) from None
