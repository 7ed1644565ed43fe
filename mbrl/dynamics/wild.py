"""Cells that are a logger's fault and not the system's doing. A real event persists; a misreading is gone at once."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d

from mbrl.dynamics.windows import Mask, Rows, subsample
from mbrl_datasets.dataset import Dataset

_SAMPLED_ROWS, _FEWEST_ROWS = 8192, 100
_RARE = 0.02  # of a column's cells may be wild
_FAR = 10  # times the range of the rest, beyond it
_SPIKE = 4  # times a large step
_CAUSE_ROWS = 10

Values = NDArray[np.float32]


class Screened(NamedTuple):
    dataset: Dataset  # with stand-ins for the wild cells
    rows: Rows  # that held one


def screen(dataset: Dataset, keeps_steps: bool) -> Screened:
    """With `keeps_steps`, steps through a stand-in remain, as a slow plant's long runs need. Otherwise they go."""
    spaces, count = dataset.spaces, len(dataset)
    sample = subsample(np.flatnonzero(dataset.has_next), _SAMPLED_ROWS)
    if len(sample) < _FEWEST_ROWS:
        return Screened(dataset, sample[:0])
    goes_on = ~dataset.terminals & ~dataset.timeouts  # a reader may have taken the wild cell itself for a break
    goes_on[-1] = False
    went_on = np.roll(goes_on, 1)
    now, after, actions = dataset.observations, dataset.next_observations, dataset.actions.reshape(count, -1)
    wild = {"observations": _far(now, sample), "next_observations": _far(after, sample, now)}
    wild["actions"] = np.zeros_like(actions, bool) if spaces.discrete_actions else _far(actions, sample)

    steps = after - now
    limit = _SPIKE * np.quantile(np.abs(steps[sample]), 1 - 2 * _RARE, axis=0).astype(np.float32)
    limit[limit == 0] = np.inf  # a column that rarely moves is a flag or a counter
    limit[spaces.columns("context", "setpoint")] = np.inf
    rows, columns = np.nonzero(np.abs(steps) > limit)
    for name, value, neighbour, other, is_inside in (
        ("observations", now, after, now[rows - 1, columns], went_on),
        ("next_observations", after, now, after[(rows + 1) % count, columns], goes_on),
    ):
        out, back = value[rows, columns] - neighbour[rows, columns], value[rows, columns] - other
        is_spike = is_inside[rows] & (np.abs(out - back) < np.minimum(np.abs(out), np.abs(back)) / 2)
        wild[name][rows[is_spike], columns[is_spike]] = True
    wild["next_observations"] &= dataset.has_next[:, None]
    if (suspects := wild["next_observations"]).any():
        inputs = np.hstack([_bridged(actions, wild["actions"]), now[:, spaces.columns("context")]])
        caused = _after_a_jolt(inputs, sample)
        # Spikes that mostly follow an input's jolts are the system's answer to them.
        is_answer = suspects[caused].sum(0) > suspects.sum(0) * (1 + caused.mean()) / 2
        is_answer[spaces.columns("context", "setpoint")] = False
        for name, shift in (("observations", 1), ("next_observations", 0)):
            wild[name] &= ~(np.roll(caused, shift)[:, None] & is_answer)
    by_row = {name: cells.any(1) for name, cells in wild.items()}
    if not (touched := np.logical_or.reduce(list(by_row.values()))).any():
        return Screened(dataset, sample[:0])
    repaired: dict[str, Any] = {
        name: _bridged(getattr(dataset, name), cells) for name, cells in wild.items() if cells.any()
    }
    is_copy = by_row["next_observations"] & goes_on & np.roll(by_row["observations"], -1)  # named at the row it is of
    named = by_row["observations"] | by_row["actions"] | (by_row["next_observations"] & ~is_copy)
    has_next = dataset.has_next if keeps_steps else dataset.has_next & ~touched
    return Screened(dataclasses.replace(dataset, **repaired, has_next=has_next), np.flatnonzero(named))


def _far(values: Values, sample: Rows, like: Values | None = None) -> Mask:
    low, high = np.quantile((values if like is None else like)[sample], [_RARE, 1 - _RARE], axis=0)
    margin = np.where(low < high, _FAR * (high - low), np.inf)
    far = (values < (low - margin).astype(values.dtype)) | (values > (high + margin).astype(values.dtype))
    for column in np.flatnonzero(far.any(0)):
        # A fault comes and goes in one step each, while a system that runs away or starts up passes the values between.
        reach = np.abs(values[:, column] - (low[column] + high[column]) / 2)
        for first, stop in np.flatnonzero(np.diff(far[:, column], prepend=False, append=False)).reshape(-1, 2):
            is_sudden = (reach[[first - 1, stop % len(reach)]] < reach[[first, stop - 1]] / _SPIKE).all()
            far[first:stop, column] = is_sudden and stop - first <= _CAUSE_ROWS
    return far


def _after_a_jolt(inputs: Values, sample: Rows) -> Mask:
    """Rows just after an unusual move of an input."""
    moves = np.abs(inputs - np.roll(inputs, 1, 0))
    jolts = (moves > _SPIKE * np.quantile(moves[sample], 1 - 2 * _RARE, axis=0)).any(1)
    return maximum_filter1d(jolts, _CAUSE_ROWS, origin=(_CAUSE_ROWS - 1) // 2)


def _bridged(values: Values, wild: Mask) -> Values:
    values, rows = values.copy(), np.arange(len(values))
    for column in np.flatnonzero(wild.any(0)):
        bad = wild[:, column]
        values[bad, column] = np.interp(rows[bad], rows[~bad], values[~bad, column])
    return values
