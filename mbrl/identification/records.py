"""The rows that a system is identified from."""

import dataclasses
import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mbrl.identification.recurrence import Array, Indices

_LONG_LAGS = 20
_ROWS_PER_LAG = 10  # and column
_KEPT = 0.98  # below 1, so that an error's level still counts a little
_REACTION, _CHANCE = 10, 4.0  # rows, and standard errors
_PIECES = 4
_STRETCH = 2  # a log within this factor of the limit stays whole, since cutting it hides its slowest motion
_SCRAP = 0.02  # of the longest piece: what lies between two close gaps is not worth a start


@dataclass(frozen=True, eq=False)
class Records:
    """Standardised runs, one after another. An input first shows in the next row's outputs."""

    outputs: Array
    inputs: Array  # actions, then context
    fitted: NDArray[np.bool_]  # rows whose outputs count in the loss
    held: NDArray[np.bool_]  # rows that only check
    stops: Indices
    actions: int
    longest_delay: int
    span: int = 0  # if set, a fit is judged on how its errors change over this many rows

    @functools.cached_property
    def starts(self) -> Indices:
        return np.r_[0, self.stops[:-1]]

    @functools.cached_property
    def _age(self) -> Indices:
        return np.arange(len(self.outputs)) - np.repeat(self.starts, self.stops - self.starts)

    def delayed(self, values: Array, age: int) -> Array:
        """A run's first value stands for the time before it."""
        return values[np.arange(len(values)) - np.minimum(age, self._age)]

    def judged(self, errors: Array) -> Array:
        return errors - _KEPT * self.delayed(errors, self.span) if self.span else errors

    @functools.cached_property
    def innovations(self) -> Array:
        """What a long linear model cannot foresee. They stand in for the errors of outputs that have no model yet."""
        return self._unforeseen(self.outputs, np.hstack([self.outputs, self.inputs]))

    @functools.cached_property
    def has_feedback(self) -> bool:
        """Whether the actions follow the outputs' surprises. By rank, since a set-point's move dwarfs all others."""
        moves = self._unforeseen(self.inputs[:, : self.actions], self.inputs)
        moves, surprises = (part.argsort(0).argsort(0) / len(part) - 0.5 for part in (moves, self.innovations))
        correlations = [12 * moves.T @ self.delayed(surprises, age) / len(moves) for age in range(_REACTION)]
        return bool(np.abs(correlations).max() > _CHANCE / np.sqrt(len(moves)))

    @functools.cached_property
    def rounding(self) -> Array:
        """The variance that a sensor's resolution adds to each output."""
        gaps = [np.diff(np.unique(column)) for column in self.outputs.T]
        return np.array([np.median(gap) ** 2 / 12 if len(gap) else 0 for gap in gaps])

    def _unforeseen(self, values: Array, signals: Array) -> Array:
        lags = int(np.clip(self.fitted.sum() // (_ROWS_PER_LAG * signals.shape[1]), 1, _LONG_LAGS))
        past = np.column_stack([*(self.delayed(signals, 1 + age) for age in range(lags)), np.ones(len(signals))])
        errors = values - past @ np.linalg.lstsq(past[self.fitted], values[self.fitted])[0]
        errors[self.starts] = 0
        return errors

    def all_fitted(self) -> "Records":
        return dataclasses.replace(self, fitted=self.fitted | self.held)

    def at_most(self, rows: int, runs: int) -> "Records":
        """Whole runs, or pieces of long ones, from all over the log. Each starts on a fitted row, to fix its state."""
        pieces = []
        for start, stop in zip(self.starts, self.stops, strict=True):
            parts = 1 if len(self.outputs) <= _STRETCH * rows else -(-(stop - start) * _PIECES // rows)
            for piece in np.array_split(np.arange(start, stop), parts):
                pieces += [piece[self.fitted[piece].argmax() :]] * bool(self.fitted[piece].any())
        longest = max(map(len, pieces))
        pieces = [piece for piece in pieces if len(piece) > max(1, longest * _SCRAP)]
        share = 1 if len(self.outputs) <= _STRETCH * rows else rows / sum(map(len, pieces))
        count = int(np.clip(round(share * len(pieces)), 1, min(runs, len(pieces))))
        pieces = [pieces[at] for at in np.linspace(0, len(pieces) - 1, count).round().astype(int)]
        kept = np.concatenate(pieces)
        parts = {name: getattr(self, name)[kept] for name in ("outputs", "inputs", "fitted", "held")}
        return dataclasses.replace(self, **parts, stops=np.cumsum([len(piece) for piece in pieces]))
