"""How quickly a log's state columns move."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mbrl.dynamics.windows import Mask, room, subsample
from mbrl_datasets.dataset import Dataset

_ROWS = 2048
_LONGEST = 2048


class TimeScales(NamedTuple):
    """One value for each state column."""

    steps: NDArray[np.intp]  # until a column has moved by its own deviation; at most what the log can show
    speed: NDArray[np.float64]  # deviations per step, over a stretch long enough to look past sensor noise


def time_scales(dataset: Dataset, allowed: Mask) -> TimeScales:
    available, states = room(dataset, allowed), dataset.spaces.columns("state")
    longest = min(_LONGEST, int(np.median(available[available > 0])))
    lags = np.unique(np.geomspace(1, longest, 40).round().astype(np.intp))
    rows = subsample(np.flatnonzero(available >= longest), _ROWS)
    now = dataset.observations[rows[:, None], states].astype(np.float64)
    moved = np.stack([(dataset.next_observations[rows[:, None] + lag - 1, states] - now) ** 2 for lag in lags]).mean(1)
    variance = dataset.observations[subsample(np.flatnonzero(allowed), _ROWS)[:, None], states].var(0, dtype=np.float64)
    moved = np.divide(moved, variance, out=np.zeros_like(moved), where=variance > 0)
    steps = lags[np.where((moved >= 1).any(0), (moved >= 1).argmax(0), -1)]
    near = np.searchsorted(lags, steps / 8)
    return TimeScales(steps, np.sqrt(moved[near, np.arange(len(states))]) / lags[near])
