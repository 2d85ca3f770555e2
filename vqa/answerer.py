"""A checkpoint, a picture and a question give an answer."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from os import PathLike
from pathlib import Path
from typing import overload

import numpy as np
import torch
from PIL.Image import Image

from vqa.batching.batch import Batch, image_id
from vqa.batching.collation import Collator, FrozenText
from vqa.batching.parsed import parse
from vqa.batching.sampler import Share
from vqa.checkpoint import load_model, save_model
from vqa.data.example import Example
from vqa.errors import VQAError
from vqa.features.backbone import Backbone
from vqa.features.cache.grids import GridBatch
from vqa.features.captions import TextTower
from vqa.features.images import ImageSource, open_image
from vqa.features.text_model import TextModel
from vqa.models.base import Model
from vqa.models.network import Network
from vqa.models.recall import Recall
from vqa.models.results import explain
from vqa.nn.exemplar import ExemplarMemory
from vqa.result import Result
from vqa.text import tokenize

CHUNK = 128  # questions a forward pass


@dataclass
class _Picture:
    """One picture, standing in for a store of grids."""

    key: str  # a digest of its pixels
    grid: GridBatch | None

    @property
    def images(self) -> list[str]:
        return [self.key]

    def read(self, rows: Sequence[int]) -> GridBatch:
        assert self.grid is not None
        return self.grid


class Answerer:
    def __init__(self, model: Model, backbone: Backbone | None, text_model: TextModel | None) -> None:
        self._model, self._backbone, self._text_model = model, backbone, text_model
        self._last: _Picture | None = None
        self._text_tower: TextTower | None = None

    @classmethod
    def load(
        cls,
        path: str | PathLike[str],
        device: str | torch.device = "cpu",
        trust: bool = False,
        backbone_weights: str | PathLike[str] | None = None,
        encoder_weights: str | PathLike[str] | None = None,
    ) -> "Answerer":
        """`trust` lets the checkpoint name classes from outside this project, which runs their code.
        The last two say where the frozen networks are now, if not where the checkpoint says."""
        model = load_model(Path(path).expanduser(), trust)
        try:
            model.to(device)
        except (RuntimeError, AssertionError, ModuleNotFoundError) as error:
            raise VQAError(f"Cannot use the device {device!r}: {str(error).splitlines()[0]}") from None
        image, text = model.blueprint.backbone, model.blueprint.text_model
        return cls(
            model,
            Backbone.from_description(image, str(backbone_weights) if backbone_weights else None)
            if image
            else None,
            TextModel(str(encoder_weights or text["name"]), text["digest"]) if text else None,
        )

    @overload
    def ask(  # type: ignore[overload-overlap]
        self, image: ImageSource, question: str, choices: Sequence[str] | None = None, top: int = 5
    ) -> Result: ...

    @overload
    def ask(
        self,
        image: ImageSource,
        question: Sequence[str],
        choices: Sequence[str] | Sequence[Sequence[str]] | None = None,
        top: int = 5,
    ) -> list[Result]: ...

    def ask(
        self,
        image: ImageSource,
        question: str | Sequence[str],
        choices: Sequence[str] | Sequence[Sequence[str]] | None = None,
        top: int = 5,
    ) -> Result | list[Result]:
        """Many questions share one pass over the picture. `choices` is one list, or one for each question."""
        questions = [question] if isinstance(question, str) else list(question)
        if top < 1:
            raise VQAError("top must be 1 or more.")
        offered = _choices_for_each(choices, len(questions))
        picture, results = self._look(image), []
        for start in range(0, len(questions), CHUNK):
            part = slice(start, start + CHUNK)
            results += explain(self._model, self._batch(picture, questions[part], offered[part]), top)
        return results[0] if isinstance(question, str) else results

    @property
    def can_learn(self) -> bool:
        """Whether the model has an exemplar memory, which `teach` and `forget` need."""
        return isinstance(getattr(self._model, "memory", None), ExemplarMemory)

    def teach(self, image: ImageSource, question: str, answer: str) -> None:
        """Stores an example, with no gradient step. It replaces one taught for this picture and question."""
        self.teach_many([(image, question, answer)])

    @torch.no_grad()
    def teach_many(self, examples: Iterable[tuple[ImageSource, str, str]]) -> None:
        """Stores all of the examples or, if one is bad, none."""
        model, memory = self._learner()
        lessons = {}
        for _, about_one in groupby(examples, key=lambda example: id(example[0])):
            images, questions, answers = zip(*about_one, strict=True)
            if not all(isinstance(answer, str) and answer.strip() for answer in answers):
                raise VQAError("An answer to teach must be text, and not empty.")
            picture = self._look(images[0])
            name = (
                Path(images[0]).name
                if isinstance(images[0], str | PathLike)
                else f"picture {picture.key[:8]}"
            )
            for start in range(0, len(questions), CHUNK):
                part = slice(start, start + CHUNK)
                batch = self._batch(picture, questions[part]).to(model.device)
                cues, identity = model.cues(batch, model(batch)), int(batch.image_ids[0])
                for cue, question, answer in zip(cues, questions[part], answers[part], strict=True):
                    lessons[identity, _wording(question)] = (cue, answer.strip(), identity, (name, question))
        if not lessons:
            return
        cue_list, answer_list, image_ids, records = zip(*lessons.values(), strict=True)
        answer_ids = [model.vocabulary.add_answer(answer) for answer in answer_list]
        if isinstance(model, Recall):
            self._introduce(model, answer_ids)
        first = memory.trained
        taught = zip(memory.image_ids[first:].tolist(), memory.records[first:], strict=True)
        stays = [(identity, _wording(question)) not in lessons for identity, (_, question) in taught]
        memory.keep(torch.tensor([True] * first + stays, dtype=torch.bool, device=model.device))
        ids = torch.tensor([answer_ids, image_ids], device=model.device)
        memory.teach(torch.stack(cue_list), ids[0], ids[1], list(records))

    def forget(
        self, answer: str | None = None, question: str | None = None, image: ImageSource | None = None
    ) -> int:
        """Removes the taught examples that match all that is given, and returns how many there were.

        `image` is the picture, or its name as the evidence gives it. What training put in stays.
        """
        model, memory = self._learner()
        if answer is None and question is None and image is None:
            raise VQAError("Say what to forget: an answer, a question or a picture.")
        taught = memory.records[memory.trained :]
        matches = np.ones(len(taught), dtype=bool)
        if answer is not None:
            matches &= (
                memory.answers[memory.trained :].cpu().numpy() == model.vocabulary.answer_ids([answer])[0]
            )
        if question is not None:
            matches &= np.array([_wording(asked) == _wording(question) for _, asked in taught], dtype=bool)
        if isinstance(image, str | PathLike) and not Path(image).is_file():
            matches &= np.array([name == Path(image).name for name, _ in taught], dtype=bool)
        elif image is not None:
            matches &= memory.image_ids[memory.trained :].cpu().numpy() == image_id(
                _pixel_digest(open_image(image))
            )
        memory.keep(
            torch.from_numpy(np.append(np.ones(memory.trained, dtype=bool), ~matches)).to(model.device)
        )
        return int(matches.sum())

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the model, with all that it was taught, as a checkpoint."""
        save_model(self._model, Path(path).expanduser())

    def _introduce(self, model: Recall, answer_ids: list[int]) -> None:
        """Gives the model the frozen vectors of the answers that it cannot score yet."""
        new = sorted(set(answer_ids) - set(model.answer_ids.tolist()))
        if not new:
            return
        assert self._text_model is not None
        texts, captions = [model.vocabulary.answers[i] for i in new], None
        if model.needs_captions and self._backbone:
            self._text_tower = self._text_tower or TextTower(self._backbone.describe())
            captions = torch.from_numpy(self._text_tower.vectors(texts))
        model.add_answers(new, torch.from_numpy(self._text_model.vectors(texts)), captions)

    def _learner(self) -> tuple[Network, ExemplarMemory]:
        if not (isinstance(self._model, Network) and isinstance(self._model.memory, ExemplarMemory)):
            raise VQAError(
                "Only a model that was trained with memory=exemplar can be taught or made to forget."
            )
        return self._model, self._model.memory

    def _look(self, image: ImageSource) -> _Picture:
        opened = open_image(image)
        key, picture = _pixel_digest(opened), self._last
        if picture is None or picture.key != key:
            grid = self._backbone.encode([opened], self._model.device) if self._backbone else None
            picture = self._last = _Picture(key, grid)
        return picture

    def _batch(
        self, picture: _Picture, questions: Sequence[str], choices: Sequence[tuple[str, ...]] = ()
    ) -> Batch:
        if not all(isinstance(question, str) and tokenize(question) for question in questions):
            raise VQAError("The question is empty: it needs at least one word.")
        offered = choices or [()] * len(questions)
        examples = [
            Example(i, picture.key, question, choices=offered[i]) for i, question in enumerate(questions)
        ]
        model, text = self._model, FrozenText()
        split = parse(examples, model.vocabulary.scoring)
        if self._text_model and model.needs_word_states:
            text.word_states = self._text_model.word_states([tokenize(question) for question in questions])
        if self._text_model and model.needs_answer_vectors and split.candidates:
            text.candidate_vectors = self._text_model.vectors(split.candidates)
        collator = Collator(
            split, model.vocabulary, picture if picture.grid else None, text, soft_targets=False
        )
        return collator[Share(np.arange(len(split)), len(split), len(split))]


def _choices_for_each(
    choices: Sequence[str] | Sequence[Sequence[str]] | None, count: int
) -> list[tuple[str, ...]]:
    if isinstance(choices, str):
        raise VQAError("choices must be a list of answers, not one string.")
    given = list(choices or [])
    lists = given if given and all(isinstance(item, list | tuple) for item in given) else [given] * count
    if len(lists) != count or not all(
        isinstance(text, str) and text.strip() for one in lists for text in one
    ):
        raise VQAError("choices must be a list of answers as text, or one such list for each question.")
    return [tuple(dict.fromkeys(map(str, one))) for one in lists]


def _pixel_digest(picture: Image) -> str:
    return hashlib.sha256(repr(picture.size).encode() + picture.tobytes()).hexdigest()


def _wording(question: str) -> str:
    return " ".join(tokenize(question))
