"""Logged windows: a row, the rows before it, and the context and set-points after it."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mbrl.dynamics.stored import DataSized
from mbrl_datasets.dataset import Dataset

Rows = NDArray[np.intp]
Mask = NDArray[np.bool_]

_EPISODE_STARTS = 512
_OTHER_STARTS = 2048


class Window(NamedTuple):
    observations: Tensor  # [batch, history + 1, size], oldest first; an episode's first row fills the time before it
    actions: Tensor  # [batch, history, size]; NaN before the episode
    upcoming: Tensor


def action_columns(dataset: Dataset, rows: Rows | slice = slice(None)) -> Tensor:
    """Float actions with a last axis, which a discrete action's number has too."""
    actions = torch.from_numpy(dataset.actions[rows]).float()
    return actions[..., None] if dataset.spaces.discrete_actions else actions


def episode_of(dataset: Dataset, rows: Rows) -> Rows:
    return np.searchsorted(dataset.episode_stops, rows, side="right")


def room(dataset: Dataset, allowed: Mask) -> Rows:
    """For each row, the number of consecutive allowed transitions that start there, within its episode."""
    known, index = allowed & dataset.has_next, np.arange(len(dataset))
    stop = np.where(known, len(dataset), index)
    ends = dataset.episode_stops - 1
    stop[ends] = ends + known[ends]
    return np.minimum.accumulate(stop[::-1])[::-1] - index


def subsample(rows: Rows, limit: int) -> Rows:
    """At most `limit` of the rows, in order. The golden ratio keeps the choice out of step with episodes."""
    if len(rows) <= limit:
        return rows
    return rows[((np.arange(limit) + np.arange(limit) * 0.618034 % 1) * (len(rows) / limit)).astype(np.intp)]


def cycled(starts: Tensor, count: int) -> Tensor:
    """Each start is used once before any is used twice."""
    return starts[torch.arange(count, device=starts.device) % len(starts)]


def logged_window(dataset: Dataset, rows: Rows, history: int, steps: int) -> Window:
    episode = episode_of(dataset, rows)
    first, last = dataset.episode_starts[episode, None], dataset.episode_stops[episode, None] - 1
    past = rows[:, None] + np.arange(-history, 1)
    seen = np.maximum(past, first)
    actions = action_columns(dataset, seen[:, :-1])
    actions[torch.from_numpy(past[:, :-1] < first)] = torch.nan
    upcoming = np.zeros((len(rows), 0, 0), np.float32)
    if replayed := dataset.spaces.columns("context", "setpoint"):
        ahead = np.minimum(rows[:, None] + np.arange(steps), last)
        upcoming = dataset.next_observations[ahead[..., None], replayed]
    return Window(torch.from_numpy(dataset.observations[seen]), actions, torch.from_numpy(upcoming))


class StoredWindows(DataSized):
    """A sample of a log's windows, so that a model can be simulated without its dataset."""

    observations: Tensor
    actions: Tensor
    row: Tensor
    last: Tensor  # of the row's episode
    is_start: Tensor  # drawn from the episodes' first rows
    replayed: Tensor  # [logged rows, columns]: the context and set-points after each row

    def __init__(self) -> None:
        super().__init__()
        for name in ("observations", "actions", "row", "last", "is_start", "replayed"):
            self.register_buffer(name, torch.zeros(0))

    def fit(self, dataset: Dataset, history: int) -> None:
        starts = subsample(dataset.episode_starts, _EPISODE_STARTS)
        rows = np.concatenate([starts, subsample(np.arange(len(dataset)), _OTHER_STARTS)])
        self.observations, self.actions, _ = logged_window(dataset, rows, history, 0)
        self.row = torch.from_numpy(rows)
        self.last = torch.from_numpy(dataset.episode_stops[episode_of(dataset, rows)] - 1)
        self.is_start = torch.arange(len(rows)) < len(starts)
        self.replayed = torch.from_numpy(dataset.next_observations[:, dataset.spaces.columns("context", "setpoint")])

    def shuffled(self, steps: int, anywhere: bool, generator: torch.Generator | None) -> Tensor:
        """The number of each window that may start a run of this many steps, once."""
        eligible = self.is_start != anywhere
        if anywhere and self.replayed.shape[1]:
            # Leave room to replay `steps`, unless that rules out over half of the log.
            remaining = self.last - self.row
            eligible &= remaining >= remaining[eligible].median().clamp(max=steps)
        pool = eligible.nonzero()[:, 0]
        order = torch.randperm(len(pool), generator=generator, device=generator.device if generator else "cpu")
        return pool[order.to(pool.device)]

    def at(self, chosen: Tensor, steps: int) -> Window:
        offsets = torch.arange(steps if self.replayed.shape[1] else 0, device=chosen.device)
        ahead = torch.minimum(self.row[chosen, None] + offsets, self.last[chosen, None])
        return Window(self.observations[chosen], self.actions[chosen], self.replayed[ahead])
