"""A vision-language model as a backbone: its grid is the image as its language model reads it.

Nothing here is written for one family. A model's format is found by watching its own processor and forward
pass, and a model whose results cannot be reproduced from cached states is refused.
"""

import contextlib
import logging
import math
from collections.abc import Iterator
from dataclasses import asdict, replace
from os.path import commonprefix
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from vqa.features.language_model import ChatFormat, Forest, LanguageModel
from vqa.features.networks import GridNetwork, as_float16
from vqa.features.precision import arithmetic
from vqa.features.pretrained import (
    FILES,
    VLM,
    PretrainedBackbone,
    open_model,
    read_config,
    read_settings,
    refusing,
)

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
TOLERANCE = 0.01  # in log probability, between cached states and the model's own forward pass

_QUESTION = "QUESTION0"  # marks in a rendered template
_ANSWER = "ANSWER0"
_PROBES = ("Is it red or blue?", "What is it?")  # they differ from the first token on

log = logging.getLogger(__name__)


class VLMBackbone(PretrainedBackbone):
    """Its vision tower gives the grids. Its description also has what the language model needs."""

    library = VLM
    patterns = FILES
    refused_keys = ("layer", "tune")
    default_weights = SMOLVLM

    def load(self, device: str | torch.device = "cpu") -> GridNetwork:
        self._network = self._network or _Tower(self.describe(), *_open(self.folder()))
        return self._network.to(device)  # type: ignore[return-value]

    def language_model(self) -> LanguageModel:
        return LanguageModel(*_open(self.folder()), ChatFormat(**self.describe()["chat"]))

    def _describe_files(self, folder: Path) -> dict[str, Any]:
        description = super()._describe_files(folder)
        model, processor = _open(folder)
        with refusing(f"{description['name']} at backbone.size={description['size']}"):
            size = _uncropped_size(processor, description["size"])
            chat, (count, channels) = _study(model, processor, folder, size)
        side = math.isqrt(count)
        shape = [side, side] if side * side == count else [1, count]
        return description | {"size": size, "shape": shape, "channels": channels, "chat": asdict(chat)}


class _Tower(GridNetwork):
    """The model's own processor and forward pass, up to the decoder."""

    def __init__(self, description: dict[str, Any], model: Any, processor: Any) -> None:
        nn.Module.__init__(self)  # the shape is known, and a trial pass would take seconds
        self.model = model
        self.processor = processor
        self.shape = tuple(description["shape"])
        self.channels = description["channels"]
        for layers in model.get_decoder().children():
            if isinstance(layers, nn.ModuleList):
                del layers[:]  # they are never reached

    def forward(self, pixels: Tensor) -> Tensor:
        inputs = _process(self.processor, _PROBES[0], pixels.cpu().permute(0, 3, 1, 2)).to(pixels.device)
        with _watching_decoder(self.model, stop=True) as given:
            self.model(**inputs, use_cache=False)
        regions = given["inputs_embeds"][:, inputs["input_ids"][0] == self.model.config.image_token_id]
        return as_float16(regions).unflatten(1, self.shape)


def _open(folder: Path) -> tuple[Any, Any]:
    from transformers import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING as CLASSES

    config = read_config(folder)
    with refusing(folder):
        if type(config) not in CLASSES or config.is_encoder_decoder:
            raise ValueError("it is no decoder that writes text about pictures")
        layers = set(getattr(config.get_text_config(), "layer_types", None) or ())
        if others := layers - {"full_attention", "sliding_attention"}:
            raise ValueError(f"questions cannot share a picture in its layers of type {min(others)}")
        model, processor = open_model(folder, CLASSES[type(config)])
        if not getattr(processor, "chat_template", None):
            raise ValueError("it has no chat template, which an instruction-tuned version would have")
    return model, processor


def _uncropped_size(processor: Any, size: int) -> int:
    """`size`, unless the processor would crop or pad the image to the only size that the tower reads."""
    pixels = _process(processor, _PROBES[0], torch.zeros(1, 3, size, size).byte())["pixel_values"]
    is_one_crop = getattr(processor.image_processor, "do_center_crop", False) and pixels.shape[:-2] == (1, 3)
    if not is_one_crop or pixels.shape[-1] == size:
        return size
    log.warning(
        "This model reads %d pixels a side, so pictures are resized to that, not to %d.",
        pixels.shape[-1],
        size,
    )
    return pixels.shape[-1]


@torch.no_grad()
def _study(model: Any, processor: Any, folder: Path, size: int) -> tuple[ChatFormat, tuple[int, int]]:
    """The format under which cached states give the model's own results, and those states' shape."""
    image = torch.randint(256, (1, 3, size, size), generator=torch.Generator().manual_seed(0)).byte()
    other, inputs = (_process(processor, question, image) for question in _PROBES)
    tokens = inputs["input_ids"][0].tolist()
    prefix = _common_start(tokens, other["input_ids"][0].tolist())
    is_region = inputs["input_ids"][0] == model.config.image_token_id
    if not is_region.any() or is_region[len(prefix) :].any():
        raise ValueError("its prompt does not begin with tokens for the picture")

    with arithmetic(torch.device("cpu")), _watching_decoder(model) as given:
        expected = model(**inputs, use_cache=False).logits[0, -1].log_softmax(-1)
    positions = given.get("position_ids")
    positions = torch.arange(len(tokens)) if positions is None else positions
    before, _, after = _render(processor, _QUESTION).partition(_QUESTION)
    probes = processor.tokenizer([before + probe + after for probe in _PROBES], add_special_tokens=False)
    chat = ChatFormat(
        before,
        after,
        *_answer_format(processor, folder),
        image_token=model.config.image_token_id,
        prefix=prefix,
        prefix_text_tokens=len(_common_start(*probes["input_ids"])),
        positions=positions.reshape(-1, len(tokens))[:, : len(prefix) + 1].tolist(),
    )
    regions = given["inputs_embeds"][:, is_region]

    def error(chat: ChatFormat) -> float:
        language = LanguageModel(model, processor, chat)
        forest = Forest(language, regions)
        for probe in _PROBES:  # the second must take no notice of the first
            end = forest.extend(forest.root(0), language.text(0, probe).question)
            with arithmetic(torch.device("cpu")):
                found = forest.run([end], keep=True)[0]
        return float((found - expected).abs().max())

    chat = min(chat, replace(chat, bidirectional=True), key=error)
    if not error(chat) < TOLERANCE:
        raise ValueError("it answers differently from cached states, as if it read them in several layers")
    return chat, regions.shape[1:]


def _answer_format(processor: Any, folder: Path) -> tuple[str, list[int]]:
    """What the template puts before an answer, and the tokens that end one."""
    prompt = _render(processor, _QUESTION)
    start, _, end = _render(processor, _QUESTION, _ANSWER).partition(_ANSWER)
    named = read_settings(folder / "generation_config.json").get("eos_token_id")
    stops = [*(named if isinstance(named, list) else [named]), processor.tokenizer.eos_token_id]
    closing = [token for token in processor.tokenizer.encode(end, add_special_tokens=False) if token in stops]
    stops = [token for token in dict.fromkeys(closing + stops) if token is not None]
    if not stops:
        raise ValueError("it names no token that ends an answer")
    return start.removeprefix(prompt) if start.startswith(prompt) else "", stops


def _render(processor: Any, question: str, answer: str | None = None) -> str:
    turns = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": question}]}]
    if answer:
        turns.append({"role": "assistant", "content": [{"type": "text", "text": answer}]})
    return processor.apply_chat_template(turns, add_generation_prompt=not answer, tokenize=False)


def _process(processor: Any, question: str, images: Tensor) -> Any:
    """The model's inputs for uint8 [images, 3, size, size], which already have their size."""
    text = _render(processor, question)
    start = processor.tokenizer.bos_token
    return processor(
        text=[text] * len(images),
        images=[[image] for image in images],
        do_resize=False,
        add_special_tokens=not (start and text.startswith(start)),
        return_tensors="pt",
    )


def _common_start(first: list[int], second: list[int]) -> list[int]:
    return list(commonprefix([first, second]))  # type: ignore[arg-type]  # noqa: RUF071 - these are no paths


@contextlib.contextmanager
def _watching_decoder(model: Any, stop: bool = False) -> Iterator[dict[str, Any]]:
    """Collects the keywords that the decoder is called with. With `stop`, the block ends at that call."""
    given: dict[str, Any] = {}

    class ReachedDecoder(Exception):
        pass

    def note(_decoder: nn.Module, _arguments: Any, keywords: dict[str, Any]) -> None:
        given.update(keywords)
        if stop:
            raise ReachedDecoder

    with (
        model.get_decoder().register_forward_pre_hook(note, with_kwargs=True),
        contextlib.suppress(ReachedDecoder),
    ):
        yield given
