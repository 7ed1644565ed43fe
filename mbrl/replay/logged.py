"""Turns a dataset into the transitions that value learners sample."""

import numpy as np
import torch
from numpy.typing import NDArray

from mbrl.nets.features import Features
from mbrl.replay.transitions import Batch
from mbrl_datasets.dataset import Dataset


def continuing_rows(dataset: Dataset) -> NDArray[np.bool_]:
    """Rows whose episode goes on in a row that a learner may use."""
    continues = np.append(dataset.usable[1:], False) & ~dataset.terminals
    continues[dataset.episode_stops - 1] = False
    return continues


def n_step_windows(
    dataset: Dataset, rewards: NDArray[np.float32], rows: NDArray[np.intp], discount: float, steps: int
) -> tuple[NDArray[np.intp], NDArray[np.float32], NDArray[np.float32]]:
    """For windows that start at `rows`: the last row, Σ γⁱ·r, and γᵏ(1 − d).

    A window is cut short at an episode's end, and before a row that no learner may use.
    """
    continues = continuing_rows(dataset)
    last, total, weight = rows.copy(), rewards[rows], np.full(len(rows), discount, np.float32)
    for _ in range(steps - 1):
        extends = continues[last]
        last += extends
        total += (extends * weight * rewards[last].T).T  # a team has a column for each agent
        weight[extends] *= discount
    return last, total, weight * ~dataset.terminals[last]


def logged_actions(dataset: Dataset, features: Features) -> torch.Tensor:
    actions = torch.from_numpy(dataset.actions)
    return actions.float()[:, None] if dataset.spaces.discrete_actions else features.action_scale(actions).clamp(-1, 1)


def logged_transitions(
    dataset: Dataset,
    features: Features,
    rewards: NDArray[np.float32],
    discount: float,
    steps: int = 1,
    *,
    with_next_action: bool = False,
) -> Batch:
    """Every usable row, on the CPU. `rewards` are the dataset's, scaled for the learner."""
    rows = np.flatnonzero(dataset.usable)
    last, total, weight = n_step_windows(dataset, rewards, rows, discount, steps)
    current, following = features.of_dataset(dataset)
    actions = logged_actions(dataset, features)
    next_action = None
    if with_next_action:
        successor = np.arange(1, len(dataset) + 1)
        successor[dataset.episode_stops - 1] -= 1  # an episode's last action stands in for the one never taken
        next_action = actions[successor[last]]
    return Batch(
        current[rows], actions[rows], torch.from_numpy(total), following[last], torch.from_numpy(weight), next_action
    )
