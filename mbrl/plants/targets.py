"""Finds what a plant's reward asks its columns to follow."""

import numpy as np

from mbrl.dynamics.windows import subsample
from mbrl.nets.features import Tracked
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.expression import RewardExpression

_ROWS = 4096
_GRID = 201
_FOLLOWS = 2.0  # deviations of a column, within which it must stay of a set-point to be taken as following it


def tracked_columns(dataset: Dataset, expression: RewardExpression | None) -> tuple[Tracked, ...]:
    """By the reward's formula where there is one, and by the log for set-points that it does not explain."""
    spaces = dataset.spaces
    names, rows = spaces.observation_names, subsample(np.arange(len(dataset)), _ROWS)
    logged = dataset.observations[rows].astype(float)
    states = [column for column in spaces.columns("state") if np.ptp(logged[:, column])]
    found: list[Tracked] = []
    if expression:
        states = [column for column in states if names[column] in expression.columns]
        pairs = expression.tracked_pairs([names[column] for column in states], names)
        found = [
            Tracked(names.index(state), names.index(target))
            for state, target in pairs
            if spaces.observation_roles[names.index(target)] != "state"
        ]
    for setpoint in spaces.columns("setpoint"):
        if states and all(one.setpoint != setpoint for one in found):
            distances = np.abs(logged[:, states] - logged[:, [setpoint]]).mean(0) / logged[:, states].std(0)
            if distances.min() < _FOLLOWS:
                found.append(Tracked(states[distances.argmin()], setpoint))
    if expression:
        columns = spaces.by_name(np.median(logged, 0), np.median(dataset.actions[rows].astype(float), 0))
        for state in sorted(set(states) - {one.column for one in found}):
            if (best := _best_value(expression, columns, names[state], logged[:, state])) is not None:
                found.append(Tracked(state, constant=best))
    return tuple(found)


def _best_value(expression: RewardExpression, typical: dict[str, float], name: str, logged: np.ndarray) -> float | None:
    """Where the reward peaks along one column, as at 50 in −|T − 50|. None if it keeps rising, as under a limit."""
    low, high = logged.min() - np.ptp(logged), logged.max() + np.ptp(logged)
    for zoom in range(3):
        grid = np.linspace(low, high, _GRID)
        rewards = expression.evaluate({key: np.full(_GRID, value) for key, value in typical.items()} | {name: grid})
        best = np.flatnonzero(rewards == np.nan_to_num(rewards, nan=-np.inf).max())
        if not zoom and (not len(best) or best[0] == 0 or best[-1] == _GRID - 1):
            return None
        low, high = grid[max(best[0] - 1, 0)], grid[min(best[-1] + 1, _GRID - 1)]
    return float(low + high) / 2
