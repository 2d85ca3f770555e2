"""The text tower of a two-tower backbone: what an answer should look like, in the space of the grids."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vqa.digests import digest_value
from vqa.errors import VQAError
from vqa.features import specs
from vqa.features.pieces import CAPTION, caption_subject
from vqa.features.precision import FLOAT32, arithmetic
from vqa.features.text_model import LOADING_ERRORS, cached_array, load_text_network, loading_failure
from vqa.files import replacing
from vqa.progress import progress

# SigLIP was trained on captions padded to this length. It attends to the padding and reads the last position,
# so a shorter caption gives another vector.
LENGTH = 64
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
        found = dict(self._embedded(list(dict.fromkeys(map(caption_subject, answers)))))
        return np.stack([found[caption_subject(answer)] for answer in answers])

    def _embedded(self, subjects: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
        with progress(None, "Embedding answers and words", "captions", len(subjects)) as done:
            for start in range(0, len(subjects), CHUNK):
                tokenizer, model = self.loaded
                chunk = subjects[start : start + CHUNK]
                captions = [CAPTION.format(subject) for subject in chunk]
                tokens = tokenizer(captions, padding="max_length", max_length=LENGTH, truncation=True)
                with torch.no_grad(), arithmetic(torch.device(self.device), self.precision):
                    ids = torch.tensor(tokens["input_ids"], device=self.device)
                    pooled = model.to(self.device)(input_ids=ids).pooler_output
                vectors = torch.nn.functional.normalize(pooled.float(), dim=-1).half().cpu().numpy()
                yield from zip(chunk, vectors, strict=True)
                done.update(len(chunk))

    def cached_vectors(self, answers: Sequence[str], cache_dir: Path) -> np.ndarray:
        return cached_array(self._key(answers), cache_dir, lambda: self._each_cached(answers, cache_dir))

    def _each_cached(self, answers: Sequence[str], cache_dir: Path) -> np.ndarray:
        """Saves each caption at once: it costs a third of an image, and other splits and folds share most."""
        folder = cache_dir / "text" / "captions"
        paths = {
            text: folder / f"{digest_value(self._key([text]))}.npy" for text in map(caption_subject, answers)
        }
        for subject, vector in self._embedded([text for text, path in paths.items() if not path.exists()]):
            with replacing(paths[subject]) as temporary, temporary.open("wb") as file:
                np.save(file, vector)
        return np.stack([np.load(paths[caption_subject(answer)]) for answer in answers])

    def _key(self, answers: Sequence[str]) -> list[Any]:
        key = [self.backbone["digest"], CAPTION, list(answers)]
        return key if self.precision == FLOAT32 else [*key, self.precision]

    @cached_property
    def loaded(self) -> tuple[Any, Any]:
        from transformers import SiglipTextModel

        folder = specs.described_weights(self.backbone).parent
        repository = specs.repository_of(str(self.backbone["source"]))
        try:
            return load_text_network(SiglipTextModel, folder, repository)
        except LOADING_ERRORS as error:
            reason = loading_failure(error, repository)
            raise VQAError(
                f"Cannot load the text tower and tokeniser at {repository or folder}: {reason}\n"
                "Give the model's whole folder, or train with model.grounding=false."
            ) from None
