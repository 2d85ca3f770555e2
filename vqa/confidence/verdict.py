"""The verdict on one answer: its confidence, and whether to abstain. Exports carry this file."""

from dataclasses import dataclass, field, replace
from numbers import Real
from typing import TYPE_CHECKING

from vqa.confidence.calibration import Calibration
from vqa.errors import VQAError
from vqa.metrics.answers import meaning
from vqa.result import Answer, Assessment

if TYPE_CHECKING:
    from vqa.data.dataset import Task

TAUGHT_SINCE = "Examples that were taught after calibration bear on this answer, so it is uncalibrated."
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
        notes = answer.notes if task == "multiple_choice" else []
        if answer.taught_share == 1 and meaning(text) == meaning(answer.top[0][0]):
            return Assessment(probability, notes=notes)  # the user's own answer to this very question
        # Where validation had choices, the calibration already allows for what the notes say.
        is_fitted = task in self.calibrations
        warnings = answer.warnings + ([] if is_fitted else notes)
        uncalibrated = Assessment(probability, False, risk is not None, warnings, notes)

        # Among choices that are all answers, the probability is that of the open-ended model, given that
        # the truth is one of them. So it takes the same calibration.
        calibration = self.calibrations.get(task if is_fitted else "open_ended")
        if calibration is None or (answer.has_unlearned_choice and not is_fitted):
            return uncalibrated
        is_negligible = answer.taught_share is not None and answer.taught_share <= NEGLIGIBLE_TEACHING
        if self.taught_since and not (is_negligible or task in answer.untaught_probabilities):
            return replace(uncalibrated, warnings=[*warnings, TAUGHT_SINCE])

        confidence = calibration.confidence(probability_to_calibrate(answer, task))
        abstained = risk is not None and (bool(warnings) or confidence < calibration.threshold(float(risk)))
        return Assessment(confidence, True, abstained, warnings, notes)


def probability_to_calibrate(answer: Answer, task: "Task") -> float:
    """An answer that teaching has not changed keeps the probability that it had before."""
    return answer.untaught_probabilities.get(task, answer.ranked(task)[0][1])
