"""A checkpoint, an image and a question give an answer."""

import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, groupby, islice, pairwise
from os import PathLike
from pathlib import Path
from typing import Any, overload

import numpy as np
import torch
from PIL.Image import Image

from vqa.batching.batch import Batch
from vqa.batching.collation import Collator
from vqa.batching.inputs import open_inputs
from vqa.batching.parsed import NONE, parse
from vqa.batching.picture import Picture
from vqa.batching.sampler import RankSlice
from vqa.batching.vocabulary import Vocabulary
from vqa.checkpoint import ModelConfig, damage_reported, write_checkpoint
from vqa.cluster import usable_cores
from vqa.data.example import Example
from vqa.errors import VQAError
from vqa.features.extractor import batch_size_on
from vqa.features.frozen import FrozenNetworks
from vqa.features.images import ImageSource
from vqa.models.base import Model
from vqa.models.retrieval import Retrieval
from vqa.predicting import Source, predict_frame
from vqa.result import Lesson, Result
from vqa.sharing.saving import save_folder
from vqa.text import require_words

CHUNK = 128  # questions a forward pass
MOST_DECODERS = 8  # threads, each of which holds an image at full size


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
        fusion_weights: str | PathLike[str] | None = None,
    ) -> "Answerer":
        """`path` is a checkpoint, a folder that `save_pretrained` wrote, or that folder's name on the hub.

        `trust` lets the checkpoint name classes from outside this project, which runs their code.
        The last three say where the frozen networks are now, if not where the checkpoint says.
        """
        model = Model.load_from_checkpoint(path, trust=trust, backbone_weights=backbone_weights)
        try:
            model.to(device)
        except (RuntimeError, AssertionError, ModuleNotFoundError) as error:
            raise VQAError(f"Cannot use the device {device!r}: {str(error).splitlines()[0]}") from None
        networks = FrozenNetworks.described(model.config, backbone_weights, encoder_weights, fusion_weights)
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
        """Many questions share one pass over the image. `choices` is one list, or one for each question.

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
        for batch in self.batches(picture, examples):
            results += self._model.explain(batch, top, risk=risk)
        return results[0] if isinstance(question, str) else results

    def predict(
        self,
        table: Any = None,
        images: str | PathLike[str] | None = None,
        *,
        questions: str | Sequence[str] = (),
        choices: Sequence[str] | None = None,
        risk: float | None = None,
        batch_size: int | None = None,
        **keys: Any,
    ) -> Any:
        """A DataFrame: the table's rows and columns, then predicted, confidence, abstained, warnings, error.

        Args:
            table: A DataFrame, a Hugging Face Dataset or a file. Without one, each of `questions` is asked
                about each picture in the folder `images`.
            choices: For the rows that have none of their own.
            **keys: How the table is read: `columns`, `encoding`, `sheet`, `separator`, `where` and `task`.
        """
        self.check_risk(risk)
        questions = [questions] if isinstance(questions, str) else list(questions)
        source = Source(table, images, questions, _choices_for_each(choices, 1)[0], keys)
        source.keys["trained_on"] = self.config.data
        return predict_frame(source, partial(self.ask_each, risk=risk, batch_size=batch_size))

    def ask_each(
        self, groups: Sequence[Sequence[Example]], risk: float | None = None, batch_size: int | None = None
    ) -> Iterator[list[Result] | VQAError]:
        """For each group of examples about one image file, their results, or why the file cannot be read."""
        if batch_size is not None and batch_size < 1:
            raise VQAError("batch_size must be 1 or more.")
        # An outside input promises only `live`, which takes one image, whole.
        is_batched = all(type(item).__module__.startswith("vqa.") for item in self._inputs.values())
        size = batch_size or batch_size_on(self._model.device) if is_batched else 1

        def load(group: Sequence[Example]) -> Picture | VQAError:
            try:
                picture = Picture(self.read_image(group[0].image))
            except VQAError as error:
                return VQAError(str(error))  # without the traceback, which holds the decoder's memory
            if is_batched:
                for item in self._inputs.values():
                    item.read(picture)
                del picture.image  # two batches of photographs at full size would take gigabytes
            return picture

        chunks = [groups[start : start + size] for start in range(0, len(groups), size)]
        with ThreadPoolExecutor(min(MOST_DECODERS, usable_cores())) as decoders:
            # `pairwise` looks ahead, so the next chunk is decoded while this one is answered.
            loading = pairwise(chain((decoders.map(load, chunk) for chunk in chunks), [iter(())]))
            for chunk, (loaded, _) in zip(chunks, loading, strict=True):
                pairs = list(zip(chunk, loaded, strict=True))
                pictures = {group[0].image: one for group, one in pairs if isinstance(one, Picture)}
                examples = [example for group in chunk for example in group if example.image in pictures]
                batches = self._batches(pictures, examples)
                results = chain.from_iterable(self._model.explain(batch, 1, risk=risk) for batch in batches)
                for group, one in pairs:
                    yield list(islice(results, len(group))) if isinstance(one, Picture) else one

    def read_image(self, image: ImageSource, needed_side: int | None = None) -> Image:
        """The RGB image as this model sees it. With `needed_side`, a JPEG may be decoded smaller."""
        return self._networks.reading.open(image, needed_side)

    def check_risk(self, risk: float | None) -> None:
        """Raises the `VQAError` that `ask` would for this risk."""
        self._model.assessor.check_risk(risk)

    @property
    def can_learn(self) -> bool:
        """Whether the model has a memory of examples, which `teach` and `forget` need."""
        return self._model.retrieval is not None

    @property
    def lessons(self) -> list[Lesson]:
        """The taught examples, the oldest first."""
        return self._model.retrieval.lessons if self._model.retrieval else []

    @property
    def model(self) -> Model:
        return self._model

    @property
    def networks(self) -> FrozenNetworks:
        return self._networks

    @property
    def config(self) -> ModelConfig:
        return self._model.config

    @property
    def validation(self) -> dict[str, Any]:
        """The scores on the validation split, as in metrics.json. Empty if the checkpoint is uncalibrated."""
        return self._model.assessor.validation

    @property
    def vocabulary(self) -> Vocabulary:
        """The words of training, and the answers of training and of teaching."""
        return self._model.vocabulary

    @property
    def possible_answers(self) -> Collection[str] | None:
        """All that its classifier can give. None if it writes free text."""
        return self._model.possible_answers

    def teach(self, image: ImageSource, question: str, answer: str) -> None:
        """Stores an example, with no gradient step. It replaces one taught for this image and question."""
        self.teach_many([(image, question, answer)])

    def teach_many(self, examples: Iterable[tuple[ImageSource, str, str]]) -> int:
        """Stores all of the examples or, if one is bad, none.

        Returns how many were stored: of several for one image and question, the last.
        """
        with self._model.evaluating():
            stored = self._retrieval().teach(self._lesson_batches(examples), self._inputs)
        self._model.assessor.taught_since |= stored > 0
        return stored

    def forget(
        self, answer: str | None = None, question: str | None = None, image: ImageSource | int | None = None
    ) -> int:
        """Removes the taught examples that match all that is given, and returns how many there were.

        `image` is the image, its name as the evidence gives it, or a lesson's `image_id`. What training
        put in stays.
        """
        retrieval = self._retrieval()
        if answer is None and question is None and image is None:
            raise VQAError("Say what to forget: an answer, a question or a picture.")
        if image is None or isinstance(image, int):
            return retrieval.forget(answer, question, image)
        if isinstance(image, str | PathLike) and not Path(image).is_file():
            return retrieval.forget(answer, question, Path(image).name)
        return retrieval.forget(answer, question, self._open(image).id)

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
        without_text = self._model.retrieval.state_without_text() if self._model.retrieval else {}
        if not example_text:
            contents["state_dict"] |= without_text
        holds_examples = bool(without_text) and example_text
        shown = [(self.read_image(image), question) for image, question in examples or ()]
        save_folder(Path(folder).expanduser(), contents, self._networks, holds_examples, description, shown)

    def _retrieval(self) -> Retrieval:
        if self._model.retrieval is None:
            raise VQAError(
                "Only a model trained with memory=exemplar or balanced can be taught or made to forget."
            )
        return self._model.retrieval

    def _open(self, image: ImageSource) -> Picture:
        """The last image is kept with what was computed from it, as more questions usually follow."""
        picture = Picture(self.read_image(image))
        if self._last_picture is not None and self._last_picture.digest == picture.digest:
            return self._last_picture
        self._last_picture = picture
        return picture

    def _lesson_batches(
        self, examples: Iterable[tuple[ImageSource, str, str]]
    ) -> Iterator[tuple[Batch, str]]:
        for _, about_one_image in groupby(examples, key=lambda example: id(example[0])):
            images, questions, answers = zip(*about_one_image, strict=True)
            if not all(isinstance(answer, str) and answer.strip() for answer in answers):
                raise VQAError("An answer to teach must be text, and not empty.")
            for answer, known in zip(answers, self.vocabulary.answer_ids(answers), strict=True):
                if known == NONE and all(unicodedata.category(sign)[0] in "PZC" for sign in answer):
                    raise VQAError(f"The answer {answer!r} is only punctuation. Teach a word or a number.")
            picture = self._open(images[0])
            is_file = isinstance(images[0], str | PathLike)
            name = Path(images[0]).name if is_file else f"picture {picture.digest[:8]}"
            taught = [
                Example(i, picture.digest, text, answers[i].strip()) for i, text in enumerate(questions)
            ]
            for batch in self.batches(picture, taught):
                yield self._model.with_grids(batch), name

    def batches(self, picture: Picture, examples: Sequence[Example]) -> Iterator[Batch]:
        """Of questions about one image."""
        return self._batches({example.image: picture for example in examples}, examples)

    def _batches(self, pictures: Mapping[str, Picture], examples: Sequence[Example]) -> Iterator[Batch]:
        for example in examples:
            require_words(example.question)
        vocabulary = self._model.vocabulary
        for start in range(0, len(examples), CHUNK):
            split = parse(examples[start : start + CHUNK], vocabulary.scoring, vocabulary.reading)
            batch = Collator("live", split, vocabulary, inputs={})[RankSlice.whole(np.arange(len(split)))]
            shown = [pictures[image] for image in split.images]
            is_whole = hasattr(shown[0], "image")  # else `ask_each` has let the inputs read it
            batch.inputs = {
                name: item.live(shown[0], split) if is_whole else item.live_many(shown, split)
                for name, item in self._inputs.items()
            }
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
