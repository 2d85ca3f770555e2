"""The one model that all of a server's clients share."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from PIL import Image

from vqa.answerer import Answerer
from vqa.errors import VQAError
from vqa.files import unused_name
from vqa.reporting.figures import fit
from vqa.reporting.serving.uploads import Query
from vqa.result import Lesson, Result


class ServedModel:
    """An `Answerer` that takes its clients in turn. Without a `destination` to save to, it is read-only.

    Images are decoded in turn too, so that many clients never hold many of them at full size.
    """

    def __init__(self, answerer: Answerer, name: str, risk: float | None, destination: Path | None) -> None:
        self.answerer = answerer
        self.name = name
        self.risk = risk
        self.can_learn = answerer.can_learn and destination is not None
        self._destination = destination
        self._lock = threading.RLock()
        self._saved = set(self.lessons)

    def preview(self, file: Path, longest: int) -> Image.Image:
        with self._turn(file):
            return fit(self.answerer.read_image(file, longest), longest)

    def ask(self, file: Path, query: Query, with_evidence: bool) -> list[tuple[str, Result]]:
        """Each question with its result."""
        questions = [query.question] if isinstance(query.question, str) else query.question
        risk = self.risk if query.risk is None else query.risk
        with self._turn(file):
            results = self.answerer.ask(file, questions, query.choices, query.top, risk)
        shown = results if with_evidence else [replace(result, evidence=[]) for result in results]
        return list(zip(questions, shown, strict=True))

    @property
    def known_answers(self) -> list[str]:
        """The commonest first. Only a memory of examples can give one beyond the classifier's classes."""
        vocabulary = self.answerer.vocabulary
        return vocabulary.answers[: None if self.answerer.can_learn else vocabulary.classes]

    @property
    def lessons(self) -> list[Lesson]:
        with self._lock:
            return self.answerer.lessons if self.can_learn else []

    @property
    def unsaved(self) -> int:
        """How many lessons were taught, changed or forgotten since the last save."""
        return len({(lesson.image_id, lesson.question) for lesson in self._saved ^ set(self.lessons)})

    def teach(self, file: Path, question: str, answer: str) -> None:
        with self._turn(file):
            self.answerer.teach(file, question, answer)

    def forget(self, lesson: Lesson) -> None:
        with self._lock:
            self.answerer.forget(question=lesson.question, image=lesson.image_id)

    def save(self) -> Path:
        """Writes a new file each time, and returns it."""
        assert self._destination is not None
        with self._lock:
            if not self.unsaved:
                raise VQAError("No lesson is new or forgotten, so there is nothing to save.")
            path = unused_name(self._destination)
            try:
                self.answerer.save(path)
            except OSError as error:
                raise VQAError(f"Cannot write {path}: {error.strerror}.") from error
            self._saved = set(self.lessons)
        return path

    @contextmanager
    def _turn(self, file: Path) -> Iterator[None]:
        """A refusal names the file as its sender knows it, without the server's folder."""
        with self._lock:
            try:
                yield
            except VQAError as error:
                raise VQAError(str(error).replace(f"{file.parent}{os.sep}", "")) from error
