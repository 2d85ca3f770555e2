"""The frozen fusion network: BLIP (Li et al., 2022), which was trained to answer questions about images.

Shapes: Q questions about one image, P a tokeniser's pieces, R the image's patches and class token, F the
width of a state, A answers.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from PIL.Image import Image
from torch import Tensor, nn

from vqa.errors import VQAError
from vqa.features.pieces import caption_subject
from vqa.features.precision import arithmetic
from vqa.features.pretrained import FUSION, PretrainedBackbone, open_model
from vqa.features.text_model import cached_array

STATES = 4  # for each question; `Blip.forward` names them
CHUNK = 32  # questions a forward pass


class FusionFiles(PretrainedBackbone):
    """The files that `fusion_model` names, and their description."""

    library = FUSION
    weights_option = "fusion_model= or --fusion-weights"

    @classmethod
    def named(cls, name: str, cache_dir: Path, stored: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The description. A resumed run keeps the `stored` one, though its name may now give another."""
        files = cls(cls.library, weights=name)
        if stored and stored["source"] == files.source and stored["commit"]:
            return dict(stored)
        files.load_cached_description(cache_dir)
        files.cache_description(cache_dir)
        return {key: value for key, value in files.describe().items() if key not in ("precision", "storage")}

    def _describe_files(self, folder: Path) -> dict[str, Any]:
        with torch.device("meta"):
            network = Blip(folder)  # refuses another kind of model before anything is extracted
        description = super()._describe_files(folder)
        side = description["size"] // network.vision.config.patch_size
        return description | {"shape": [side, side], "width": network.width}


class Blip(nn.Module):
    """BLIP's three networks, up to the first step of its answer."""

    def __init__(self, folder: Path) -> None:
        from transformers import BlipForQuestionAnswering

        super().__init__()
        model, processor = open_model(folder, BlipForQuestionAnswering)
        self.tokenizer = processor.tokenizer
        self.tokenizer.model_max_length = model.config.text_config.max_position_embeddings
        self.vision = model.vision_model
        self.encoder = model.text_encoder
        self.decoder = model.text_decoder.bert
        self.head = model.text_decoder.cls.predictions
        self.start_id = model.config.text_config.bos_token_id
        self.width = model.config.text_config.hidden_size
        if self.width != model.config.vision_config.hidden_size:
            raise VQAError(f"The fusion network at {folder} must be as wide for images as it is for text.")
        self.mean = nn.Buffer(255 * torch.tensor(processor.image_processor.image_mean))
        self.std = nn.Buffer(255 * torch.tensor(processor.image_processor.image_std))
        for layer in (*self.encoder.encoder.layer, *self.decoder.encoder.layer):
            layer.crossattention.self = _CrossAttention(layer.crossattention.self)

    def see(self, pixels: Tensor) -> Tensor:
        """uint8 [1, size, size, 3] -> [1, R, channels]."""
        return self.vision(pixel_values=((pixels - self.mean) / self.std).permute(0, 3, 1, 2))[0]

    def forward(self, patches: Tensor, ids: Tensor, mask: Tensor) -> Tensor:
        """[Q, P] pieces -> [Q, STATES, F].

        The states are the decoder's, with which it scores an answer's first piece; the question's first
        piece and its mean piece, once they have attended to the image; and the image's class token.
        """
        fused = self.encoder(input_ids=ids, attention_mask=mask, encoder_hidden_states=patches)[0]
        step = self.decoder(
            input_ids=torch.full_like(ids[:, :1], self.start_id),
            encoder_hidden_states=fused,
            encoder_attention_mask=mask,
            is_decoder=True,
            use_cache=False,
        )[0]
        first = fused[:, 0]
        mean = (fused * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        states = [self.head.transform(step[:, 0]), first, mean, patches[:, 0].expand_as(first)]
        return torch.stack([state.float() for state in states], 1).half()


class _CrossAttention(nn.Module):
    """Lets many questions share one image's keys and values.

    It also applies the mask, which transformers 5 drops: there, an answer depends on its batch's padding.
    """

    def __init__(self, original: Any) -> None:
        super().__init__()
        self.query, self.key, self.value = original.query, original.key, original.value
        self.heads = original.num_attention_heads

    def forward(
        self, hidden_states: Tensor, attention_mask: Tensor | None, encoder_hidden_states: Tensor, **_: Any
    ) -> tuple[Tensor, None]:
        context = encoder_hidden_states  # [1, R, F] for the encoder, and [Q, P, F] for the decoder
        pieces = hidden_states.reshape(context.shape[0], -1, hidden_states.shape[2])
        projected = self.query(pieces), self.key(context), self.value(context)
        queries, keys, values = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in projected)
        attended = F.scaled_dot_product_attention(queries, keys, values, attention_mask)
        return attended.transpose(1, 2).reshape(hidden_states.shape), None


class FusionModel:
    """Built from a description of `FusionFiles`. It loads on first use, and returns float16 arrays."""

    def __init__(self, description: Mapping[str, Any], device: torch.device) -> None:
        self.description = description
        self.files = cast(FusionFiles, FusionFiles.from_description(description))
        self.device = device

    @cached_property
    def network(self) -> Blip:
        return Blip(self.files.folder()).to(self.device)

    def pixels(self, image: Image) -> np.ndarray:
        return self.files.pixels(image)

    @torch.no_grad()
    def patches(self, pixels: np.ndarray, precision: str) -> Tensor:
        """The work that does not depend on the question."""
        network = self.network
        with arithmetic(self.device, precision):
            return network.see(torch.tensor(pixels[None]).to(self.device))

    @torch.no_grad()
    def states(self, patches: Tensor, prompts: Sequence[str], precision: str) -> np.ndarray:
        """[Q, STATES, F]."""
        found = []
        for start in range(0, len(prompts), CHUNK):
            chunk = list(prompts[start : start + CHUNK])
            pieces = self.network.tokenizer(chunk, padding=True, truncation=True, return_tensors="pt")
            ids, mask = pieces.input_ids.to(self.device), pieces.attention_mask.to(self.device)
            with arithmetic(self.device, precision):
                found.append(self.network(patches, ids, mask).cpu().numpy())
        return np.concatenate(found)

    @torch.no_grad()
    def vectors(self, answers: Sequence[str]) -> np.ndarray:
        """[A, F + 1]: the decoder's output weights and bias for the first piece of each answer."""
        tokenizer, output = self.network.tokenizer, self.network.head.decoder
        subjects = [caption_subject(answer[:200]) for answer in answers]
        pieces = tokenizer(subjects, add_special_tokens=False).input_ids
        firsts = [ids[0] if ids else tokenizer.unk_token_id for ids in pieces]
        return torch.cat([output.weight[firsts], output.bias[firsts, None]], 1).half().cpu().numpy()

    def cached_vectors(self, answers: Sequence[str], cache_dir: Path) -> np.ndarray:
        key = [self.description["digest"], "first pieces", list(answers)]
        return cached_array(key, cache_dir, lambda: self.vectors(answers))
