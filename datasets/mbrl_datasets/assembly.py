"""From what a reader found, and what the user said, to a dataset."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mbrl_datasets.dataset import Dataset, row_blocks
from mbrl_datasets.ends import settle_ends, without_reset_steps
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.metadata import Metadata, Spaces, is_same_env, system_of
from mbrl_datasets.options import ReadOptions
from mbrl_datasets.outliers import wild_rows_by_column
from mbrl_datasets.recording import Recording
from mbrl_datasets.spaces import column_names, is_bound
from mbrl_datasets.validation import list_rows

MOST_GUESSED_CHOICES = 1000
_ARRAYS = ("observations", "rewards", "agent_rewards", "next_observations", "terminals", "timeouts", "unfinished")


def assemble(recording: Recording, options: ReadOptions) -> Dataset:
    if not recording.delimited and options.ends != "flags":
        recording = without_reset_steps(recording)
    if options.env_spaces:
        _adopt_environment(recording, options.env_spaces, str(options.env))
    if not recording.spaces.action_names:
        recording.describe(action_names=column_names({"": recording.actions.shape[1]}, "action"))
    discrete = _is_discrete(recording, options)
    actions = _discrete_actions(recording) if discrete else _continuous_actions(recording, options)
    if not recording.from_table and not recording.settled:
        _note_outliers(recording, actions)
    has_next = settle_ends(recording, options.ends, options.time_limit)
    if recording.next_observations is not None:
        recording.next_observations[~has_next] = recording.observations[~has_next]
    same_env = options.env is None or is_same_env(options.env, recording.env_id)
    return Dataset(
        **{name: getattr(recording, name) for name in _ARRAYS},
        actions=actions,
        has_next=has_next,
        metadata=Metadata(
            spaces=recording.spaces,
            env_id=options.env or recording.env_id,
            env_args=(recording.env_args if same_env else {}) | options.env_args,
            reward_expression=recording.reward_expression,
            step_seconds=recording.step_seconds or options.step_seconds,
            origin={"format": recording.format, **recording.origin},
            notes=tuple(recording.notes),
        ),
    )


def recording_of(dataset: Dataset) -> Recording:
    """Open a dataset to the import options again, for example to give it other action bounds."""
    metadata, discrete = dataset.metadata, dataset.spaces.discrete_actions is not None
    return Recording(
        format=metadata.origin.get("format", "mbrl"),
        spaces=dataset.spaces,
        **{name: getattr(dataset, name) for name in (*_ARRAYS, "has_next")},
        actions=dataset.actions[:, None] + dataset.spaces.discrete_start if discrete else dataset.actions,
        settled=True,
        discrete=discrete,
        **system_of(metadata),
        reward_expression=metadata.reward_expression,
        origin=dict(metadata.origin),
    )


def column_ranges(array: NDArray[Any]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each column's least and greatest finite value; 0 for a column with none."""
    low, high = np.full(array.shape[1], np.inf), np.full(array.shape[1], -np.inf)
    for block in row_blocks(array):
        columns = np.ascontiguousarray(array[block].T, dtype=np.float32)
        if not (finite := np.isfinite(columns)).all():
            columns = np.where(finite, columns, np.nan)
        low, high = np.fmin(low, np.fmin.reduce(columns, axis=1)), np.fmax(high, np.fmax.reduce(columns, axis=1))
    return np.where(low <= high, low, 0), np.where(low <= high, high, 0)


def _note_outliers(recording: Recording, actions: NDArray[Any]) -> None:
    """In the narrow arrays, where looking costs little. A termination's reward may well be unlike the rest."""
    found = dict(
        zip(recording.spaces.action_names, wild_rows_by_column(actions.reshape(len(actions), -1)), strict=True)
    )
    if recording.rewards is not None:
        rows = wild_rows_by_column(recording.rewards[:, None])[0]
        found["reward"] = rows[~recording.terminals[rows]]
    for name, rows in found.items():
        if len(rows):
            recording.notes.append(f"'{name}' lies far beyond its other values at {list_rows(rows)}. Check those.")


def _adopt_environment(recording: Recording, spaces: Spaces, env: str) -> None:
    found = (recording.observations.shape[1], recording.actions.shape[1])
    if found != (spaces.observation_size, spaces.action_size):
        raise MbrlError(
            f"It has {found[0]} observation and {found[1]} action columns, but {env} has {spaces.observation_size} "
            f"and {spaces.action_size}. Name the environment that it came from, or leave out --env."
        )
    recording.discrete = spaces.discrete_actions is not None
    for name in ("action_low", "action_high", "discrete_actions", "discrete_start"):
        recording.describe(**{name: getattr(spaces, name)})
    if not (recording.spaces.observation_keys or recording.spaces.is_pixels or recording.spaces.agents):
        recording.describe(observation_keys=spaces.observation_keys, one_hot_keys=spaces.one_hot_keys)


def _is_discrete(recording: Recording, options: ReadOptions) -> bool:
    for said in (options.discrete, False if options.action_bounds else None, recording.discrete):
        if said is not None:
            return said
    actions = recording.actions
    if actions.dtype.kind == "f" or actions.shape[1] > 1 or actions.min() < 0 or actions.max() >= MOST_GUESSED_CHOICES:
        return False
    recording.notes.append("The actions are integers, so they count as discrete. Use --no-discrete if they are levels.")
    return True


def _discrete_actions(recording: Recording) -> NDArray[np.int64]:
    if recording.actions.shape[1] > 1:
        raise MbrlError(f"Discrete actions take one column, not {recording.actions.shape[1]}. Use --no-discrete.")
    values, count = recording.actions[:, 0], recording.spaces.discrete_actions
    actions = values.astype(np.int64)
    wrong = actions != values
    actions -= recording.spaces.discrete_start
    if (wrong := wrong | (actions < 0) | (actions >= (count or np.inf))).any():
        row = int(wrong.argmax())
        raise MbrlError(f"The action at row {row} is {values[row]}, not one of the discrete choices. Repair it.")
    recording.describe(discrete_actions=count or int(actions.max()) + 1, action_low=(), action_high=())
    return actions


def _continuous_actions(recording: Recording, options: ReadOptions) -> NDArray[np.float32]:
    actions, spaces = recording.actions.astype(np.float32, copy=False), recording.spaces
    size = actions.shape[1]
    if options.action_bounds:
        if len(options.action_bounds) not in (1, size):
            raise MbrlError(
                f"--action-bounds gives {len(options.action_bounds)} pairs for {size} action columns. "
                "Give one LOW,HIGH pair, or one for each column."
            )
        bounds = np.broadcast_to(np.transpose(options.action_bounds), (2, size))
    else:
        recorded = len(spaces.action_low) == size
        bounds = np.array([spaces.action_low, spaces.action_high]) if recorded else np.full((2, size), np.inf)
        if not is_bound(bounds).all():
            if options.action_scale == "unit":
                raise MbrlError("--action-scale unit needs the real bounds. Give --env or --action-bounds.")
            bounds = np.where(is_bound(bounds), bounds, column_ranges(actions))
            recording.notes.append("Action bounds are the logged range. Use --action-bounds if the real ones differ.")
    if options.action_scale == "unit":
        actions = (bounds.mean(0) + actions.clip(-1, 1) * (bounds[1] - bounds[0]) / 2).astype(np.float32)
    elif recording.format == "tianshou" and not recording.settled and options.action_scale is None:
        _question_scale(actions, bounds, options, recording.notes)
    low, high = bounds.astype(float).tolist()
    recording.describe(action_low=tuple(low), action_high=tuple(high), discrete_actions=None, discrete_start=0)
    return actions


def _question_scale(actions: NDArray[np.float32], bounds: NDArray[Any], options: ReadOptions, notes: list[str]) -> None:
    """tianshou stores an action before its policy clips it and maps it to the environment's bounds."""
    outside, within_one = ((actions < bounds[0]) | (actions > bounds[1])).mean(), (np.abs(actions) <= 1).mean()
    if within_one < 1 and not (outside and within_one > 0.5):
        return
    problem = "Its actions may be on tianshou's scale of ±1, and not in the environment's units."
    if not (options.env or options.action_bounds):
        notes.append(f"{problem} If so, give --action-scale unit with --env or --action-bounds.")
    elif not np.allclose(bounds, [[-1], [1]]):
        options.doubt(f"{problem} Say which with --action-scale unit or --action-scale real.", notes)
