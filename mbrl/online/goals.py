"""What hindsight needs from a Gymnasium goal environment."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mbrl.config.user_code import cause
from mbrl.dynamics.windows import subsample
from mbrl.envs.source import Env
from mbrl.nets.features import goal_features
from mbrl.replay.hindsight import Goals, Hindsight
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.metadata import Spaces

_CHECKED_ROWS = 2048


def check_goals(env: Env, spaces: Spaces, name: str) -> None:
    if not goal_features(spaces).goals or not env.has_wrapper_attr("compute_reward"):
        raise MbrlError(
            f"hindsight needs a goal environment, and {name} is not one: its observation must be a Dict with "
            "achieved_goal and desired_goal, and it needs compute_reward. Leave hindsight out, or try it on "
            "--env mbrl/ReachGoal-v0."
        )


def hindsight_of(env: Env, dataset: Dataset) -> Hindsight:
    """Checked against the dataset, since a reward that needs more than the two goals cannot be worked out again."""
    achieved, desired = dataset.spaces.key_columns("achieved_goal"), dataset.spaces.key_columns("desired_goal")
    rows = subsample(np.flatnonzero(dataset.has_next), _CHECKED_ROWS)
    reward = _on_rows(env, "compute_reward")
    found = reward(dataset.next_observations[rows, achieved], dataset.observations[rows, desired])
    # A goal rounded to float32 can fall on the other side of a threshold.
    if np.isclose(found, dataset.arrays["rewards"][rows], 1e-3, 1e-4).mean() < 0.98:
        raise MbrlError(
            "compute_reward(achieved_goal, desired_goal, {}) does not give the rewards of the steps taken, so "
            "hindsight would learn another task. Make them agree, wrappers included, or leave hindsight out."
        )
    if env.has_wrapper_attr("compute_terminated"):
        return Hindsight(achieved, desired, reward, _on_rows(env, "compute_terminated", at_once=False))
    if not dataset.terminals.any():
        return Hindsight(achieved, desired, reward)

    def is_reached(outcomes: Goals, goals: Goals) -> NDArray[np.bool_]:
        return reward(outcomes, goals) >= reward(goals, goals)

    reached = is_reached(dataset.next_observations[:, achieved], dataset.observations[:, desired])
    ends_at_goal = reached.any() and dataset.terminals[reached].all()
    return Hindsight(achieved, desired, reward, is_reached if ends_at_goal else None)


def _on_rows(env: Env, name: str, at_once: bool = True) -> Callable[[Goals, Goals], NDArray[Any]]:
    """Gymnasium asks `compute_reward` to take batches. `compute_terminated` often cannot."""
    method, shape = env.get_wrapper_attr(name), env.observation_space["desired_goal"].shape  # type: ignore[index]

    def call(achieved: Goals, desired: Goals) -> NDArray[Any]:
        achieved, desired = achieved.reshape(-1, *shape), desired.reshape(-1, *shape)
        try:
            if at_once:
                return np.reshape(method(achieved, desired, np.full(len(achieved), {})), len(achieved))
            return np.array([method(*pair, {}) for pair in zip(achieved, desired, strict=True)], bool)
        except Exception as error:
            raise MbrlError(
                f"The environment's {name} failed with {cause(error)}. For hindsight, compute_reward must take "
                "batches of goals, and neither may need its info."
            ) from error

    return call
