"""What is odd about a dataset, with row numbers counted from 0."""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from mbrl_datasets.assembly import column_ranges
from mbrl_datasets.dataset import Dataset, row_blocks
from mbrl_datasets.dependence import derived_columns, explained_share
from mbrl_datasets.jumps import Jumps, sample_rows
from mbrl_datasets.outliers import wild_rows_by_column
from mbrl_datasets.resets import find_resets
from mbrl_datasets.validation import list_rows, non_finite

ROWS_KEPT = 100
SATURATED_SHARE = 0.2
DETERMINED_SHARE = 0.95


class Finding(msgspec.Struct, frozen=True):
    kind: str
    message: str
    columns: list[str] = []
    rows: list[int] = []  # the first ROWS_KEPT
    count: int = 0  # of rows


def _at(kind: str, message: str, rows: NDArray[np.intp], *columns: str) -> Finding:
    return Finding(kind, f"{message}: {list_rows(rows)}.", list(columns), rows[:ROWS_KEPT].tolist(), len(rows))


def find_problems(dataset: Dataset) -> list[Finding]:
    checks = [_non_finite, _constant, _outliers, _jumps, _action_limits, _rewards, _repeats, _dependence]
    if dataset.spaces.is_pixels:
        checks = [_non_finite, _still_images, _constant, _action_limits, _rewards]
    with np.errstate(all="ignore"):
        return [finding for check in checks for finding in check(dataset)]


def _non_finite(dataset: Dataset) -> Iterator[Finding]:
    for name, rows in non_finite(dataset):
        yield _at("non_finite", f"'{name}' is not finite (NaN or infinity), which learners refuse", rows, name)


def _constant(dataset: Dataset) -> Iterator[Finding]:
    spaces = dataset.spaces
    for names, array in ((spaces.observation_names, dataset.observations), (spaces.action_names, dataset.actions)):
        if not names:
            continue
        low, high = column_ranges(array.reshape(len(array), -1))
        if constant := [names[column] for column in np.flatnonzero(low == high)]:
            unknown = ", so its effect cannot be learned" if array is dataset.actions else ""
            yield Finding("constant_column", f"Constant on every row{unknown}: {_quoted(constant)}.", constant)


def _outliers(dataset: Dataset) -> Iterator[Finding]:
    spaces = dataset.spaces
    arrays = [(spaces.observation_names, dataset.observations), (spaces.action_names, dataset.actions)]
    for names, array in arrays + ([] if dataset.rewards is None else [(("reward",), dataset.rewards)]):
        for name, rows in zip(names, wild_rows_by_column(array.reshape(len(array), -1)), strict=True):
            if len(rows):
                yield _at("outlier", f"'{name}' lies far beyond its other values, which can ruin training", rows, name)


def _still_images(dataset: Dataset) -> Iterator[Finding]:
    frames = dataset.observations
    if len(frames) > 1 and all((frames[block] == frames[0]).all() for block in row_blocks(frames)):
        yield Finding("constant_image", "Every image is the same, so nothing can be learned. Check the camera.")


def _jumps(dataset: Dataset) -> Iterator[Finding]:
    states, inside = dataset.spaces.columns("state"), dataset.has_next.copy()
    inside[dataset.episode_stops - 1] = False
    everything = len(states) == dataset.spaces.observation_size
    jumps = Jumps(dataset.observations if everything else dataset.observations.take(states, 1), None, inside)
    rows, _ = find_resets(jumps, dataset.actions, dataset.episode_stops)
    if len(rows := np.union1d(rows, jumps.outliers()) if jumps.smooth else rows):
        yield _at("jump", "The state jumps as if by an unflagged reset or a bad sample, after", rows)


def _action_limits(dataset: Dataset) -> Iterator[Finding]:
    spaces = dataset.spaces
    for column, (low, high) in enumerate(zip(spaces.action_low, spaces.action_high, strict=True)):
        name, values, margin = spaces.action_names[column], dataset.actions[:, column], 1e-3 * (high - low)
        slack = 1e-6 * max(abs(low), abs(high))
        if len(rows := np.flatnonzero((values < low - slack) | (values > high + slack))):
            yield _at("action_out_of_bounds", f"'{name}' lies outside its bounds [{low:g}, {high:g}]", rows, name)
        rows = np.flatnonzero((values <= low + margin) | (values >= high - margin))
        if margin and len(rows) > max(2, SATURATED_SHARE * len(values)):
            message = f"'{name}' is saturated, at a bound on {len(rows) / len(values):.0%} of steps"
            yield _at("action_saturated", message, rows, name)


def _rewards(dataset: Dataset) -> Iterator[Finding]:
    remedy = "Give it one with `mbrl data relabel` before training a controller."
    if dataset.rewards is None:
        yield Finding("no_reward", f"There is no reward, which only fit-dynamics can do without. {remedy}")
    elif not dataset.rewards.any():
        yield Finding("zero_rewards", f"All rewards are zero, so the data states no goal. {remedy}", ["reward"])
    elif np.ptp(dataset.rewards) == 0 and not dataset.terminals.any():
        yield Finding("constant_rewards", f"All rewards are equal, so the data states no goal. {remedy}", ["reward"])


def _repeats(dataset: Dataset) -> Iterator[Finding]:
    states, actions = _fingerprints(dataset.observations), _fingerprints(dataset.actions, seed=1)
    # Where states are few, as on a grid, meeting one again means nothing.
    if dataset.spaces.one_hot_keys:
        return
    if len(rows := np.flatnonzero(states[1:] == states[:-1]) + 1):
        used = dataset.has_next[rows].sum()
        message = f"{len(rows):,} observations repeat the previous row's, and {used:,} of them start a transition"
        yield _at("repeated_observation", message, rows)
    steps = states + actions
    ordered = np.sort(steps)
    if (ordered[1:] == ordered[:-1]).any():
        repeated = np.ones(len(steps), np.bool_)
        repeated[np.unique(steps, return_index=True)[1]] = False
        rows = np.flatnonzero(repeated)
        yield _at("repeated_rows", f"{len(rows):,} rows repeat an earlier row's observation and action", rows)


def _fingerprints(array: NDArray[Any], seed: int = 0) -> NDArray[np.uint64]:
    """A 64-bit hash of each row."""
    columns = array.reshape(len(array), -1)
    factors = np.random.default_rng(seed).integers(2**63, size=columns.shape[1], dtype=np.uint64) * 2 + 1
    hashes = np.empty(len(array), np.uint64)
    for block in row_blocks(columns):
        mixed = (np.ascontiguousarray(columns[block], np.float32).view(np.uint32) + np.uint64(1)) * factors
        hashes[block] = (mixed ^ (mixed >> np.uint64(29))) @ factors
    return hashes


def _dependence(dataset: Dataset) -> Iterator[Finding]:
    spaces = dataset.spaces
    rows = sample_rows(np.ones(len(dataset), np.bool_), spaces.observation_size)
    rows = rows[np.unique(np.linspace(0, len(rows) - 1, 4000).astype(np.intp))]
    values = np.column_stack([dataset.observations[rows], dataset.actions[rows]]).astype(float)
    values = values[np.isfinite(values).all(1)]
    names, size = spaces.observation_names + spaces.action_names, spaces.observation_size
    if len(values) < 50 or len(names) > 500:
        return
    # Actions go first, so that an observation which echoes one is named as the derived column.
    order = [*range(size, len(names)), *([] if spaces.one_hot_keys else spaces.columns("state", "context"))]
    for column, parents in derived_columns(values[:, order]):
        name, others = names[order[column]], [names[order[parent]] for parent in parents]
        yield Finding("derived_column", f"'{name}' is derived from {_quoted(others)}.", [name, *others])
    if (share := explained_share(values[:, :size], values[:, size:])) > DETERMINED_SHARE:
        yield Finding(
            "determined_actions",
            f"The state determines the action ({share:.1%} of its variance), so little beyond cloning can be learned. "
            "Log some steps with noise added to the action.",
            list(spaces.action_names),
        )


def _quoted(names: list[str]) -> str:
    return ", ".join(f"'{name}'" for name in names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
