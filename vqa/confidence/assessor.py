"""What a checkpoint knows about its own answers."""

from collections.abc import Mapping
from dataclasses import dataclass, field, is_dataclass
from typing import Any

import pydantic

from vqa.confidence.calibration import Calibration
from vqa.confidence.novelty import NoveltyDetector
from vqa.confidence.verdict import Judge
from vqa.data.dataset import Task


@pydantic.with_config(pydantic.ConfigDict(arbitrary_types_allowed=True))
@dataclass
class Assessor(Judge):
    """An empty one passes on the model's own probabilities as uncalibrated, and warns of nothing."""

    calibrations: dict[Task, Calibration] = field(default_factory=dict)
    novelty: NoveltyDetector | None = None
    validation: dict[str, Any] = field(default_factory=dict)  # its scores, as in metrics.json

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Assessor":
        return pydantic.TypeAdapter(cls).validate_python(state)

    def state(self) -> dict[str, Any]:
        """Tensors and plain values, for a checkpoint."""
        return _plain(self)


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        value = vars(value)
    return {key: _plain(item) for key, item in value.items()} if isinstance(value, dict) else value
