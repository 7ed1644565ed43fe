"""Columns that are written only when they change, or each at its own moments."""

import itertools

import numpy as np
from numpy.typing import NDArray

from mbrl_datasets.logs.segments import Log, Mask

_SILENCE = 3  # of a sensor's usual steps, beyond which its course is unknown
_ROUND_STEPS = 2  # significant digits, unless the step is a whole number of seconds


def sparse_columns(log: Log) -> Mask:
    """Those whose values mostly stand alone among blanks. An outage is one long blank instead."""
    filled = ~np.isnan(log.values)
    if filled.all():
        return np.zeros(filled.shape[1], np.bool_)
    return (filled[:-1] & ~filled[1:]).sum(0) > filled.sum(0) / 2


def merge_same_moments(log: Log) -> None:
    log.take(np.lexsort((log.seconds, log.episode)))
    log.stretch = log.episode
    starts = np.flatnonzero(np.append(True, (np.diff(log.seconds) != 0) | ~log.joined))
    merged = np.fmax.reduceat(log.values, starts)
    log.take(starts)
    log.values = merged


def hold(log: Log, column: int) -> None:
    """Fill each blank with the last value written."""
    is_written = ~np.isnan(log.values[:, column]) | np.append(True, ~log.joined)
    log.values[:, column] = log.values[np.maximum.accumulate(np.arange(len(is_written)) * is_written), column]


def interpolate(log: Log, columns: NDArray[np.intp], max_gap: float | None) -> float:
    """Fill blanks between readings, split where a sensor was silent, and return the quickest one's usual step."""
    steps, silent = [], np.zeros(len(log.lines) - 1, np.bool_)
    edges = np.flatnonzero(np.concatenate([[True], ~log.joined, [True]]))
    for column in columns:
        values = log.values[:, column]
        rows = np.flatnonzero(~np.isnan(values))
        spans = np.where(np.diff(log.stretch[rows]) == 0, np.diff(log.seconds[rows]), np.inf)
        steps.append(float(np.median(spans)))
        is_bridged = np.concatenate([[False], spans <= (max_gap or _SILENCE * steps[-1]), [False]])
        bridged = is_bridged[np.cumsum(~np.isnan(values))]
        silent |= ~bridged[:-1]
        for start, stop in itertools.pairwise(edges):
            read = rows[slice(*np.searchsorted(rows, [start, stop]))]
            blank = start + np.flatnonzero(np.isnan(values[start:stop]) & bridged[start:stop])
            if len(blank):
                values[blank] = np.interp(log.seconds[blank], log.seconds[read], values[read])
    log.cut(silent)
    return float(round(step) if (step := min(steps)) > 10 else f"{step:.{_ROUND_STEPS}g}")
