"""Recovers the formula behind a plant's logged reward.

In a controller's log the action follows the error, so a network credits the action for the reward, and is then wrong
for every other controller.
"""

import logging

import numpy as np
from numpy.typing import NDArray

from mbrl.dynamics.model import Model
from mbrl.dynamics.windows import subsample
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.expression import RewardExpression

logger = logging.getLogger(__name__)

_ROWS = 4096
_MOST_TERMS = 8
_UNEXPLAINED = 1e-3  # of the reward's variance
_EXACT = 1e-9


def with_formula(model: Model, dataset: Dataset) -> Model:
    """The model with its learned reward replaced, if a simple formula gives the logged one."""
    if model.expression is not None or dataset.rewards is None:
        return model
    if formula := recover_formula(dataset):
        logger.info("The logged reward is %s, so that formula stands in for the learned one.", formula)
        return model.with_reward(formula)
    logger.warning(
        "The reward is learned from this log, so it holds only for controllers that act like the logged one, and "
        "the result may be no better. Give its formula with `mbrl data relabel --reward EXPRESSION`."
    )
    return model


def recover_formula(dataset: Dataset) -> str | None:
    """A short sum of tracking errors and prices. The log may score each row's observation or the following one."""
    assert dataset.rewards is not None
    spaces, rows = dataset.spaces, subsample(np.flatnonzero(dataset.has_next), _ROWS)
    names, rewards = spaces.names, dataset.rewards[rows].astype(float)
    if any("`" in name for name in names) or not np.ptp(rewards):
        return None
    for observations in (dataset.observations, dataset.next_observations):
        columns = spaces.by_name(observations[rows].astype(float), dataset.actions[rows].astype(float))
        terms = [f"`{name}`{power}" for name in spaces.action_names for power in ("", "**2")]
        for state in spaces.columns("state"):
            name, best = names[state], columns[names[state]][rewards.argmax()]
            targets = [f"({best:.7g})", *(f"`{names[column]}`" for column in spaces.columns("setpoint"))]
            terms += [f"`{name}`", *(f"{shape}(`{name}` - {aim})" for aim in targets for shape in ("abs", "square"))]
        values = np.column_stack([RewardExpression(term).evaluate(columns) for term in terms])
        if chosen := _fewest_terms(values, rewards):
            *weights, constant = np.linalg.lstsq(np.column_stack([values[:, chosen], np.ones(len(rows))]), rewards)[0]
            parts = [f"{weight:+.6g}*{terms[index]}" for weight, index in zip(weights, chosen, strict=True)]
            return " ".join(parts + [f"{constant:+.6g}"] * bool(abs(constant) > _UNEXPLAINED * rewards.std()))
    return None


def _fewest_terms(values: NDArray[np.float64], rewards: NDArray[np.float64]) -> list[int]:
    """Forward selection. Empty if the terms cannot explain the rewards."""
    left, values = (rewards - rewards.mean()) / rewards.std(), values - values.mean(0)
    floor, chosen = _EXACT * np.square(values).sum(0) + 1e-300, []
    for _ in range(_MOST_TERMS):
        gains = np.square(left @ values) / (np.square(values).sum(0) + floor) / len(left)
        # Once the fit is good, only a term that explains most of what is left is real.
        if left.var() < _EXACT or (left.var() < _UNEXPLAINED and gains.max() < left.var() / 2) or not gains.any():
            break
        chosen.append(int(gains.argmax()))
        direction = values[:, chosen[-1]] / np.linalg.norm(values[:, chosen[-1]])
        left, values = left - direction * (direction @ left), values - np.outer(direction, direction @ values)
    return chosen if left.var() < _UNEXPLAINED else []
