"""A checkpoint, a picture and a question give an answer."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby
from os import PathLike
from pathlib import Path
from typing import overload

import numpy as np
import torch

from vqa.batching.batch import Batch
from vqa.batching.collation import Collator
from vqa.batching.inputs import Picture, open_inputs
from vqa.batching.parsed import parse
from vqa.batching.sampler import RankSlice
from vqa.batching.vocabulary import Vocabulary
from vqa.checkpoint import damage_reported, write_checkpoint
from vqa.data.example import Example
from vqa.errors import VQAError
from vqa.features.frozen import FrozenNetworks
from vqa.features.images import ImageSource, open_image
from vqa.models.base import Lesson, Model
from vqa.result import Result
from vqa.sharing.saving import save_folder
from vqa.text import tokenize

CHUNK = 128  # questions a forward pass


class Answerer:
    """Make one with `Answerer.load`."""

    def __init__(self, model: Model, networks: FrozenNetworks) -> None:
        networks.device = model.device
        networks.text_reading = model.vocabulary.reading
        self._model = model
        self._networks = networks
        self._inputs = open_inputs(model.inputs(model.config.parts), networks, model.config.inputs)
        self._last_picture: Picture | None = None

    @classmethod
    def load(
        cls,
        path: str | PathLike[str],
        device: str | torch.device = "cpu",
        trust: bool = False,
        backbone_weights: str | PathLike[str] | None = None,
        encoder_weights: str | PathLike[str] | None = None,
    ) -> "Answerer":
        """`path` is a checkpoint, a folder that `save_pretrained` wrote, or that folder's name on the hub.

        `trust` lets the checkpoint name classes from outside this project, which runs their code.
        The last two say where the frozen networks are now, if not where the checkpoint says.
        """
        model = Model.load_from_checkpoint(path, trust=trust)
        try:
            model.to(device)
        except (RuntimeError, AssertionError, ModuleNotFoundError) as error:
            raise VQAError(f"Cannot use the device {device!r}: {str(error).splitlines()[0]}") from None
        config = model.config
        networks = FrozenNetworks.described(
            config.backbone, config.text_model, backbone_weights, encoder_weights
        )
        with damage_reported(Path(path)):
            return cls(model, networks)

    @overload
    def ask(  # type: ignore[overload-overlap]
        self,
        image: ImageSource,
        question: str,
        choices: Sequence[str] | None = None,
        top: int = 5,
        risk: float | None = None,
    ) -> Result: ...

    @overload
    def ask(
        self,
        image: ImageSource,
        question: Sequence[str],
        choices: Sequence[str] | Sequence[Sequence[str]] | None = None,
        top: int = 5,
        risk: float | None = None,
    ) -> list[Result]: ...

    def ask(
        self,
        image: ImageSource,
        question: str | Sequence[str],
        choices: Sequence[str] | Sequence[Sequence[str]] | None = None,
        top: int = 5,
        risk: float | None = None,
    ) -> Result | list[Result]:
        """Many questions share one pass over the picture. `choices` is one list, or one for each question.

        With a `risk`, such as 0.1, it abstains wherever it must to keep its error rate under that.
        """
        self.check_risk(risk)
        questions = [question] if isinstance(question, str) else list(question)
        if top < 1:
            raise VQAError("top must be 1 or more.")
        offered = _choices_for_each(choices, len(questions))
        picture = self._open(image)
        examples = [Example(i, picture.digest, text, choices=offered[i]) for i, text in enumerate(questions)]
        results = []
        for batch in self._batches(picture, examples):
            results += self._model.explain(batch, top, risk=risk)
        return results[0] if isinstance(question, str) else results

    def check_risk(self, risk: float | None) -> None:
        """Raises the `VQAError` that `ask` would for this risk."""
        self._model.assessor.check_risk(risk)

    @property
    def can_learn(self) -> bool:
        """Whether the model has a memory of examples, which `teach` and `forget` need."""
        return self._model.can_learn

    @property
    def vocabulary(self) -> Vocabulary:
        """The words of training, and the answers of training and of teaching."""
        return self._model.vocabulary

    @property
    def possible_answers(self) -> Collection[str] | None:
        """All that its classifier can give. None if it writes free text."""
        return self._model.possible_answers

    def teach(self, image: ImageSource, question: str, answer: str) -> None:
        """Stores an example, with no gradient step. It replaces one taught for this picture and question."""
        self.teach_many([(image, question, answer)])

    def teach_many(self, examples: Iterable[tuple[ImageSource, str, str]]) -> int:
        """Stores all of the examples or, if one is bad, none.

        Returns how many were stored: of several for one picture and question, the last.
        """
        self._require_learner()
        with self._model.evaluating():
            stored = self._model.teach(self._lessons(examples), self._inputs)
        self._model.assessor.taught_since |= stored > 0
        return stored

    def forget(
        self, answer: str | None = None, question: str | None = None, image: ImageSource | None = None
    ) -> int:
        """Removes the taught examples that match all that is given, and returns how many there were.

        `image` is the picture, or its name as the evidence gives it. What training put in stays.
        """
        self._require_learner()
        if answer is None and question is None and image is None:
            raise VQAError("Say what to forget: an answer, a question or a picture.")
        picture: int | str | None = None
        if isinstance(image, str | PathLike) and not Path(image).is_file():
            picture = Path(image).name
        elif image is not None:
            picture = Picture(open_image(image)).id
        return self._model.forget(answer, question, picture)

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the model, with all that it was taught. A checkpoint at `path` moves to `earlier-N/`."""
        write_checkpoint(self._model.contents(), Path(path).expanduser(), keep=True)

    def save_pretrained(
        self,
        folder: str | PathLike[str],
        example_text: bool = False,
        description: str | None = None,
        examples: Iterable[tuple[ImageSource, str]] | None = None,
    ) -> None:
        """Writes the model as safetensors, a config and a model card, with nothing that names your data.

        Args:
            example_text: Whether a memory of examples keeps its questions' text and its pictures' names.
                They serve only as evidence, so the answers are the same without them.
            description: What the model is for. The card and the served page show it.
            examples: Pictures with a question each, which the served page offers. The folder holds them.
        """
        contents = self._model.contents()
        without_text = self._model.state_without_example_text()
        if not example_text:
            contents["state_dict"] |= without_text
        holds_examples = bool(without_text) and example_text
        shown = [(open_image(image), question) for image, question in examples or ()]
        save_folder(Path(folder).expanduser(), contents, self._networks, holds_examples, description, shown)

    def _require_learner(self) -> None:
        if not self.can_learn:
            raise VQAError(
                "Only a model trained with memory=exemplar or balanced can be taught or made to forget."
            )

    def _open(self, image: ImageSource) -> Picture:
        """The last picture is kept with what was computed from it, as more questions usually follow."""
        picture = Picture(open_image(image))
        if self._last_picture is not None and self._last_picture.digest == picture.digest:
            return self._last_picture
        self._last_picture = picture
        return picture

    def _lessons(self, examples: Iterable[tuple[ImageSource, str, str]]) -> Iterator[Lesson]:
        for _, about_one_picture in groupby(examples, key=lambda example: id(example[0])):
            images, questions, answers = zip(*about_one_picture, strict=True)
            if not all(isinstance(answer, str) and answer.strip() for answer in answers):
                raise VQAError("An answer to teach must be text, and not empty.")
            picture = self._open(images[0])
            is_file = isinstance(images[0], str | PathLike)
            name = Path(images[0]).name if is_file else f"picture {picture.digest[:8]}"
            taught = [
                Example(i, picture.digest, text, answers[i].strip()) for i, text in enumerate(questions)
            ]
            for batch in self._batches(picture, taught):
                yield self._model.with_grids(batch), name

    def _batches(self, picture: Picture, examples: Sequence[Example]) -> Iterator[Batch]:
        if not all(isinstance(example.question, str) and tokenize(example.question) for example in examples):
            raise VQAError("The question is empty: it needs at least one word.")
        vocabulary = self._model.vocabulary
        for start in range(0, len(examples), CHUNK):
            split = parse(examples[start : start + CHUNK], vocabulary.scoring, vocabulary.reading)
            batch = Collator("live", split, vocabulary, inputs={})[RankSlice.whole(np.arange(len(split)))]
            batch.inputs = {name: item.live(picture, split) for name, item in self._inputs.items()}
            yield batch.to(self._model.device)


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
