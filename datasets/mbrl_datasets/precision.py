"""Columns whose variation float32, in which all steps are kept, would round away."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

LARGE = 1e4  # about a smaller value, so slight a variation is a simulator's rounding
_FEWEST_LEVELS = 16  # of float32 in one deviation
_FLOAT64_NOISE = 1e-12


def loses_variation(values: NDArray[Any]) -> NDArray[np.bool_]:
    """For each column of [rows, ...] values in their stored type."""
    size, spread = np.abs(values.mean(0)), values.std(0)
    return (size >= LARGE) & (spread > _FLOAT64_NOISE * size) & (spread < _FEWEST_LEVELS * np.spacing(np.float32(size)))


def rounded_away(name: str) -> str:
    return f"{name} varies too little for its size, and float32 would round that away. Subtract its offset."
