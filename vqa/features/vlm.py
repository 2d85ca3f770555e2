"""A pretrained vision-language model as a backbone: its grid is the picture as its language model reads it.

Nothing here is written for one family. What a model needs is found by watching its own processor and
forward pass, and a model whose results cannot be reproduced in that way is refused.

As in networks.py, only classes of the installed transformers are built, and weights are read as tensors.
"""

import contextlib
import json
import math
import re
from collections.abc import Iterator
from dataclasses import asdict, replace
from os.path import commonprefix
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from vqa.digests import digest_bytes, digest_file, digest_files, digest_value
from vqa.errors import VQAError
from vqa.features import hub, specs
from vqa.features.backbone import FORMAT, Backbone
from vqa.features.language_model import ChatFormat, Forest, LanguageModel
from vqa.features.networks import (
    GridNetwork,
    as_float16,
    harmless,
    load_model,
    quiet_transformers,
    read_weights,
)
from vqa.features.precision import arithmetic
from vqa.features.specs import NetworkSpec

VLM = "vlm"  # the backbone's name in a config, and its spec's library
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
ANY_SIZE = 448  # for a tower that has no size of its own; a multiple of 28 and 32
TOLERANCE = 0.01  # in log probability, between the shared prefix and the plain forward pass

_SETTINGS = (
    "config.json",
    "generation_config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "special_tokens_map.json",
    "tokenizer_config.json",
    "video_preprocessor_config.json",
)
_WEIGHTS = ("model.safetensors", "model-*-of-*.safetensors")
_TEXT_FILES = (
    "added_tokens.json",
    "chat_template.j*",
    "merges.txt",
    "tokenizer.json",
    "tokenizer.model",
    "vocab.json",
)
_FILES = (*_SETTINGS, *_WEIGHTS, *_TEXT_FILES)
_PATH_KEY = re.compile(r"name_or_path$|_file$")
_QUESTION = "QUESTION0"  # marks in a rendered template
_ANSWER = "ANSWER0"
_PROBES = ("Is it red or blue?", "What is in the picture?")  # they differ from the first token on


class VLMBackbone(Backbone):
    """`weights` is a folder or a hub name. The description also has what the language model needs."""

    def __init__(self, *arguments: Any, **keys: Any) -> None:
        if keys.get("layer") is not None or keys.get("tune"):
            raise VQAError(
                "A vision-language model's tower runs whole and frozen: no backbone.layer or tune."
            )
        super().__init__(*arguments, **keys)

    def language_model(self) -> LanguageModel:
        model, processor = _open(self.folder())
        return LanguageModel(model, processor.tokenizer, ChatFormat(**self.describe()["chat"]))

    def folder(self) -> Path:
        """Where the very files are that it was described from."""
        description = self.describe()
        for folder in _folders(description["source"], description.get("commit")):
            if _digest(folder) == description["digest"]:
                return folder
        raise VQAError(
            f"{description['source']} is not the {description['name']} that this model was made from: its "
            "weights, tokeniser or settings differ. Give the original's folder as the backbone's weights."
        )

    @property
    def _source(self) -> str:
        name = str(self.weights or SMOLVLM)
        path = Path(name).expanduser()
        if path.exists() or not re.fullmatch(r"\w[\w.-]*/[\w.-]+(@\S+)?", name.removeprefix(specs.HUB)):
            return str(path.absolute())
        return specs.HUB + name.removeprefix(specs.HUB)

    def _note_path(self, cache_dir: Path) -> Path:
        paths = [] if specs.repository_of(self._source) else _matching(Path(self._source), _FILES)
        digests = [str(digest) for digest in digest_files(paths, cache_dir)] if paths else []
        request = [VLM, self._source, self.size, digests]
        return cache_dir / "features" / "backbones" / f"{digest_value(request)}.json"

    def _load_named(self) -> GridNetwork:
        folder = next(_folders(self._source))
        name = self._source.removeprefix(specs.HUB)
        model, processor = _open(folder)
        size = self.size or getattr(getattr(model.config, "vision_config", None), "image_size", None)
        size = size[0] if isinstance(size, list | tuple) else size or ANY_SIZE
        # This mean and deviation leave the pixels as they are: the model's processor normalises them.
        spec = NetworkSpec(VLM, model.config.model_type, {}, size, None, [0.0] * 3, [1 / 255] * 3)
        spec = replace(spec, digest=_digest(folder))
        with _refusing(f"{name} ({spec.architecture}, at backbone.size={size})"):
            language, regions = _study(model, processor, folder, size)
        self._description = {
            "format": FORMAT,
            "name": name,
            "source": self._source,
            "commit": hub.commit_of(folder / "config.json"),
            **asdict(spec),
            "shape": list(_grid_shape(regions)),
            "channels": language.head.in_features,
            "chat": asdict(language.chat),
            "linear_layers": language.linear_layers(),
        }
        return _Tower(model, processor, self._description)

    def _load_pinned(self) -> GridNetwork:
        return _Tower(*_open(self.folder()), self.describe())


class _Tower(GridNetwork):
    """The model's own processor and forward pass, up to the decoder."""

    def __init__(self, model: Any, processor: Any, description: dict[str, Any]) -> None:
        nn.Module.__init__(self)  # the shape is known, and a trial pass would take seconds
        self.model = model
        self.processor = processor
        self.shape = tuple(description["shape"])
        self.channels = description["channels"]
        decoder = model.get_decoder()
        for name, child in decoder.named_children():
            if isinstance(child, nn.ModuleList):
                setattr(decoder, name, nn.ModuleList())  # frees the layers, which are never reached

    def forward(self, pixels: Tensor) -> Tensor:
        inputs = _process(self.processor, _PROBES[0], pixels.cpu().permute(0, 3, 1, 2)).to(pixels.device)
        with _watching_decoder(self.model, stop=True) as given:
            self.model(**inputs, use_cache=False)
        regions = given["inputs_embeds"][:, inputs["input_ids"][0] == self.model.config.image_token_id]
        return as_float16(regions).unflatten(1, self.shape)


def _grid_shape(regions: int) -> tuple[int, int]:
    side = math.isqrt(regions)
    return (side, side) if side * side == regions else (1, regions)


# Watching a model


@torch.no_grad()
def _study(model: Any, processor: Any, folder: Path, size: int) -> tuple[LanguageModel, int]:
    """The language model, once it is seen to give the plain model's results, and a picture's regions."""
    picture = torch.randint(256, (1, 3, size, size), generator=torch.Generator().manual_seed(0)).byte()
    other, inputs = (_process(processor, question, picture) for question in _PROBES)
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
    texts = processor.tokenizer([before + question + after for question in _PROBES], add_special_tokens=False)
    answer_lead, stops = _answer_format(processor, folder)
    chat = ChatFormat(
        before=before,
        after=after,
        answer_lead=answer_lead,
        stops=stops,
        image_token=model.config.image_token_id,
        prefix=prefix,
        prefix_text_tokens=len(_common_start(*texts["input_ids"])),
        positions=positions.reshape(-1, len(tokens))[:, : len(prefix) + 1].tolist(),
    )

    regions = given["inputs_embeds"][:, is_region]
    errors = {}
    for bidirectional in (False, True):
        language = LanguageModel(model, processor.tokenizer, replace(chat, bidirectional=bidirectional))
        forest = Forest(language, regions)
        for question in _PROBES:  # the second must take no notice of the first
            end = forest.extend(forest.root(0), language.text(0, question).question)
            with arithmetic(torch.device("cpu")):
                found = forest.run([end], keep=True)[0]
        errors[language] = float((found - expected).abs().max())
    language = min(errors, key=errors.__getitem__)
    if not errors[language] < TOLERANCE:
        raise ValueError(
            "it answers differently when a picture's tokens are cached and its questions share them, as "
            "a model does that reads the picture in several layers"
        )
    return language, regions.shape[1]


def _answer_format(processor: Any, folder: Path) -> tuple[str, list[int]]:
    """What the template puts before an answer, and the tokens that end one."""
    prompt = _render(processor, _QUESTION)
    start, _, end = _render(processor, _QUESTION, _ANSWER).partition(_ANSWER)
    named = _settings(folder / "generation_config.json").get("eos_token_id")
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


def _process(processor: Any, question: str, pictures: Tensor) -> Any:
    """The model's inputs for uint8 [pictures, 3, size, size], which already have their size."""
    text = _render(processor, question)
    start = processor.tokenizer.bos_token
    return processor(
        text=[text] * len(pictures),
        images=[[picture] for picture in pictures],
        do_resize=False,
        add_special_tokens=not (start and text.startswith(start)),
        return_tensors="pt",
    )


def _common_start(first: list[int], second: list[int]) -> list[int]:
    return list(commonprefix([first, second]))  # type: ignore[arg-type]  # noqa: RUF071 - these are no paths


class _ReachedDecoder(Exception):
    pass


@contextlib.contextmanager
def _watching_decoder(model: Any, stop: bool = False) -> Iterator[dict[str, Any]]:
    """The keywords that the decoder gets. With `stop`, the block ends there."""
    given: dict[str, Any] = {}

    def note(_decoder: nn.Module, _arguments: Any, keywords: dict[str, Any]) -> None:
        given.update(keywords)
        if stop:
            raise _ReachedDecoder

    with (
        model.get_decoder().register_forward_pre_hook(note, with_kwargs=True),
        contextlib.suppress(_ReachedDecoder),
    ):
        yield given


# Its files


def model_files(folder: Path) -> dict[str, Path | bytes]:
    """All that is read of a model, by name. The settings come without the paths of whoever saved them."""
    return {
        path.name: json.dumps(_settings(path)).encode() if path.name in _SETTINGS else path
        for path in _matching(folder, _FILES)
    }


def _digest(folder: Path) -> str:
    files = model_files(folder).items()
    return digest_value(
        {name: digest_file(file) if isinstance(file, Path) else digest_bytes(file) for name, file in files}
    )


def _settings(path: Path) -> dict[str, Any]:
    def without_paths(keys: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in keys.items() if not _PATH_KEY.search(key)}

    try:
        return dict(json.loads(path.read_bytes(), object_hook=without_paths)) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise VQAError(f"{path} is not a JSON object ({error}). Download it again.") from None


def _matching(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    return sorted(path for pattern in patterns for path in folder.glob(pattern))


def _is_complete(folder: Path) -> bool:
    weights = _matching(folder, _WEIGHTS)
    shards = [int(count) for path in weights for count in re.findall(r"-of-(\d+)", path.name)]
    return (folder / "config.json").is_file() and len(weights) >= max(shards, default=1)


def _folders(source: str, commit: str | None = None) -> Iterator[Path]:
    """The folder itself; or a repository at `commit` and at its head, downloaded copies first."""
    from huggingface_hub import snapshot_download

    repository = specs.repository_of(source)
    if repository is None and _is_complete(Path(source).expanduser()):
        yield Path(source).expanduser()
        return
    reason = (
        "it lacks config.json, or weights as safetensors"
        if repository or Path(source).is_dir()
        else "no such folder"
    )
    found = False
    name, _, revision = (repository or "").partition("@")
    for offline in (True, False) if repository else ():
        for version in dict.fromkeys([commit or revision or None, revision or None]):
            try:
                place = snapshot_download(
                    name, revision=version, allow_patterns=list(_FILES), local_files_only=offline
                )
            except Exception as error:  # the hub's client raises its HTTP library's errors as well as its own
                reason = reason if offline else str(error).strip().partition("\n")[0]
                continue
            if _is_complete(Path(place)):
                found = True
                yield Path(place)
    if not found:
        raise VQAError(
            f"Found no vision-language model at {repository or source}: {reason}\n"
            "Check the name or folder. A checkpoint finds a moved one through its backbone's weights."
        )


def _open(folder: Path) -> tuple[Any, Any]:
    """The frozen model in float32, and its processor."""
    import transformers

    settings = _settings(folder / "config.json")
    kind = str(settings.get("model_type"))
    with _refusing(f"{folder} ({kind})"), torch.random.fork_rng(devices=[]):
        if kind not in transformers.CONFIG_MAPPING:
            raise ValueError(
                f"transformers {transformers.__version__} has no such architecture, and code from a model's "
                "repository is never run"
            )
        config = transformers.CONFIG_MAPPING[kind](**harmless(settings))
        if type(config) not in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
            raise ValueError("it does not write text about pictures")
        if config.is_encoder_decoder or "quantization_config" in settings:
            raise ValueError("it is an encoder-decoder" if config.is_encoder_decoder else "it is quantised")
        layers = set(getattr(config.get_text_config(), "layer_types", None) or ())
        if others := layers - {"full_attention", "sliding_attention"}:
            raise ValueError(f"questions cannot share a picture in its layers of type {min(others)}")
        processor = transformers.AutoProcessor.from_pretrained(folder, trust_remote_code=False)
        if not getattr(processor, "chat_template", None):
            raise ValueError("it has no chat template, which an instruction-tuned version would have")
        if len(processor.tokenizer) <= len(processor.tokenizer.added_tokens_decoder):
            raise ValueError("its tokeniser's files are missing")
        state = {
            key: value for path in _matching(folder, _WEIGHTS) for key, value in read_weights(path).items()
        }
        model = load_model(transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING[type(config)], config, state)
    return model.eval().requires_grad_(False), processor


@contextlib.contextmanager
def _refusing(name: str) -> Iterator[None]:
    try:
        with quiet_transformers():
            yield
    except VQAError:
        raise
    except Exception as error:  # each architecture has its own way to fail
        reason = " ".join(str(error).split())[:300].removesuffix(".")
        reason = reason if isinstance(error, ValueError) else f"{type(error).__name__}: {reason}"
        raise VQAError(
            f"Cannot use {name} as a vision-language model: {reason}.\ndocs/vlm.md lists families that work."
        ) from error
