"""A transformers model as a submodule. A checkpoint holds what was trained of it, and pins the rest.

The model is the run's backbone, whose description has its source and a digest of its files. As in
networks.py, only classes of the installed transformers are built, and weights are read as tensors.
"""

import contextlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict
from functools import cache
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor, nn

from vqa.digests import digest_bytes, digest_file, digest_value
from vqa.errors import VQAError
from vqa.features import hub, specs
from vqa.features.backbone import FORMAT, Backbone
from vqa.features.networks import load_model, quiet_transformers, read_weights

T = TypeVar("T")

PRETRAINED = "pretrained"  # these are a description's library, and the first two a backbone's name too
VLM = "vlm"
FUSION = "fusion"
ANY_SIZE = 448  # for a tower that has no size of its own; a multiple of 28 and 32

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
_TEXT_FILES = ("added_tokens.json", "chat_template.j*", "merges.txt", "tokenizer.json", "tokenizer.model")
FILES = [*_SETTINGS, *_WEIGHTS, *_TEXT_FILES, "vocab.json"]
_PATH_KEY = re.compile(r"name_or_path$|_file$")


class Pretrained(nn.Module):
    """A frozen `model` and its `processor`. To train a part, call its `requires_grad_()`, or add adapters.

    The state dict leaves out every tensor that has never been trained.
    """

    def __init__(self, model: nn.Module, processor: Any) -> None:
        super().__init__()
        self.model: Any = model
        self.processor = processor
        self._trained: set[str] = set()  # remembered, so that freezing a trained part does not lose it

    @staticmethod
    def load(backbone: Mapping[str, Any] | None, model_class: type) -> "Pretrained":
        """The model that `config.backbone` pins, as this class of transformers."""
        if backbone is None or backbone.get("library") != PRETRAINED:
            raise VQAError("This model needs backbone=pretrained, and PixelInput() among its inputs.")
        source: Any = PretrainedBackbone.from_description(backbone)
        return Pretrained(*open_model(source.folder(), model_class)).train()

    def forward(self, *arguments: Any, **keys: Any) -> Any:
        return self.model(*arguments, **keys)

    def train(self, mode: bool = True) -> "Pretrained":
        super().train(mode)
        self._note_trained()
        for module in self.modules():
            if getattr(module, "track_running_stats", False):
                module.eval()  # batch statistics are not saved, so they must not change
        return self

    def state_dict(self, *arguments: Any, prefix: str = "", **keys: Any) -> Any:
        state = super().state_dict(*arguments, prefix=prefix, **keys)
        for name in self._untrained():
            del state[prefix + name]
        return state

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *arguments: Any) -> None:
        self._note_trained()
        self._trained.update(key.removeprefix(prefix) for key in state if key.startswith(prefix))
        state.update({prefix + name: tensor for name, tensor in self._untrained().items()})
        super()._load_from_state_dict(state, prefix, *arguments)

    @torch.inference_mode(False)
    def _note_trained(self) -> None:
        for name, parameter in self.named_parameters(remove_duplicate=False):
            if parameter.requires_grad and name not in self._trained:
                self._trained.add(name)
                # Weights are views of a mapped file, which a trained one would keep in memory whole.
                parameter.data = parameter.data.clone()

    def _untrained(self) -> dict[str, Tensor]:
        self._note_trained()
        return {name: tensor for name, tensor in super().state_dict().items() if name not in self._trained}


class PretrainedBackbone(Backbone):
    """The files of a transformers model. `weights` is a folder or a hub name."""

    library = PRETRAINED
    patterns: ClassVar[list[str]] = [*FILES, "vocab.txt", "spiece.model", "sentencepiece.bpe.model"]
    refused_keys: tuple[str, ...] = ("layer", "tune", "views")
    default_weights: str | None = None
    weights_option = "the backbone's weights"  # how a user says where the files are now

    def __init__(self, *arguments: Any, **keys: Any) -> None:
        super().__init__(*arguments, **keys)
        if self.layer is not None or any(getattr(self, key) for key in self.refused_keys):
            raise VQAError(f"backbone={self.library} takes no backbone.{' or '.join(self.refused_keys)}.")
        if not (weights := self.weights or self.default_weights):
            raise VQAError(f"backbone={self.library} needs backbone.weights: a hub name or a folder.")
        self.source = _source_of(weights)

    def describe(self) -> dict[str, Any]:
        if self._description is None:
            self._description = self._from_first_folder(self._describe_files)
        return super().describe()

    def load(self, device: str | torch.device = "cpu") -> Any:
        raise VQAError("backbone=pretrained gives no grids. It is for a model that holds it as a submodule.")

    def folder(self) -> Path:
        """The folder that has the very files that the model was described from."""
        description = self.describe()

        def checked(folder: Path) -> Path:
            if self._digest(folder) == description["digest"]:
                return folder
            raise VQAError(
                f"{self.source} is not the {description['name']} that this model was made from: its weights, "
                f"tokeniser or settings differ. Give the original's folder as {self.weights_option}."
            )

        return self._from_first_folder(checked)

    def portable_files(self) -> dict[str, Path | bytes]:
        """Every file that is read, by name. The settings come without the paths of whoever saved them."""
        return {
            path.name: _without_paths(path) if path.name in _SETTINGS else path
            for path in _matching(self.folder(), self.patterns)
        }

    def _from_first_folder(self, use: Callable[[Path], T]) -> T:
        """Tries a repository at the commit that is pinned or cached, then at its head."""
        from huggingface_hub import snapshot_download

        if not (repository := specs.repository_of(self.source)):
            return use(self._with_weights(Path(self.source)))
        name, _, revision = repository.partition("@")
        if self._description:
            commit = self._description.get("commit")
        else:
            cached = hub.find(repository, ["config.json"], download=False)
            commit = hub.commit_of(cached) if cached else None
        # Only a pinned digest shows that a cached copy is whole. Without one, the hub completes it first.
        offline_modes = (True, False) if self._description else (False,)
        failures: list[VQAError] = []
        for offline, version in product(offline_modes, dict.fromkeys([commit or revision, revision])):
            try:
                folder = snapshot_download(
                    name, revision=version or None, allow_patterns=self.patterns, local_files_only=offline
                )
                return use(self._with_weights(Path(folder)))
            except VQAError as error:
                failures.insert(0, error)
            except Exception as error:  # the hub's client raises its HTTP library's errors as well as its own
                if not offline:
                    why = hub.reason(error, repository)
                    failures.append(VQAError(f"Cannot get {repository} from the Hugging Face hub: {why}"))
        raise failures[0]

    def _with_weights(self, folder: Path) -> Path:
        weights = _matching(folder, _WEIGHTS)
        shards = [int(count) for path in weights for count in re.findall(r"-of-(\d+)", path.name)]
        if (folder / "config.json").is_file() and len(weights) >= max(shards, default=1):
            return folder
        reason = "it lacks config.json, or weights as safetensors" if folder.is_dir() else "no such folder"
        raise VQAError(
            f"Found no pretrained model at {folder}: {reason}.\n"
            f"Check the name or folder. A checkpoint finds a moved one through {self.weights_option}."
        )

    def _describe_files(self, folder: Path) -> dict[str, Any]:
        config = read_config(folder)
        _open_processor(folder)  # refuses a partial download before its digest is pinned
        vision = getattr(config, "vision_config", config)
        size = self.size or getattr(vision, "image_size", None) or ANY_SIZE
        size = size[0] if isinstance(size, list | tuple) else size
        # This mean and deviation leave the pixels as they are: the model's processor normalises them.
        spec = specs.NetworkSpec(self.library, config.model_type, {}, size, None, [0.0] * 3, [1 / 255] * 3)
        return asdict(spec) | {
            "format": FORMAT,
            "name": self.source.removeprefix(specs.HUB),
            "source": self.source,
            "commit": hub.commit_of(folder / "config.json"),
            "digest": self._digest(folder),
            "channels": getattr(vision, "hidden_size", 0),
        }

    def _digest(self, folder: Path) -> str:
        return digest_value({path.name: _file_digest(path) for path in _matching(folder, self.patterns)})

    def _note_path(self, cache_dir: Path) -> Path:
        request = [self.library, self.source, self.size, self._digest(Path(self.source))]
        return cache_dir / "features" / "backbones" / f"{digest_value(request)}.json"


def relocated(stored: dict[str, Any] | None, weights: str | PathLike[str] | None) -> dict[str, Any] | None:
    """A checkpoint's description of a transformers model, whose files have moved to `weights`."""
    if not weights or not stored or stored.get("library") not in (PRETRAINED, VLM, FUSION):
        return stored
    source = _source_of(str(weights))
    return stored if source == stored["source"] else stored | {"source": source, "commit": None}


def read_config(folder: Path) -> Any:
    import transformers

    settings = read_settings(folder / "config.json")
    with refusing(folder):
        if (kind := str(settings.get("model_type"))) not in transformers.CONFIG_MAPPING:
            raise ValueError(
                f"transformers {transformers.__version__} has no architecture {kind!r}, and code from a "
                "model's repository is never run"
            )
        if "quantization_config" in settings:
            raise ValueError("it is quantised")
        return transformers.CONFIG_MAPPING[kind](**specs.strip_loader_keys(settings))


def open_model(folder: Path, model_class: Any) -> tuple[Any, Any]:
    """The frozen model in float32, and its processor. On the meta device no weights are read."""
    config = read_config(folder)
    with refusing(folder), torch.random.fork_rng(devices=[]):
        if not isinstance(config, model_class.config_class):
            raise ValueError(f"it is a {config.model_type}, which {model_class.__name__} does not read")
        if torch.get_default_device().type == "meta":
            model = model_class(config)
        else:
            shards = [read_weights(path) for path in _matching(folder, _WEIGHTS)]
            model = load_model(model_class, config, {key: shard[key] for shard in shards for key in shard})
    return model.eval().requires_grad_(False), _open_processor(folder)


def _open_processor(folder: Path) -> Any:
    from transformers import AutoProcessor

    with refusing(folder), torch.device("cpu"):
        processor = AutoProcessor.from_pretrained(folder, trust_remote_code=False)
        tokenizer = getattr(processor, "tokenizer", None)
        if tokenizer is not None and len(tokenizer) <= len(tokenizer.added_tokens_decoder):
            raise ValueError("its tokeniser's files are missing")
    return processor


@contextlib.contextmanager
def refusing(name: object) -> Iterator[None]:
    try:
        with quiet_transformers():
            yield
    except VQAError:
        raise
    except Exception as error:  # each architecture has its own way to fail
        reason = " ".join(str(error).split())[:300].removesuffix(".")
        reason = reason if isinstance(error, ValueError) else f"{type(error).__name__}: {reason}"
        raise VQAError(f"Cannot use the pretrained model {name}: {reason}.") from error


def read_settings(path: Path) -> dict[str, Any]:
    def without_paths(keys: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in keys.items() if not _PATH_KEY.search(key)}

    try:
        return dict(json.loads(path.read_bytes(), object_hook=without_paths)) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise VQAError(f"{path} is not a JSON object ({error}). Download it again.") from None


def _without_paths(settings_file: Path) -> bytes:
    return json.dumps(read_settings(settings_file)).encode()


def _file_digest(path: Path) -> str:
    if path.name in _SETTINGS:
        return digest_bytes(_without_paths(path))
    status = path.stat()
    return _remembered_digest(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@cache
def _remembered_digest(path: Path, *_stamp: int) -> str:
    """A run opens its pretrained model several times, and hashes the gigabytes once."""
    return digest_file(path)


def _source_of(name: str) -> str:
    path = Path(name).expanduser()
    if path.exists() or not re.fullmatch(r"\w[\w.-]*/[\w.-]+(@\S+)?", name.removeprefix(specs.HUB)):
        return str(path.absolute())
    return specs.HUB + name.removeprefix(specs.HUB)


def _matching(folder: Path, patterns: Iterable[str]) -> list[Path]:
    return sorted(path for pattern in patterns for path in folder.glob(pattern))
