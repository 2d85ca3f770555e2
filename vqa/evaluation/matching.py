"""Pairs a system's predictions with a split's questions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from vqa.data.example import Example, QuestionId
from vqa.evaluation.predictions import Prediction


@dataclass(frozen=True)
class Matching:
    predictions: list[Prediction]  # at most one per question, in the split's order and with its ids
    faults: dict[str, list[QuestionId]]  # the `missing`, `extra` and `repeated` ids

    def describe(self) -> str:
        """Such as `2 missing ids (7, 9), 1 extra id (40)`; empty if the two agree."""
        return ", ".join(
            f"{len(ids):,} {kind} id{'s' * (len(ids) > 1)} "
            f"({', '.join(map(repr, ids[:5]))}{', ...' * (len(ids) > 5)})"
            for kind, ids in self.faults.items()
            if ids
        )


def match(examples: Sequence[Example], predictions: Sequence[Prediction]) -> Matching:
    """Ids are compared as text. A question given differing answers keeps none, so hedging gains nothing."""
    given: dict[str, list[Prediction]] = {}
    for prediction in predictions:
        given.setdefault(str(prediction.question_id), []).append(prediction)
    kept, missing, repeated = [], [], []
    for example in examples:
        group = given.pop(str(example.question_id), [])
        if not group:
            missing.append(example.question_id)
        elif len(group) > 1:
            repeated.append(example.question_id)
        if len({(p.answer, p.open_ended, p.multiple_choice) for p in group}) == 1:
            same_id = group[0].question_id == example.question_id
            kept.append(group[0] if same_id else replace(group[0], question_id=example.question_id))
    extra = [group[0].question_id for group in given.values()]
    return Matching(kept, {"missing": missing, "extra": extra, "repeated": repeated})
