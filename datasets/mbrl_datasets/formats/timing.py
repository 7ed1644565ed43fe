"""Files whose row holds the reward, or the action too, that led to its observation."""

import dataclasses

import numpy as np

from mbrl_datasets.errors import MbrlError
from mbrl_datasets.options import ReadOptions
from mbrl_datasets.recording import Recording

_LATE_REWARDS = (
    "As d3rlpy 1.0 and older define it, each action's reward is taken from the following row, and an episode's "
    "last row is its final state. If the file was built with each reward beside its action, use --reward-row same."
)
_LATE_ACTIONS = (
    "Each row's action and reward count as those that led to its observation, so they are paired with the row above. "
    "If they followed it, use --action-timing after."
)


def retimed(recording: Recording, options: ReadOptions) -> Recording:
    """As the user says, or else as the dummy values of Dreamer's and ExORL's episodes show."""
    timing, reward_row = options.action_timing, options.reward_row
    if recording.may_start_with_dummy and recording.rewards is not None and (timing, reward_row) == (None, None):
        last = np.flatnonzero(np.append(recording.ends[:-1], True))
        first = np.append(0, last[:-1] + 1)
        if not recording.rewards[first].any() and not recording.actions[first].any():
            timing = "before"
        elif not recording.rewards[first].any() and not recording.actions[last].any():
            reward_row = "next"
    if timing == "before":
        return from_next_row(recording, actions_too=True)
    return from_next_row(recording) if reward_row == "next" else recording


def from_next_row(old: Recording, actions_too: bool = False) -> Recording:
    """An episode's last row is then only its final state."""
    rows = np.flatnonzero(~old.ends[:-1])
    if not len(rows):
        remedy = "--action-timing after" if actions_too else "--reward-row same"
        raise MbrlError(f"It holds no steps: every episode has a single row. Try {remedy}.")
    arrays = {name: getattr(old, name) for name in ("rewards", "agent_rewards", "terminals", "timeouts", "unfinished")}
    moved = {name: array[rows + 1] for name, array in arrays.items() if array is not None}
    return dataclasses.replace(
        old,
        observations=old.observations[rows],
        actions=old.actions[rows + actions_too],
        **moved,
        next_observations=old.observations[rows + 1],
        has_next=None,
        mid_episode_starts=np.searchsorted(rows, old.mid_episode_starts).tolist(),
        notes=[*old.notes, _LATE_ACTIONS if actions_too else _LATE_REWARDS],
    )
