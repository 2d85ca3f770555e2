"""The record that every data set is read into."""

from dataclasses import dataclass

QuestionId = int | str


@dataclass(frozen=True, slots=True)
class Example:
    question_id: QuestionId
    image: str  # names the image on any machine; `Dataset.image_path` finds its file
    question: str
    answer: str | None = None  # the consensus answer; None where the split has no answers
    answers: tuple[str, ...] = ()  # every accepted or human answer, with repeats; empty if only `answer`
    choices: tuple[str, ...] = ()  # multiple-choice candidates, verbatim; their order means nothing
    question_type: str | None = None
    answer_type: str | None = None
    choice: str | None = None  # the one right choice, where `answers` were typed without seeing the choices
    types: tuple[tuple[str, str], ...] = ()  # (name, label): each name is a further breakdown of the scores
