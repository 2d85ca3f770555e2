"""A split's questions, tokenised once and kept in the cache as arrays.

Words and answers are numbered within the split, so one parse serves any model's vocabularies.
"""

import hashlib
import json
import sys
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from vqa.batching.ragged import Ragged
from vqa.batching.vocabulary import NONE
from vqa.data.dataset import Dataset, scoring_of
from vqa.data.example import Example
from vqa.digests import read_or_recall, sha256_of_file
from vqa.errors import VQAError
from vqa.files import replacing
from vqa.metrics.answers import answer_key
from vqa.text import READING, tokenize

VERSION = 3  # raise it whenever a built-in reader or `parse` would give another result
_EXAMPLE_FIELDS = [field.name for field in fields(Example)]


@dataclass(frozen=True)
class ParsedSplit:
    words: list[str]
    answers: list[str]  # each answer key's most frequent spelling
    candidates: list[str]  # verbatim
    images: list[str]
    types: list[str]
    texts: list[str]  # from here on, one entry a question
    tokens: Ragged
    human_answers: Ragged
    choices: Ragged
    label: np.ndarray  # the consensus answer, or NONE
    image: np.ndarray
    type: np.ndarray
    reading: int = READING  # of `tokenize`

    def __len__(self) -> int:
        return len(self.texts)


def parse(examples: Sequence[Example], key: str, reading: int = READING) -> ParsedSplit:
    """`key` names the rule for which spellings are one answer."""
    words, candidates, images, types, keys = (defaultdict[str, int](count().__next__) for _ in range(5))
    spellings = Counter(example.answer for example in examples if example.answer is not None)
    others = dict.fromkeys(answer for example in examples for answer in example.answers)
    answer_ids: dict[str, int] = {}
    answers: list[str] = []
    for text in [*sorted(spellings, key=lambda text: (-spellings[text], text)), *others]:
        answer_ids[text] = keys[answer_key(text, key)]
        if len(keys) > len(answers):
            answers.append(text)

    def given(example: Example) -> Iterable[str]:
        return example.answers or ([] if example.answer is None else [example.answer])

    tokens = Ragged.of([words[word] for word in _words(example, reading)] for example in examples)
    choices = Ragged.of([candidates[text] for text in example.choices] for example in examples)
    image = np.array([images[example.image] for example in examples])
    kind = np.array([types[example.question_type or example.answer_type or ""] for example in examples])
    return ParsedSplit(
        words=list(words),
        answers=answers,
        candidates=list(candidates),
        images=list(images),
        types=list(types),
        texts=[example.question for example in examples],
        tokens=tokens,
        human_answers=Ragged.of([answer_ids[text] for text in given(example)] for example in examples),
        choices=choices,
        label=np.array([NONE if e.answer is None else answer_ids[e.answer] for e in examples]),
        image=image,
        type=kind,
        reading=reading,
    )


def _words(example: Example, reading: int) -> list[str]:
    try:
        return tokenize(example.question, reading) or ["?"]  # an encoder needs one word
    except VQAError as error:
        raise VQAError(f"Question {example.question_id}: {error}") from None


class SplitCache:
    """One split of one data set in the cache. Anything that could change its examples changes its name."""

    def __init__(
        self,
        dataset: Dataset,
        settings: Mapping[str, Any],
        split: str,
        cache_dir: Path,
        key: str | None = None,
        reading: int = READING,
    ) -> None:
        """`key` and `reading` are a checkpoint's, which may have been trained under other rules."""
        self.dataset = dataset
        self.split = split
        self.key = key or scoring_of(dataset).key
        self.reading = reading
        self.digest = _digest(dataset.files(split), cache_dir)
        self._settings = settings
        self._cache_dir = cache_dir

    @cached_property
    def path(self) -> Path:
        code = _reader_version(self.dataset, self.split, self._cache_dir)
        reader = [VERSION, self.reading, code, self.dataset.fingerprint(self.split)]
        name = json.dumps([reader, self.digest, self._settings, self.split, self.key], sort_keys=True)
        return self._cache_dir / "questions" / f"{hashlib.sha256(name.encode()).hexdigest()[:32]}.npz"

    @cached_property
    def parsed(self) -> ParsedSplit:
        stored = self._load(exclude="examples")
        ragged: dict[str, Any] = {
            name: Ragged(stored.pop(f"{name}_values"), stored.pop(f"{name}_offsets"))
            for name in ("tokens", "human_answers", "choices")
        }
        return ParsedSplit(**json.loads(stored.pop("strings").tobytes()), **ragged, **stored)

    def examples(self) -> list[Example]:
        shared: dict[Any, Any] = {}  # ten answers a question are mostly the same few strings
        rows = map(json.loads, self._load()["examples"].tobytes().splitlines())

        def field(value: Any) -> Any:
            if type(value) is not list:
                return value
            return tuple(field(x) if type(x) is list else shared.setdefault(x, x) for x in value)

        return [Example(*map(field, row)) for row in rows]

    def _load(self, exclude: str = "") -> dict[str, Any]:
        try:
            with np.load(self.path) as file:
                return {name: file[name] for name in file.files if name != exclude}
        except (FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile):  # absent or damaged
            return {name: value for name, value in self._store().items() if name != exclude}

    def _store(self) -> dict[str, Any]:
        examples = self.dataset.read(self.split)
        if not examples:
            raise VQAError(f"The {self.split} split has no questions.")
        _check_ids(examples, self.split)
        arrays: dict[str, Any] = {}
        strings = {}
        for name, value in vars(parse(examples, self.key, self.reading)).items():
            if isinstance(value, Ragged):
                arrays |= {f"{name}_values": value.values, f"{name}_offsets": value.offsets}
            elif isinstance(value, list | int):
                strings[name] = value
            else:
                arrays[name] = value
        lines = (json.dumps([getattr(example, name) for name in _EXAMPLE_FIELDS]) for example in examples)
        arrays["strings"] = np.frombuffer(json.dumps(strings).encode(), np.uint8)
        arrays["examples"] = np.frombuffer("\n".join(lines).encode(), np.uint8)
        with replacing(self.path) as temporary, temporary.open("wb") as file:
            np.savez(file, **arrays)
        return arrays


def _check_ids(examples: Sequence[Example], split: str) -> None:
    counts = Counter(str(example.question_id) for example in examples)  # predictions are matched as text
    question_id, times = counts.most_common(1)[0]
    if times > 1:
        raise VQAError(
            f"The {split} split has the question id {question_id} more than once. "
            "Give each Example its own question_id."
        )


def _reader_version(dataset: Dataset, split: str, cache_dir: Path) -> str:
    """What stands for the code of a data set from outside the package."""
    module = type(dataset).__module__
    if module.startswith("vqa."):
        return ""
    source = Path(getattr(sys.modules.get(module), "__file__", None) or "")
    if source.is_file():
        return _digest([source], cache_dir)
    return hashlib.sha256(ascii(dataset.read(split)).encode()).hexdigest()  # a class typed at a prompt


def _digest(paths: Sequence[Path], cache_dir: Path) -> str:
    digest = hashlib.sha256()
    for found in read_or_recall(paths, cache_dir, lambda names: map(sha256_of_file, names), "sha256"):
        if isinstance(found, OSError):
            raise found
        digest.update(bytes.fromhex(found))
    return digest.hexdigest()
