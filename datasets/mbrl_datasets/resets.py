"""Finding resets that no flag marks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mbrl_datasets.dependence import ridge
from mbrl_datasets.jumps import Jumps, finite, inverse, sample_rows

Rows = NDArray[np.intp]
FITTED_ROWS = 4000
MOST_FITTED_COLUMNS = 200


class Surprises(Jumps):
    """The part of each change that a linear model of state and action does not explain.

    Under strong actions a reset moves the state no further than a step does, but it still breaks the dynamics.
    """

    def __init__(self, jumps: Jumps, actions: NDArray[Any]) -> None:
        self.observations, self.stored_next, self.inside = jumps.observations, jumps.stored_next, jumps.inside
        self._actions = actions.reshape(len(actions), -1)
        rows = sample_rows(self.inside, self.observations.shape[1])
        fitted = rows[:: len(rows) // FITTED_ROWS + 1]
        self._centre: Any = 0
        self._centre = self._inputs(fitted).mean(0)
        inputs, changes = self._inputs(fitted).astype(float), jumps.changes(fitted)
        spread = np.where(np.ptp(inputs, axis=0) > 0, inputs.std(0), np.inf)
        inputs, kept = np.column_stack([inputs / spread, np.ones(len(inputs))]), np.ones(len(inputs), np.bool_)
        # Each round fits the rows that the last one explained best, so that the resets themselves drop out.
        for _ in range(3):
            slopes = ridge(inputs[kept], changes[kept], 1e-8)
            left = changes - inputs @ slopes
            scale = np.maximum(np.quantile(np.abs(left), 0.8, axis=0), 0.05 * changes.std(0))
            self.weights = inverse(scale)
            kept = self.size(left) <= np.quantile(self.size(left), 0.85)
        self._slopes, self._offset = (slopes[:-1] / spread[:, None]).astype(np.float32), slopes[-1].astype(np.float32)
        self.usual = self.at(rows)

    def _inputs(self, rows: Rows | slice) -> NDArray[np.float32]:
        return finite(np.hstack([self.observations[rows], self._actions[rows]], dtype=np.float32)) - self._centre

    def changes(self, rows: Rows | slice) -> NDArray[np.float32]:
        return super().changes(rows) - self._inputs(rows) @ self._slopes - self._offset


def find_resets(jumps: Jumps, actions: NDArray[Any], stops: Rows) -> tuple[Rows, int | None]:
    """Rows that an unflagged reset follows, and the episode length if they recur at one."""
    size = jumps.observations.shape[1]
    if size > MOST_FITTED_COLUMNS or len(jumps.usual) < 10 * (size + actions[:1].size):
        return _stand_out(jumps, stops) if jumps.smooth else (stops[:0], None)
    surprises = Surprises(jumps, actions)
    for measure in (jumps, surprises) if jumps.smooth else (surprises,):
        rows, period = _stand_out(measure, stops)
        if not len(rows) or (measure is surprises and not _lead_to_a_start(jumps, rows, stops)):
            continue
        # A step input makes a fast plant jump, but the action explains it.
        if np.median(jumps.size(surprises.changes(rows)) / jumps.at(rows)) > 0.25:
            return rows, period
    return stops[:0], None


def _lead_to_a_start(jumps: Jumps, rows: Rows, stops: Rows) -> bool:
    """A collision surprises the model too, but it does not lead back to where episodes start."""
    start = finite(jumps.observations[np.concatenate([[0], stops[:-1]])]).mean(0)
    before, after = (jumps.size(finite(jumps.observations[rows + step] - start)) for step in (0, 1))
    return len(rows) > 1 and bool((after < 0.7 * before).mean() > 0.8)


def _stand_out(measure: Jumps, stops: Rows) -> tuple[Rows, int | None]:
    if period := reset_period(measure, stops):
        return rows_every(period, stops), period
    rows = measure.outliers()
    if isinstance(measure, Surprises):
        return rows, None
    # Two jumps in a row are one bad sample, not a reset.
    return rows[measure.moves_several_columns(rows) & ~np.isin(rows + 1, rows) & ~np.isin(rows - 1, rows)], None


def rows_every(period: int, stops: Rows) -> Rows:
    """Last rows of episodes that reach `period` steps between the known stops."""
    starts = np.concatenate([[0], stops[:-1]])
    counts = (stops - starts - 1) // period
    nth = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts) + 1
    return np.repeat(starts, counts) + nth * period - 1


def reset_period(jumps: Jumps, stops: Rows) -> int | None:
    """The episode length, if large jumps recur at a fixed number of steps after the known stops."""
    rows, _ = jumps.largest(int(stops[-1]) // 20 + 2)
    best, best_score = None, 0
    for count in sorted({min(4**power, len(rows)) for power in range(1, 10)}):
        marks = np.union1d(np.concatenate([[0], stops]), rows[:count] + 1)
        gaps, times = np.unique(np.diff(marks)[np.isin(marks[1:], rows[:count] + 1)], return_counts=True)
        for period in gaps[np.argsort(-times, kind="stable")[:3]]:
            due = rows_every(int(period), stops) if period >= 5 else rows[:0]
            if len(due) < 2:
                continue
            # Most jumps that are due must be larger than nearly all other steps.
            share = len(due) / stops[-1]
            ordinary = np.quantile(jumps.usual, max(0.5, 0.995 - 2 * share))
            large = int((jumps.at(due) > 1.5 * ordinary).sum())
            if large >= max(2, 0.7 * len(due)) and large > best_score and not jumps.one_column_wraps(due):
                best, best_score = int(period), large
    return best
