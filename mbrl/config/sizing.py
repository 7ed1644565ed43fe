"""Sizes that follow the data without a cliff: one more column or row changes a recipe only a little."""

import math
from typing import Any, NamedTuple

# In observation and action columns. Sizes were tuned on Pendulum at one end, and on MuJoCo robots at the other.
_NARROW_TASK, _WIDE_TASK = 4, 12
_WIDTH_STEP = 8  # float32 values in a vector register


class Choice(NamedTuple):
    """The value of a setting that was left to follow the data."""

    value: Any
    reason: str


def ramp(value: float, low: float, high: float) -> float:
    """0 up to `low`, 1 from `high`, and even in the logarithm between them."""
    return math.log(min(max(value, low), high) / low) / math.log(high / low)


def breadth(columns: int) -> float:
    """From 0 for the narrowest tasks to 1 for wide ones."""
    return ramp(columns, _NARROW_TASK, _WIDE_TASK)


def blend(first: float, second: float, share: float) -> float:
    """A geometric mean, with `share` of the weight on the second."""
    return first ** (1 - share) * second**share


def hidden_layers(width: float, depth: float = 2) -> tuple[int, ...]:
    """A whole number of layers. Their width makes up for rounding the depth, so the count of weights has no jump."""
    layers = round(depth)
    return (_WIDTH_STEP * round(width * math.sqrt((depth - 1) / (layers - 1)) / _WIDTH_STEP),) * layers
