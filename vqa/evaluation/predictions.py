"""A system's answer to one question."""

from dataclasses import dataclass, field, replace

from vqa.data.dataset import Task
from vqa.data.example import QuestionId
from vqa.result import Assessment


@dataclass(frozen=True, slots=True)
class Prediction:
    question_id: QuestionId
    answer: str | None  # in the data set's own task; None if no answer was given, which scores 0
    open_ended: str | None = None  # both forms are given where the question has choices
    multiple_choice: str | None = None
    confidence: float | None = None
    assessment: Assessment | None = None  # from this project's models, never from a file
    shown_image: str | None = None  # the image that the model got, if not the question's own
    trained_image: bool = False  # whether the model trained on the question's image
    # What another system's file says of the question. Without an id, the image stands in for one.
    image: str | None = field(default=None, compare=False)
    question: str | None = field(default=None, compare=False)
    has_id: bool = True

    def in_task(self, task: Task) -> "Prediction":
        """With that task's form as its answer, if it was made for the other task."""
        form = getattr(self, task)
        if form in (None, self.answer) or self.answer not in (self.open_ended, self.multiple_choice):
            return self
        return replace(self, answer=form, confidence=None)
