"""Tests of held-out one-step errors. A right model's follow neither one another nor the earlier actions."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mbrl.dynamics.calibration import residuals
from mbrl.dynamics.model import Model
from mbrl.dynamics.replaying import Replay
from mbrl.dynamics.windows import action_columns, episode_of
from mbrl_datasets.dataset import Dataset

_LAGS = 20
_CHANCE = 3.0  # standard errors; one of 20 lags passes it in 5% of logs


class ResidualTests(NamedTuple):
    """For lags from 1, the correlation that is furthest from zero among the columns."""

    own: NDArray[np.float64]
    action: NDArray[np.float64]  # with the change of an action
    bound: float


def residual_tests(model: Model, dataset: Dataset, step: Replay) -> ResidualTests:
    rows, errors = step.rows[0], residuals(model, step).double().numpy()
    moves = model.network.scales.widen(action_columns(dataset, rows)).double().numpy()
    moves -= model.network.scales.widen(action_columns(dataset, np.maximum(rows - 1, 0))).numpy()
    errors, moves = ((part - part.mean(0)) / part.std(0).clip(1e-30) for part in (errors, moves))
    own, action, episode = np.zeros(_LAGS), np.zeros(_LAGS), episode_of(dataset, rows)
    for lag in range(1, _LAGS + 1):
        # An action first shows in the error of its own row's step.
        for found, other, back in ((own, errors, lag), (action, moves, lag - 1)):
            earlier = np.searchsorted(rows, rows - back)
            paired = (rows[earlier] == rows - back) & (episode[earlier] == episode)
            now, then = errors[paired], other[earlier[paired]]
            sums = np.einsum("ij,ij->j", now, then) if other is errors else (now.T @ then).ravel()
            found[lag - 1] = sums[np.abs(sums).argmax()] / len(rows)
    return ResidualTests(own, action, _CHANCE / len(rows) ** 0.5)
