"""A pretrained vision-language model that writes its answers, zero-shot or tuned with LoRA.

LoRA (Hu et al., 2021, https://arxiv.org/abs/2106.09685) gives each linear layer of the language model a
trained term of low rank:  y = W x + (alpha / rank) B A x,  where B starts at zero. All else is frozen.

    loss(question)  = -log p(answer, end | image, prompt)
    answer          = the greedy continuation of the prompt
    p(choice)       ~ the sum of p(spelling, end | image, prompt) over the choice's spellings
"""

from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from vqa.batching.batch import Batch
from vqa.batching.inputs import GridInput, Input
from vqa.batching.parsed import NONE
from vqa.building import validated
from vqa.checkpoint import ModelConfig, Parts
from vqa.errors import VQAError
from vqa.features.language_model import Text
from vqa.features.vlm import SMOLVLM, VLMBackbone
from vqa.models.base import Model
from vqa.result import Answer, rank_choices

QUESTION = "{question}"


class TowerInput(GridInput):
    """The grids of the pretrained model's own vision tower."""

    def __init__(self, pretrained: str) -> None:
        self.pretrained = pretrained

    def backbone_keys(self, keys: dict[str, Any]) -> dict[str, Any]:
        if keys.get("name", VLMBackbone.library) != VLMBackbone.library or keys.get("weights"):
            raise VQAError(
                "model=vlm sees with its own vision tower, so it takes no other backbone and no "
                "backbone.weights. Choose the whole model with model.pretrained=NAME."
            )
        if not self.pretrained:
            raise VQAError("model.pretrained is empty. Give a hub name or a folder.")
        return keys | {"name": VLMBackbone.library, "weights": self.pretrained}


@dataclass
class _Numbers:
    lora_rank: Annotated[int, Field(ge=0, strict=True)]
    lora_alpha: Annotated[float, Field(gt=0, allow_inf_nan=False)]
    max_new_tokens: Annotated[int, Field(ge=1, le=4096, strict=True)]


class VLM(Model):
    """
    Args:
        pretrained: A hub name or a folder. A checkpoint goes by its backbone's description instead.
        prompt: The user's turn, with `{question}` in the question's place. Tuning teaches the answers'
            form, so an instruction would only cost time.
        zero_shot_prompt: The same where there is no adapter.
        lora_rank: 0 for no adapter, which is zero-shot.
        lora_alpha: The adapter's term is scaled by `lora_alpha / lora_rank`.
        max_new_tokens: Where a written answer is cut off.
    """

    recipe = "vlm"
    zero_shot_keys: ClassVar[dict[str, Any]] = {"lora_rank": 0}

    def __init__(
        self,
        config: ModelConfig | None = None,
        pretrained: str = SMOLVLM,
        prompt: str = QUESTION,
        zero_shot_prompt: str = QUESTION + "\nGive a very brief answer.",
        lora_rank: int = 16,
        lora_alpha: float = 32.0,
        max_new_tokens: int = 16,
    ) -> None:
        super().__init__(config)
        numbers = {"lora_rank": lora_rank, "lora_alpha": lora_alpha, "max_new_tokens": max_new_tokens}
        self.numbers = validated(_Numbers, numbers)
        for key, text in {"prompt": prompt, "zero_shot_prompt": zero_shot_prompt}.items():
            if not isinstance(text, str) or QUESTION not in text:
                raise VQAError(f"model.{key} must have {QUESTION} where the question goes, and is {text!r}.")
        if not lora_rank and prompt != QUESTION:
            raise VQAError("A zero-shot model is asked with model.zero_shot_prompt, not model.prompt.")
        self.prompt = prompt if lora_rank else zero_shot_prompt

        if self.config.backbone:
            backbone: Any = VLMBackbone.from_description(self.config.backbone)
            self.network = backbone.language_model()
            if lora_rank:
                _add_lora(self.network.model, self.numbers.lora_rank, self.numbers.lora_alpha)
            self.network.train()

    @classmethod
    def inputs(cls, parts: Parts) -> list[Input]:
        return [TowerInput(parts.get("model", {}).get("pretrained", SMOLVLM))]

    def loss(self, batch: Batch) -> Tensor:
        texts = [self._text(batch, row, answer) for row, answer in enumerate(batch.answers)]
        return -self.network.log_likelihoods(batch.inputs["grids"].values, texts)

    def answer(self, batch: Batch, explain: bool = False, top: int = 1) -> list[Answer]:
        """It writes one answer, whatever `top` is."""
        texts = [self._text(batch, row) for row in range(len(batch.texts))]
        written = self.network.generate(batch.inputs["grids"].values, texts, self.numbers.max_new_tokens)
        return [
            Answer([(self.respelled(text), probability)], choices)
            for (text, probability), choices in zip(written, self._ranked_choices(batch, top), strict=True)
        ]

    def respelled(self, text: str) -> str:
        """As training spells this answer; a new one ends in a full stop only if training's mostly do."""
        bare = text.removesuffix(".").rstrip()
        known = [i for i in self.vocabulary.answer_ids([text, bare, bare + "."]).tolist() if i != NONE]
        if known:
            return self.vocabulary.answers[min(known)]
        return bare + "." if bare and self._answers_end_in_stops else bare

    @cached_property
    def _answers_end_in_stops(self) -> bool:
        ends = [answer.endswith(".") for answer in self.vocabulary.answers]
        return sum(ends) > len(ends) / 2

    def _ranked_choices(self, batch: Batch, top: int) -> list[list[tuple[str, float]]]:
        """For each question, its best choices. The probabilities of all its choices sum to 1."""
        if batch.choices is None:
            return [[] for _ in batch.texts]
        spelled = [
            [self._text(batch, row, spelling) for spelling in _spellings(choice)]
            for row, choices in enumerate(batch.choices.texts)
            for choice in choices
        ]
        texts = [text for spellings in spelled for text in spellings]
        likelihoods = self.network.log_likelihoods(batch.inputs["grids"].values, texts).cpu()
        scores = torch.stack([part.logsumexp(0) for part in likelihoods.split(list(map(len, spelled)))])
        mask = batch.choices.mask.cpu()
        probabilities = torch.full(mask.shape, -torch.inf).masked_scatter(mask, scores).softmax(-1)
        return rank_choices(batch.texts, batch.choices.texts, probabilities.numpy(), top)

    def _text(self, batch: Batch, row: int, answer: str | None = None) -> Text:
        prompt = self.prompt.replace(QUESTION, batch.texts[row].strip())
        return self.network.text(int(batch.inputs["grids"].index[row]), prompt, answer)


def _spellings(choice: str) -> list[str]:
    """A chat model would rather write `Yes.` than `yes`."""
    bare = choice.strip().removesuffix(".") or choice
    return list(
        dict.fromkeys(start + end for start in (bare, bare[:1].upper() + bare[1:]) for end in ("", "."))
    )


def _add_lora(decoder: nn.Module, rank: int, alpha: float) -> None:
    if find_spec("peft") is None:
        raise VQAError(
            'LoRA needs peft. In a clone of the project, run: pip install ".[vlm]"\n'
            "A zero-shot run, with trainer.max_epochs=0, works without it."
        )
    from peft import LoraConfig, inject_adapter_in_model

    layers = [name for name, layer in decoder.named_modules() if isinstance(layer, nn.Linear)]
    # peft's own initialisation would draw A a second time, and so change what every seed gives.
    config = LoraConfig(r=rank, lora_alpha=alpha, target_modules=layers, init_lora_weights=False)
    inject_adapter_in_model(config, decoder)
    for name in layers:
        layer: Any = decoder.get_submodule(name)
        nn.init.zeros_(layer.lora_B["default"].weight)
        layer.cast_input_dtype_enabled = False  # autocast would only cast the input back
