"""Format 2 tested each threshold of confidence by itself. Format 3 tests them in a fixed sequence."""

from itertools import accumulate
from typing import Any

FIRST_TESTED = 0.25  # the sequence starts below this share of the confidences, whatever their errors


def upgrade_thresholds(contents: dict[str, Any]) -> None:
    for calibration in contents.get("assessor", {}).get("calibrations", {}).values():
        falling = calibration["thresholds"][::-1]
        confidences, bounds = zip(*falling[int(FIRST_TESTED * len(falling)) :], strict=True)
        calibration["thresholds"] = list(zip(confidences, accumulate(bounds, max), strict=True))[::-1]
