"""The verdict on one answer: its confidence, and whether to abstain. Exports carry this file."""

from dataclasses import dataclass, field
from numbers import Real
from typing import TYPE_CHECKING

from vqa.confidence.calibration import Calibration
from vqa.errors import VQAError
from vqa.result import Answer, Assessment

if TYPE_CHECKING:
    from vqa.data.dataset import Task

TAUGHT_SINCE = "Examples that were taught after calibration bear on this answer, so it is uncalibrated."
NEW_FORM = "The model was calibrated without choices and would not give this answer, so it is uncalibrated."
NEGLIGIBLE_TEACHING = 0.05  # of an answer's probability


@dataclass
class Judge:
    calibrations: "dict[Task, Calibration]" = field(default_factory=dict)
    taught_since: bool = False  # whether examples were taught after calibration

    def check_risk(self, risk: float | None) -> None:
        if risk is None:
            return
        if not isinstance(risk, Real) or not 0 < float(risk) < 1:
            raise VQAError(f"risk is a share of wrong answers between 0 and 1, such as 0.1, not {risk!r}.")
        if not self.calibrations:
            raise VQAError(
                "This checkpoint is uncalibrated, so it cannot keep to a risk. Use the best.ckpt of a run "
                "with a validation split, or make a calibrated copy with: "
                "vqa-evaluate checkpoint=CHECKPOINT calibrate=true"
            )

    def assess(self, answer: Answer, use_choices: bool, risk: float | None = None) -> Assessment:
        task: Task = "multiple_choice" if use_choices and answer.choices else "open_ended"
        text, probability = answer.ranked(task)[0]
        is_open_ended_answer = text.casefold() == answer.top[0][0].casefold()
        if answer.taught_share == 1 and is_open_ended_answer:  # the user's own answer to this very question
            return Assessment(probability)
        warnings = answer.warnings
        if not self.calibrations:
            return Assessment(probability, warnings=warnings)

        if task not in self.calibrations and is_open_ended_answer:
            task = "open_ended"  # choices that hold the truth can only make the same answer likelier
        if task not in self.calibrations:
            return Assessment(probability, abstained=risk is not None, warnings=[*warnings, NEW_FORM])
        is_negligible = answer.taught_share is not None and answer.taught_share <= NEGLIGIBLE_TEACHING
        if self.taught_since and not (is_negligible or task in answer.untaught_probabilities):
            return Assessment(probability, abstained=risk is not None, warnings=[*warnings, TAUGHT_SINCE])

        calibration = self.calibrations[task]
        confidence = calibration.confidence(probability_to_calibrate(answer, task))
        abstained = risk is not None and (bool(warnings) or confidence < calibration.threshold(float(risk)))
        return Assessment(confidence, True, abstained, warnings)


def probability_to_calibrate(answer: Answer, task: "Task") -> float:
    """An answer that teaching has not changed keeps the probability that it had before."""
    return answer.untaught_probabilities.get(task, answer.ranked(task)[0][1])
