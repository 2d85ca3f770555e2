"""Greyscale of more than 8 bits, and the levels that stand for its black and white."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

OUTLYING_PIXELS = 0.005  # the share at each end of an image's values that may be hot pixels or markers
OUTLYING_IMAGES = 0.1  # the same for a data set's images
_STEPS = 32  # a data set's levels are rounded to at least this many steps of its range

Levels = Sequence[float]  # black, white


@dataclass
class DeepGrey:
    values: np.ndarray  # [height, width]
    is_negative: bool = False  # whether the lowest value is shown as white
    is_blank: np.ndarray | None = None  # [height, width]: padding or transparency, which has no value
    blank_grey: int = 0
    is_measurement: bool = False  # whether the values have units, so that their bit depth means nothing

    def range(self) -> tuple[float, float]:
        """The lowest and the highest value, without blanks and outliers."""
        values = self.values if self.is_blank is None else self.values[~self.is_blank]
        return robust_range(values, values, OUTLYING_PIXELS) if values.size else (0, 0)

    def to_8_bits(self, levels: Levels) -> np.ndarray:
        grey = to_8_bits(self.values, levels)
        grey = 255 - grey if self.is_negative else grey
        if self.is_blank is not None:
            grey[self.is_blank] = self.blank_grey
        return grey


def robust_range(lows: np.ndarray, highs: np.ndarray, share: float) -> tuple[float, float]:
    """The lowest low and highest high, but for those that lie beyond the bulk by over twice its width."""
    low = float(np.quantile(lows, share, method="nearest"))
    high = float(np.quantile(highs, 1 - share, method="nearest"))
    reach = 2 * (high - low)
    return float(lows[lows >= low - reach].min()), float(highs[highs <= high + reach].max())


def common_levels(ranges: Sequence[Levels]) -> list[float]:
    """One scale for images of these ranges. Rounding keeps it, and so the cache, when a few are added."""
    lows, highs = np.array(ranges).T
    low, high = robust_range(lows, highs, OUTLYING_IMAGES)
    step = 2.0 ** math.floor(math.log2(high - low or _STEPS)) / _STEPS
    black = math.floor(low / step) * step
    return [black, max(math.ceil(high / step) * step, black + step)]


def own_levels(values: np.ndarray, low: float, high: float, is_measurement: bool = False) -> list[float]:
    """The scale of an image that belongs to no data set, and whose values run from `low` to `high`."""
    if low >= 0 and not is_measurement:
        if high <= 1 and values.dtype.kind in "bf":
            return [0, 1]
        # Scanners and microscopes store 10 to 14 bits in 16; dividing by 65,535 would leave them black.
        if high < 2**16 and (values.dtype.kind != "f" or (values == values.round()).all()):
            return [0, next(2**bits - 1 for bits in (8, 10, 12, 14, 16) if high < 2**bits)]
    return [low, high if high > low else low + 1]


def to_8_bits(values: np.ndarray, levels: Levels) -> np.ndarray:
    black, white = levels
    scaled = (values.astype(np.float32) - black) * (255 / (white - black))
    return scaled.round().clip(0, 255).astype(np.uint8)
