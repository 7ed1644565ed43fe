"""Runs a model over logged actions, beside what really happened."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mbrl.config.dynamics import MAX_WINDOW
from mbrl.dynamics.feedback import LoggedFeedback
from mbrl.dynamics.model import Model
from mbrl.dynamics.windows import Mask, Rows, action_columns, room, subsample
from mbrl_datasets.dataset import Dataset

HELD_OUT_STEPS = 2000
_HELD_OUT_STRETCHES = 128
_SEGMENTS = 64
_LONGEST = 200
_LONGEST_IN_A_LOG = 1000
_HELD_OUT_ROWS = 24_000
_TRAINING_ROWS = 4096


class Replay(NamedTuple):
    """State columns in raw units, on the CPU."""

    predicted: Tensor  # [steps, members, segments, columns]
    logged: Tensor  # [steps, segments, columns]
    first: Tensor  # [segments, columns]
    known: Tensor  # [steps, segments]: false past a segment's end
    rows: Rows  # [steps, segments]
    rewards: Tensor | None  # [steps, members, segments]
    terminations: Tensor

    def mean_square(self, errors: Tensor) -> Tensor:
        """Over the segments, as [steps, columns]."""
        known = self.known[..., None]
        return (errors.double().square() * known).sum(1) / known.sum(1).clamp(min=1)

    @property
    def error(self) -> Tensor:
        return self.mean_square(self.predicted.mean(1) - self.logged)

    @property
    def baseline_error(self) -> Tensor:
        return self.mean_square(self.first - self.logged)


@torch.no_grad()
def replay(
    model: Model,
    dataset: Dataset,
    starts: Rows,
    lengths: Rows,
    *,
    noise: bool = False,
    feedback: LoggedFeedback | None = None,
) -> Replay:
    """Open loop: each member follows its own predictions from each start, under the logged actions and context.

    With `feedback`, the actions also answer each departure from the logged observations.
    """
    steps, states = int(lengths.max()), dataset.spaces.columns("state")
    offsets = np.arange(steps)[:, None]
    rows = starts + np.minimum(offsets, lengths - 1)
    state, generator = model.starts_from(dataset, starts, steps), torch.Generator().manual_seed(0)
    shape = (steps, model.members, len(starts))
    predicted = torch.empty(*shape, dataset.spaces.observation_size, device=model.device)
    rewards, terminations = torch.zeros(2, *shape, device=model.device)
    recent = feedback.start(shape[1:]) if feedback else []
    for index, action in enumerate(action_columns(dataset, rows).to(model.device)):
        if feedback:
            departure = state.observation - torch.from_numpy(dataset.observations[rows[index]]).to(model.device)
            action, recent = feedback.act(action, departure.expand(*shape[1:], -1), recent)
        state, reward, termination = model.step(state, action, noise=noise, generator=generator)
        predicted[index], terminations[index] = state.observation, termination
        if reward is not None:
            rewards[index] = reward
    return Replay(
        predicted[..., states].cpu(),
        torch.from_numpy(dataset.next_observations[rows[..., None], states]),
        torch.from_numpy(dataset.observations[starts[:, None], states]),
        torch.from_numpy(offsets < lengths),
        rows,
        rewards.cpu() if model.has_reward else None,
        terminations.cpu(),
    )


def one_step(model: Model, dataset: Dataset, rows: Rows) -> Replay:
    return replay(model, dataset, rows, np.ones_like(rows))


def segments(model: Model, dataset: Dataset, allowed: Mask) -> tuple[Rows, Rows]:
    """Starts and lengths of equally long stretches. They are as long as a quarter of the allowed rows permit."""
    available, longest = room(dataset, allowed), _LONGEST_IN_A_LOG if model.info.one_long_log else _LONGEST
    steps = min(longest, int(np.quantile(available[available > 0], 0.75)))
    starts = subsample(np.flatnonzero(available >= steps), _SEGMENTS)
    return starts, np.full_like(starts, steps)


class Evidence(NamedTuple):
    step: Replay  # one step from held-out rows
    run: Replay  # open loop over held-out stretches
    training: Replay  # one step from fitted rows


def one_step_sample(model: Model, dataset: Dataset, allowed: Mask, limit: int = _HELD_OUT_ROWS) -> Replay:
    return one_step(model, dataset, subsample(np.flatnonzero(allowed & dataset.has_next), limit))


def gather_evidence(model: Model, dataset: Dataset, held: Mask) -> Evidence:
    run = replay(model, dataset, *segments(model, dataset, held))
    return Evidence(one_step_sample(model, dataset, held), run, one_step_sample(model, dataset, ~held, _TRAINING_ROWS))


def normalised(squared_errors: Tensor, variance: Tensor) -> Tensor:
    """Average over the columns that vary, each relative to its variance."""
    varies = variance > 0
    return (squared_errors[..., varies] / variance[varies]).sum(-1) / varies.sum().clamp(min=1)


def one_step_errors(model: Model, result: Replay) -> tuple[float, float]:
    """The model's error and that of "nothing changes", over the variance of each column's change on these rows."""
    variance = (result.logged[0] - result.first).double().var(0, correction=0)
    # Where these rows barely move, or a column moves by rounding alone, the whole log's scale stands in.
    scales = model.network.scales
    usual = scales.change.std.cpu().double().square()
    rounding = 2.0**-22 * result.first.abs().amax(0)
    variance = torch.where(variance > 1e-3 * usual, variance, usual) * (usual.sqrt() > rounding)
    return float(normalised(result.error[0], variance)), float(normalised(result.baseline_error[0], variance))


def open_loop_errors(model: Model, result: Replay) -> tuple[Tensor, Tensor]:
    """The same pair at each horizon, over the variance of each column."""
    variance = model.network.scales.observation.std[model.network.states].cpu().double().square()
    return normalised(result.error, variance), normalised(result.baseline_error, variance)


def reward_error(dataset: Dataset, result: Replay) -> float | None:
    """Squared, over the variance of the log's rewards."""
    if dataset.rewards is None or result.rewards is None:
        return None
    rewards = torch.from_numpy(dataset.rewards).double()
    error, variance = (result.rewards.mean(1) - rewards[result.rows]).square().mean(), rewards.var()
    return float(error / variance) if variance > 0 else 0.0


def stretches(model: Model, dataset: Dataset, held: Mask | None) -> tuple[Rows, Rows]:
    """Starts and lengths of free runs, longest first: a sample of the held-out stretches, or every whole episode."""
    available = room(dataset, dataset.has_next if held is None else held)
    first = np.flatnonzero((available > 0) & (np.roll(available, 1) != available + 1))
    # A stretch that opens an episode gives its first rows as history.
    starts = first + np.isin(first, dataset.episode_starts) * np.minimum(
        min(model.history, MAX_WINDOW - 1), available[first] // 2
    )
    starts = starts if held is None else subsample(starts, _HELD_OUT_STRETCHES)
    lengths = available[starts] if held is None else np.minimum(available[starts], HELD_OUT_STEPS)
    order = np.argsort(-lengths, kind="stable")
    return starts[order], lengths[order]
