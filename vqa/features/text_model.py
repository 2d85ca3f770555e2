"""The frozen sentence encoder, and the cache of what it makes of a split's text."""

import contextlib
import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from vqa.digests import read_note, write_note
from vqa.errors import VQAError
from vqa.features import hub
from vqa.features.networks import quiet_transformers
from vqa.features.pieces import answer_words, piece_owners, tokenizer_input
from vqa.features.precision import arithmetic
from vqa.files import replacing
from vqa.progress import progress, waiting_for
from vqa.text import READING, tokenize

CHUNK = 256  # texts a forward pass
CACHE_VERSION = 1  # raise it when the pooling gives other values
LOADING_ERRORS = (OSError, ValueError, TypeError, RuntimeError)  # transformers' and sentencepiece's


class TextModel:
    """A Hugging Face encoder, by name or folder. Loads on first use, and never runs a repository's code.

    It runs on `device`, which may be set at any time, and returns float16 arrays.
    """

    def __init__(self, name: str, digest: str | None = None, device: str | torch.device = "cpu") -> None:
        self.name = name
        self.digest = digest
        self.device = device
        self.reading = READING
        self.commit: str | None = None  # the hub's, at which it had these weights

    @classmethod
    def from_description(cls, description: Mapping[str, Any]) -> "TextModel":
        model = cls(str(description["name"]), description["digest"])
        model.commit = description.get("commit")
        return model

    def describe(self, cache_dir: Path) -> dict[str, Any]:
        """Its name, digest and width. A hub model's are cached with its commit: later jobs load nothing."""
        note = cache_dir / "text" / f"{hashlib.sha256(self.name.encode()).hexdigest()[:16]}.json"
        if Path(self.name).exists():
            return self._description(str(Path(self.name).resolve()))
        if not (description := read_note(note)):
            description = self._description(self.name) | {"commit": self.commit}
            write_note(note, description)
        self.commit = description.get("commit")
        return description

    def word_states(self, questions: Sequence[Sequence[str]]) -> np.ndarray:
        """[all the questions' words in a row, width]. A word's state is the mean of its pieces'."""
        return np.concatenate(list(self._word_states(questions)))

    def vectors(self, texts: Sequence[str]) -> np.ndarray:
        """[texts, width], of unit length. `Two.` and `two`, or `coffee_table` and `coffee table`, agree."""
        words = [answer_words(text, self.reading) for text in texts]
        vectors = []
        for start in progress(range(0, len(words), CHUNK), "Embedding texts", "batches"):
            states, mask, _ = self._forward(words[start : start + CHUNK])
            pooled = (states * mask[..., None]).sum(1)
            vectors.append(torch.nn.functional.normalize(pooled, dim=-1).half().cpu().numpy())
        return np.concatenate(vectors)

    def cached_word_states(self, texts: Sequence[str], cache_dir: Path) -> Path:
        def write(path: Path) -> None:
            starts = defaultdict(list)  # each distinct question is read once, and written wherever it stands
            rows = 0
            for text in texts:
                question = tuple(tokenize(text, self.reading) or ["?"])
                starts[question].append(rows)
                rows += len(question)
            shape = (rows, self.loaded[1].config.hidden_size)
            states = np.lib.format.open_memmap(path, "w+", np.float16, shape)
            questions = sorted(starts, key=len)  # so that a chunk has little padding
            found = zip(questions, self._word_states(questions), strict=True)
            for question, words in progress(found, "Embedding questions", "questions", len(questions)):
                states[np.add.outer(starts[question], np.arange(len(question)))] = words
            states.flush()

        return cached_file(self._key("words", texts), cache_dir, write)

    def cached_vectors(self, texts: Sequence[str], cache_dir: Path) -> np.ndarray:
        return cached_array(self._key("vectors", texts), cache_dir, lambda: self.vectors(texts))

    def _key(self, kind: str, texts: Sequence[str]) -> list[Any]:
        assert self.digest is not None
        return [self.digest, CACHE_VERSION, kind if self.reading == 1 else [kind, self.reading], list(texts)]

    def _word_states(self, questions: Sequence[Sequence[str]]) -> Iterator[np.ndarray]:
        for start in range(0, len(questions), CHUNK):
            chunk = questions[start : start + CHUNK]
            states, _, owners = self._forward(chunk)
            positions = torch.arange(max(map(len, chunk)))
            pieces = (torch.tensor(owners)[:, None] == positions[:, None]).float()  # [Q, words, pieces]
            pieces = pieces.to(self.device)
            words = pieces @ states / pieces.sum(-1, keepdim=True).clamp(min=1)
            for padded, question in zip(words.half().cpu().numpy(), chunk, strict=True):
                yield padded[: len(question)]

    @torch.no_grad()
    def _forward(self, questions: Sequence[Sequence[str]]) -> tuple[Tensor, Tensor, list[list[int]]]:
        """The states [questions, pieces, width], their mask, and each piece's word, or -1 if it has none."""
        tokenizer, model, _ = self.loaded
        texts = [tokenizer_input(words, self.reading) for words in questions]
        inputs = tokenizer(
            texts, is_split_into_words=self.reading == 1, padding=True, truncation=True, return_tensors="pt"
        )
        owners = [piece_owners(*pair, self.reading) for pair in zip(questions, inputs.encodings, strict=True)]
        with arithmetic(torch.device(self.device)):
            states = model.to(self.device)(**inputs.to(self.device)).last_hidden_state
        return states, inputs["attention_mask"], owners

    def _description(self, name: str) -> dict[str, Any]:
        _, model, digest = self.loaded
        return {"name": name, "digest": digest, "width": model.config.hidden_size}

    @cached_property
    def loaded(self) -> tuple[Any, Any, str]:
        from transformers import AutoModel

        repository = None if Path(self.name).exists() else self.name
        reason = "it has no config.json"
        try:
            in_folder = [Path(self.name, "config.json")]
            for config in hub.versions(repository, self.commit, ["config.json"]) if repository else in_folder:
                tokenizer, model = load_text_network(AutoModel, config.parent, repository)
                digest = _digest_parameters(model)
                if self.digest in (None, digest):
                    self.commit = hub.commit_of(config)
                    return tokenizer, model, digest
                reason = "it does not have the weights that the checkpoint or cache was made with"
        except hub.HubError as error:
            reason = error.reason
        except LOADING_ERRORS as error:
            reason = loading_failure(error, repository)
        raise VQAError(
            f"Cannot load the text model {self.name}: {reason}\n"
            "Name a Hugging Face encoder with safetensors weights (OWNER/NAME@COMMIT for an earlier "
            "version), or a folder that holds one."
        )


def _digest_parameters(model: torch.nn.Module) -> str:
    digest = hashlib.sha256()
    for _, weights in sorted(model.named_parameters()):
        digest.update(weights.detach().numpy().tobytes())
    return digest.hexdigest()


def load_text_network(model_class: Any, folder: Path, repository: str | None = None) -> tuple[Any, Any]:
    """A tokeniser and its float32 model. If `folder` is a snapshot of `repository`, and lacks some of
    their files, the rest of that commit is downloaded."""
    if repository is not None:
        repository = repository.partition("@")[0]
        with contextlib.suppress(hub.HubError):  # without this file, a tokeniser loads with other settings
            hub.find(f"{repository}@{folder.name}", ["tokenizer_config.json"])
    try:
        return _from_pretrained(model_class, str(folder))
    except LOADING_ERRORS:
        if repository is None:
            raise
    return _from_pretrained(model_class, repository, folder.name)


def loading_failure(error: Exception, repository: str | None) -> str:
    return hub.reason(error, repository) if repository else str(error).partition("\n")[0]


def _from_pretrained(model_class: Any, place: str, revision: str = "main") -> tuple[Any, Any]:
    from transformers import AutoTokenizer

    with quiet_transformers(), torch.random.fork_rng(devices=[]):
        tokenizer = AutoTokenizer.from_pretrained(place, revision=revision, trust_remote_code=False)
        if len(tokenizer) <= len(tokenizer.all_special_ids):  # what transformers makes of missing files
            raise ValueError("its tokeniser's files are missing")
        torch.default_generator.manual_seed(0)  # a layer that the file lacks must not alter the digest
        model = model_class.from_pretrained(
            place, revision=revision, trust_remote_code=False, use_safetensors=True, dtype=torch.float32
        )
    return tokenizer, model.eval()


def cached_array(key: list[Any], cache_dir: Path, compute: Callable[[], np.ndarray]) -> np.ndarray:
    def write(path: Path) -> None:
        with path.open("wb") as file:
            np.save(file, compute())

    return np.load(cached_file(key, cache_dir, write))


def cache_path(key: list[Any], cache_dir: Path) -> Path:
    return cache_dir / "text" / f"{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:32]}.npy"


def cached_file(key: list[Any], cache_dir: Path, write: Callable[[Path], None]) -> Path:
    """Of several jobs that want the same file, one writes it and the others wait."""
    path = cache_path(key, cache_dir)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with waiting_for(FileLock(path.with_suffix(".lock")), f"work on {path}"):
            if not path.exists():
                with replacing(path) as temporary:
                    write(temporary)
    return path
