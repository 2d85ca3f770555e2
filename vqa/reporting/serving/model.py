"""The one model that all of a server's clients share."""

import hashlib
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from PIL import Image

from vqa.answerer import Answerer
from vqa.errors import VQAError
from vqa.features.images import open_image
from vqa.metrics.answers import answer_key
from vqa.reporting.figures import fit
from vqa.reporting.serving.destination import Destination
from vqa.result import Result
from vqa.text import tokenize

MAX_UPLOAD_BYTES = 50 * 2**20
MAX_CHOICES = 1000
MAX_CHOICE_CHARACTERS = 1000


class ServedModel:
    """An `Answerer` that takes its clients in turn. Without a `destination` to save to, it is read-only.

    Pictures are decoded in turn too, so that many clients never hold many of them at full size.
    """

    def __init__(
        self, answerer: Answerer, name: str, risk: float | None, destination: Destination | None
    ) -> None:
        self.name = name
        self.risk = risk
        self.can_learn = answerer.can_learn and destination is not None
        self._answerer = answerer
        self._destination = destination
        self._unsaved: set[tuple[str, ...]] = set()
        self._lock = threading.Lock()

    @property
    def unsaved_lessons(self) -> int:
        return len(self._unsaved)

    def preview(self, upload: Path, longest: int) -> Image.Image:
        with self._turn(upload):
            return fit(open_image(upload, longest), longest)

    def ask(
        self,
        upload: Path,
        question: str,
        choices: Sequence[str] = (),
        top: int = 5,
        risk: float | None = None,
    ) -> Result:
        """`risk` replaces the server's own for this question."""
        if len(choices) > MAX_CHOICES or any(len(choice) > MAX_CHOICE_CHARACTERS for choice in choices):
            raise VQAError(
                f"Give at most {MAX_CHOICES:,} choices, each of at most {MAX_CHOICE_CHARACTERS:,} characters."
            )
        with self._turn(upload):
            return self._answerer.ask(upload, question, choices, top, self.risk if risk is None else risk)

    def notes_on_choices(self, upload: Path, question: str, choices: Sequence[str]) -> list[str]:
        """Why the best of these choices may be a poor answer, whatever its probability."""
        if not choices:
            return []
        with self._turn(upload):
            own = self._answerer.ask(upload, question)
            vocabulary = self._answerer.vocabulary
            ids = vocabulary.answer_ids(choices)
            # Only a memory of examples can give an answer beyond the classifier's classes.
            learned = range(len(vocabulary.answers) if self._answerer.can_learn else vocabulary.classes)
        notes = []
        unknown = [choice for choice, i in zip(choices, ids.tolist(), strict=True) if i not in learned]
        if unknown and self._answerer.possible_answers is not None:
            listed = ", ".join(f"“{choice}”" for choice in dict.fromkeys(unknown))
            notes.append(f"The model never learned {listed} as an answer.")
        offered = {answer_key(choice, vocabulary.scoring) for choice in choices}
        if answer_key(own.answer, vocabulary.scoring) not in offered:
            whose = "the taught" if any(stored.taught for stored in own.evidence) else "the model's own"
            notes.append(f"The choices leave out {whose} answer, “{own.answer}”.")
        return notes

    def teach(self, upload: Path, question: str, answer: str) -> None:
        with self._turn(upload):
            self._answerer.teach(upload, question, answer)
            picture = hashlib.sha256(upload.read_bytes()).hexdigest()
            self._unsaved.add((picture, *tokenize(question)))  # a repeated lesson replaces the earlier one

    def save(self) -> Path:
        assert self._destination is not None
        with self._lock:
            path = self._destination.write(self._answerer.save)
            self._unsaved.clear()
        return path

    @contextmanager
    def _turn(self, upload: Path) -> Iterator[None]:
        """A refusal names the file as its sender knows it, without the server's folder."""
        with self._lock:
            try:
                yield
            except VQAError as error:
                raise VQAError(str(error).replace(f"{upload.parent}{os.sep}", "")) from error
