"""A pretrained vision-language model that writes its answers, zero-shot or tuned with LoRA.

LoRA (Hu et al., 2021, https://arxiv.org/abs/2106.09685) gives each linear layer of the language model a
trained term of low rank:  y = W x + (alpha / rank) B A x,  where B starts at zero. All else is frozen.

    loss(question)  = -log p(answer, end | picture, prompt)
    answer          = the greedy continuation of the prompt
    p(choice)       ~ the sum of p(spelling, end | picture, prompt) over the choice's spellings

This module holds only A and B. The pretrained model is an input, as the other frozen networks are.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from pytorch_lightning import Trainer
from torch import Tensor, nn

from vqa.batching.batch import Batch
from vqa.batching.inputs import GridInput, Input, InputData, Picture
from vqa.batching.parsed import NONE, ParsedSplit
from vqa.building import validated
from vqa.checkpoint import ModelConfig, Parts
from vqa.datamodules.base import LoaderConfig
from vqa.errors import VQAError
from vqa.features import vlm
from vqa.features.language_model import LanguageModel, Text
from vqa.models.base import Model
from vqa.models.classifier import rank_choices
from vqa.result import Answer

QUESTION = "{question}"


class LanguageModelInput(Input):
    """The backbone's language model. A batch gets this object, which loads it on first use."""

    name = "language_model"
    network = "backbone"

    @cached_property
    def loaded(self) -> LanguageModel:
        assert isinstance(self.networks.backbone, vlm.VLMBackbone)
        return self.networks.backbone.language_model()

    def prepare(self, data: InputData) -> None:
        """Describing the backbone has fetched its files."""

    def collate(self, split: str, rows: np.ndarray) -> "LanguageModelInput":
        return self

    def live(self, picture: Picture, questions: ParsedSplit) -> "LanguageModelInput":
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {"networks": self.networks}  # a spawned rank loads its own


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
        pretrained: str = vlm.SMOLVLM,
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

        self.adapter = nn.ModuleDict()  # by the layer's name, with a slash for each dot
        layers = self.config.backbone["linear_layers"] if self.config.backbone and lora_rank else {}
        for name, (inputs, outputs) in layers.items():
            pair = {"A": nn.Linear(inputs, lora_rank, False), "B": nn.Linear(lora_rank, outputs, False)}
            nn.init.zeros_(pair["B"].weight)
            self.adapter[name.replace(".", "/")] = nn.ModuleDict(pair)

    @classmethod
    def inputs(cls, parts: Parts) -> list[Input]:
        language = LanguageModelInput()
        language.backbone_keys = partial(cls.backbone_keys, parts)  # type: ignore[method-assign,assignment]
        return [GridInput(), language]

    @classmethod
    def backbone_keys(cls, parts: Parts, asked: Mapping[str, Any]) -> dict[str, Any]:
        if asked.get("name", vlm.VLM) != vlm.VLM or asked.get("weights"):
            raise VQAError(
                "model=vlm sees with its own vision tower, so it takes no other backbone and no "
                "backbone.weights. Choose the whole model with model.pretrained=NAME."
            )
        if not (pretrained := parts["model"].get("pretrained", vlm.SMOLVLM)):
            raise VQAError("model.pretrained is empty. Give a hub name or a folder.")
        return {**asked, "name": vlm.VLM, "weights": pretrained}

    def check_training(self, trainer: Trainer, loader: LoaderConfig) -> None:
        if self.has_weights:
            _require_peft()

    def loss(self, batch: Batch) -> Tensor:
        language = self._language_model(batch)
        pairs = zip(self._prompts(batch), batch.answers, strict=True)
        texts = [language.text(picture, prompt, answer) for (picture, prompt), answer in pairs]
        return -language.log_likelihoods(batch.inputs["grids"].values, texts)

    def answer(self, batch: Batch, explain: bool = False, top: int = 1) -> list[Answer]:
        """It writes one answer, whatever `top` is."""
        language = self._language_model(batch)
        texts = [language.text(picture, prompt) for picture, prompt in self._prompts(batch)]
        written = language.generate(batch.inputs["grids"].values, texts, self.numbers.max_new_tokens)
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
        language = self._language_model(batch)
        texts: list[Text] = []
        counts = []
        for (picture, prompt), choices in zip(self._prompts(batch), batch.choices.texts, strict=True):
            for choice in choices:
                texts += [language.text(picture, prompt, spelling) for spelling in _spellings(choice)]
                counts.append(len(_spellings(choice)))
        likelihoods = language.log_likelihoods(batch.inputs["grids"].values, texts).cpu()
        scores = torch.stack([spellings.logsumexp(0) for spellings in likelihoods.split(counts)])
        padded = torch.full(batch.choices.mask.shape, -torch.inf).masked_scatter(
            batch.choices.mask.cpu(), scores
        )
        return rank_choices(batch.texts, batch.choices.texts, padded.softmax(-1).numpy(), top)

    def _prompts(self, batch: Batch) -> list[tuple[int, str]]:
        """Each question's picture among the batch's grids, and its prompt."""
        pairs = zip(batch.inputs["grids"].index.tolist(), batch.texts, strict=True)
        return [(picture, self.prompt.replace(QUESTION, question.strip())) for picture, question in pairs]

    def _language_model(self, batch: Batch) -> LanguageModel:
        """The input's, with this model's own A and B in peft's layers.

        A run's best and last weights thus take turns in one copy of the pretrained model.
        """
        language = batch.inputs["language_model"].loaded
        pairs: Any = {name.replace("/", "."): pair for name, pair in self.adapter.items()}
        if pairs and not hasattr(language.decoder, "peft_config"):
            _require_peft()
            import peft

            rank = self.numbers.lora_rank
            config = peft.LoraConfig(r=rank, lora_alpha=self.numbers.lora_alpha, target_modules=list(pairs))
            peft.inject_adapter_in_model(config, language.decoder, low_cpu_mem_usage=True)
        for name, pair in pairs.items():
            layer = language.decoder.get_submodule(name)
            layer.lora_A["default"] = pair["A"]
            layer.lora_B["default"] = pair["B"]
            layer.cast_input_dtype_enabled = False  # autocast would only cast it back
        return language.to(self.device)


def _spellings(choice: str) -> list[str]:
    """A chat model would rather write `Yes.` than `yes`."""
    bare = choice.strip().removesuffix(".") or choice
    return list(
        dict.fromkeys(start + end for start in (bare, bare[:1].upper() + bare[1:]) for end in ("", "."))
    )


def _require_peft() -> None:
    if find_spec("peft") is None:
        raise VQAError(
            'LoRA needs peft. In a clone of the project, run: pip install ".[vlm]"\n'
            "A zero-shot run, with trainer.max_epochs=0, works without it."
        )
