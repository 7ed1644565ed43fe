"""Cutting a log into unbroken stretches, and saying what was left out."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mbrl_datasets.errors import MbrlError
from mbrl_datasets.limits import require_memory
from mbrl_datasets.logs.clock import find_gaps, spread_coarse_stamps
from mbrl_datasets.validation import list_rows

Mask = NDArray[np.bool_]
SHORTEST_FROZEN = 20
_HOUR = 3600


@dataclass
class Log:
    """The chosen columns. Rows with one `stretch` number follow each other without a break."""

    values: NDArray[np.float64]  # [rows, columns]
    lines: NDArray[np.intp]
    seconds: NDArray[np.float64]
    episode: NDArray[np.intp]
    stretch: NDArray[np.intp]
    notes: list[str]

    def take(self, rows: NDArray[np.intp] | Mask) -> None:
        for name in ("values", "lines", "seconds", "episode", "stretch"):
            setattr(self, name, getattr(self, name)[rows])

    @property
    def joined(self) -> Mask:
        """For each row but the last, whether the following row continues it."""
        return np.diff(self.stretch) == 0

    def cut(self, after: Mask) -> None:
        self.stretch = np.concatenate([[0], np.cumsum(after | ~self.joined)])

    def leave_out(self, rows: Mask, reason: str, cut: bool = True) -> None:
        if rows.all():
            raise MbrlError(f"It holds no steps: all rows are left out, {reason}. Check the columns that you named.")
        if rows.any():
            count = f"{rows.sum():,} row{'s' * int(rows.sum() > 1)} ({rows.mean():.1%})"
            self.notes.append(f"Left out {count} {reason}: {_spans(self.lines, rows)}.")
            if cut:
                self.cut(rows[:-1] | rows[1:])
            self.take(~rows)


def _spans(lines: NDArray[np.intp], rows: Mask) -> str:
    edges = np.flatnonzero(np.diff(rows, prepend=False, append=False)).reshape(-1, 2)
    spans = [f"{lines[start]}" + f"–{lines[stop - 1]}" * int(stop > start + 1) for start, stop in edges[:5]]
    more = f" and {len(edges) - 5:,} more places" if len(edges) > 5 else ""
    return f"line{'s' * int(rows.sum() > 1)} {', '.join(spans)}{more}"


def put_in_order(log: Log) -> None:
    """Gather interleaved episodes, and undo a reversed or shuffled order. A clock that is set back only splits."""
    if (np.diff(log.episode) != 0).mean() > 0.5:
        log.take(np.argsort(log.episode, kind="stable"))
        log.notes.append("The episodes' rows are interleaved; each episode is gathered.")
    log.stretch = np.concatenate([[0], np.cumsum(np.diff(log.episode) != 0)])
    steps = np.diff(log.seconds)[log.joined]
    backward, forward = (steps < 0).sum(), (steps > 0).sum()
    if backward > 4 * forward:
        log.take(np.lexsort((-np.arange(len(log.lines)), log.stretch)))
        log.notes.append("The newest row comes first; the order is reversed.")
    elif backward > forward / 4:
        log.take(np.lexsort((log.seconds, log.stretch)))
        ordered = np.diff(log.seconds)[log.joined]
        if (np.abs(ordered - np.nanmedian(ordered)) < np.nanmedian(ordered) / 2).mean() < 0.8:
            raise MbrlError("Its time column rises and falls like a measurement. Name another with --time.")
        log.notes.append("The rows are out of order; they are sorted by time.")


def settle_shared_stamps(log: Log, resolution: float) -> float:
    """Deal with rows that repeat a time stamp, and return the clock's resolution afterwards."""
    steps = np.where(log.joined, np.diff(log.seconds), np.nan)
    shared = steps == 0
    if not shared.any() or not (steps > 0).any():
        return resolution
    copies = shared & (log.values[1:] == log.values[:-1]).all(1)
    if shared.mean() > 0.2 and copies.sum() < 0.9 * shared.sum():
        rows_per_stamp = max(2, round(1 / (1 - shared.mean())))
        near, far = (np.abs(log.values[lag:, 0] - log.values[:-lag, 0]).mean() for lag in (1, rows_per_stamp))
        if far < near / 2:
            raise MbrlError(
                "Rows that share a time stamp seem to come from different units. Name --episode to part them."
            )
        log.seconds = spread_coarse_stamps(log.seconds)
        log.notes.append("Many rows share a time stamp; they count as evenly spaced samples.")
        return float(np.median(np.diff(log.seconds)))
    if np.median(steps[steps > 0]) == _HOUR and (turned := shared & ~copies).any():
        log.notes.append(
            f"Split where an hour repeats, as when summer time ends: {list_rows(log.lines[1:][turned], 'line')}."
        )
        log.cut(turned)
        shared &= ~turned
    # A clock as coarse as the step gives two real samples one stamp now and then.
    coarse = resolution > np.median(steps[steps > 0]) / 2.5
    log.leave_out(np.append(False, copies if coarse else shared), "with a repeated time stamp", cut=False)
    return resolution


def cut_at_gaps(log: Log, resolution: float, max_gap: float | None, bridge: float) -> float:
    """Return the usual step. Gaps up to `bridge` seconds are left for resampling to cover."""
    steps = np.where(log.joined, np.diff(log.seconds), np.nan)
    gaps, step = find_gaps(steps, resolution, max_gap)
    gaps &= (steps < 0) | (steps > bridge)
    if gaps.any():
        log.notes.append(
            f"The usual step is {step:g} s. Split where time leaps or goes back, before "
            f"{list_rows(log.lines[1:][gaps], 'line')}. Use --max-gap to tolerate longer steps."
        )
        log.cut(gaps)
    if not bridge and (uneven := ~gaps & (np.abs(steps - step) > step / 2)).any():
        log.notes.append(
            f"Uneven steps before {list_rows(log.lines[1:][uneven], 'line')} count as jitter or rounding. "
            "Use --max-gap to split there, or --resample to even them out."
        )
    return step


def frozen_rows(log: Log, sensors: int, shortest: int | None) -> Mask:
    """Rows in long stretches over which none of the first `sensors` columns changes."""
    states = log.values[:, :sensors]
    starts = np.flatnonzero(np.append(True, (states[1:] != states[:-1]).any(1) | ~log.joined))
    lengths = np.diff(starts, append=len(states))
    # A coarse or slow sensor repeats itself all the time, so only runs far beyond its habit count.
    frozen = lengths > (shortest or SHORTEST_FROZEN)
    if frozen.any() and not shortest:
        frozen &= lengths > 10 * np.quantile(lengths, 0.95)
    if not frozen.any() or shortest == 0:
        return np.zeros(len(states), np.bool_)
    if not shortest:
        at_limit = ((states[starts] == states.max(0)) | (states[starts] == states.min(0))).all(1)
        others = log.values[:, sensors:]
        alive = (np.maximum.reduceat(others, starts) > np.minimum.reduceat(others, starts)).any(1)
        frozen &= ~(at_limit & alive) & ~_merely_settled(states[starts], lengths, frozen, bool(np.ravel(alive)[-1]))
    rows = np.repeat(frozen, lengths)
    rows[starts] = False
    return rows


def _merely_settled(levels: NDArray[np.float64], lengths: NDArray[np.intp], long: Mask, ends_alive: bool) -> Mask:
    """A coarse sensor rests on one level, and leaves it by its smallest step. A dead one comes back with a leap."""
    if len(levels) < 2 or (lengths[~long] - 1).sum() <= 0.2 * lengths[~long].sum():
        return np.zeros(len(levels), np.bool_)
    steps = np.abs(np.diff(levels, axis=0))
    smallest = np.where(steps > 0, steps, np.inf).min(0)
    return np.append((steps < 1.5 * smallest).all(1), ends_alive)


def resample(log: Log, period: float, measured: Mask, held: Mask) -> None:
    """Interpolate measured columns, keep the last value of held ones, and average the rest over each period."""
    edges = np.flatnonzero(np.concatenate([[True], ~log.joined, [True]]))
    counts = ((log.seconds[edges[1:] - 1] - log.seconds[edges[:-1]]) / period + 1e-9).astype(np.intp) + 1
    require_memory(32.0 * counts.sum() * (log.values.shape[1] + 4))
    sources, parts = [], []
    for start, stop, count in zip(edges[:-1], edges[1:], counts, strict=True):
        seconds, values = log.seconds[start:stop] - log.seconds[start], log.values[start:stop]
        grid = period * np.arange(count + 1)
        latest = np.searchsorted(seconds, grid + 1e-9 * period, side="right") - 1
        offsets = values - values[0]
        areas = np.cumsum(np.vstack([offsets[:1], offsets[:-1] * np.diff(seconds)[:, None]]), axis=0)
        means = np.diff(areas[latest] + offsets[latest] * (grid - seconds[latest])[:, None], axis=0) / period
        part = np.clip(values[0] + means, values.min(0), values.max(0))
        part[:, held] = values[latest[:-1]][:, held]
        for column in np.flatnonzero(measured):
            part[:, column] = np.interp(grid[:-1], seconds, values[:, column])
        sources.append(start + latest[:-1])
        parts.append(part)
    before = len(log.lines)
    log.take(np.concatenate(sources))
    log.values = np.concatenate(parts)
    log.notes.append(f"Resampled {before:,} rows to {len(log.lines):,}, one every {period:g} s.")
