"""Sets what a model knows about its data: its range, its starts, its noise and the yardsticks of its warnings."""

import numpy as np
import torch
from torch import Tensor

from mbrl.dynamics.model import Model
from mbrl.dynamics.replaying import Replay, replay
from mbrl.dynamics.state import State
from mbrl.dynamics.state_space import StateSpace
from mbrl.dynamics.uncertainty import Z90, interval_sizes, quantile
from mbrl.dynamics.windows import Mask, action_columns, subsample
from mbrl_datasets.dataset import Dataset

_MARGIN = 0.5  # predictions may leave the logged range by this share of it
_REWARD_MARGIN = 0.1
_COVERAGE_ROWS = 4096
_NOISE_VALUES = 1 << 15
_LEAST_NOISE = 0.01


def remember_range(model: Model, dataset: Dataset, explores: bool = False) -> None:
    """A policy would seek out rewards above the best logged one, which only pays if it `explores` the real system."""
    states = dataset.spaces.columns("state")
    # Each column as a row, since NumPy is slow to reduce a narrow table's columns.
    columns = [part[:, column] for part in (dataset.observations, dataset.next_observations) for column in states]
    extremes = torch.tensor([[column.min(), column.max()] for column in columns]).view(2, -1, 2)
    low, high = extremes.amin((0, 2)), extremes.amax((0, 2))
    model.low.copy_(low - _MARGIN * (high - low))
    model.high.copy_(high + _MARGIN * (high - low))
    if dataset.rewards is not None:
        worst, best = float(dataset.rewards.min()), float(dataset.rewards.max())
        margins = torch.tensor([-_REWARD_MARGIN, _MARGIN * explores])
        model.reward_range.copy_(torch.tensor([worst, best]) + margins * (best - worst))


def remember_data(model: Model, dataset: Dataset, allowed: Mask) -> None:
    device = model.device
    rows = subsample(np.flatnonzero(allowed), _COVERAGE_ROWS)
    logged = torch.from_numpy(dataset.observations[rows]), action_columns(dataset, rows)
    model.coverage.fit(model.covered_columns(*(part.to(device) for part in logged)).cpu())
    model.windows.fit(dataset, model.history)
    model.to(device)


@torch.no_grad()
def calibrate(model: Model, dataset: Dataset, held_out: Replay) -> None:
    """From one-step predictions on held-out rows."""
    uncertainty, rows = model.uncertainty, held_out.rows[0]
    parts = interval_parts(model, dataset, held_out)
    spread_share, noise = interval_sizes(*parts)
    if model.spec.noise_resampled:
        # What the members' spread covers is the model's error, not the system's noise.
        errors, variance, factor = parts
        left = -residuals(model, held_out).sign() * (errors.square() - Z90**2 * variance).relu().sqrt() / factor
        left = left[subsample(np.arange(len(left)), _NOISE_VALUES // left.shape[1])]
        noise = noise.maximum(_LEAST_NOISE * left.abs().mean(0))  # events may be too rare to show in an interval
        uncertainty.shapes = (left / noise.clamp(min=1e-30)).to(model.device)
    uncertainty.spread_share.copy_(spread_share)
    uncertainty.process.copy_(noise)
    uncertainty.sensor.zero_()
    if isinstance(model.network, StateSpace):  # its own filter passes a reading's error on to the state
        uncertainty.process, uncertainty.sensor = uncertainty.sensor, uncertainty.process
    chosen = subsample(np.arange(len(rows)), _COVERAGE_ROWS)
    observation, action = torch.from_numpy(dataset.observations[rows[chosen]]), action_columns(dataset, rows[chosen])
    following = observation.repeat(model.members, 1, 1)
    following[..., model.network.states.cpu()] = held_out.predicted[0][:, chosen]
    uncertainty.usual_disagreement.fill_(1)
    uncertainty.usual_novelty.fill_(1)
    uncertainty.usual_disagreement.copy_(_usual(model.member_std(State(*[following.to(model.device)] * 3))))
    uncertainty.usual_novelty.copy_(_usual(model.novelty(observation.to(model.device), action.to(model.device))))


def _usual(values: Tensor) -> Tensor:
    return quantile(values, 0.99).clamp(min=1e-6)


def noise_inputs(model: Model, dataset: Dataset, result: Replay) -> tuple[Tensor, Tensor]:
    """The latent and the drive of each row of a one-step replay."""
    rows = result.rows[0]
    return model.inputs(model.starts_from(dataset, rows), action_columns(dataset, rows).to(model.device))


def residuals(model: Model, result: Replay) -> Tensor:
    """Of a one-step replay, in each column's deviations."""
    return (result.predicted[0].mean(0) - result.logged[0]) * model.network.state_scale.cpu()


def interval_parts(model: Model, dataset: Dataset, result: Replay) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's absolute error, its members' variance, and how much noisier than usual it is."""
    errors, predicted = residuals(model, result).abs(), result.predicted[0]
    variance = ((predicted - predicted.mean(0)) * model.network.state_scale.cpu()).square().mean(0)
    if model.uncertainty.net is None:
        return errors, variance, torch.ones_like(errors)
    return errors, variance, model.uncertainty.factor(*noise_inputs(model, dataset, result)).cpu()


def split_noise(model: Model, dataset: Dataset, run: Replay) -> None:
    """Move as much of the noise from the process to the sensor as best matches the growth of held-out errors."""
    uncertainty, scale = model.uncertainty, model.network.state_scale.cpu()
    noisy = replay(model, dataset, run.rows[0], run.known.sum(0).numpy(), noise=True)
    grown = run.mean_square((noisy.predicted - run.predicted).square().mean(1).sqrt() * scale)
    members = run.mean_square(run.predicted.std(1, correction=0) * scale)
    shares = torch.cat([torch.zeros(1), torch.logspace(-4, 0, 17)])[:, None, None]
    expected = members + shares * grown + (1 - shares) * grown[0]
    mismatch = ((expected + 1e-20) / (run.error * scale.square() + 1e-20)).log().abs().sum(1)
    share = shares.flatten()[mismatch.argmin(0)].to(model.device)
    uncertainty.sensor.copy_(uncertainty.process * (1 - share).sqrt())
    uncertainty.process.mul_(share.sqrt())


def between(held_out: Tensor, fitted: Tensor) -> Tensor:
    """The size of errors once a model has also learned from its held-out rows: Efron's .632 rule, in logarithms."""
    return held_out**0.632 * torch.minimum(fitted, held_out) ** 0.368


def narrow_noise(model: Model, dataset: Dataset, fitted: Replay) -> None:
    uncertainty = model.uncertainty
    noise = uncertainty.process.hypot(uncertainty.sensor).cpu()
    share = between(noise, interval_sizes(*interval_parts(model, dataset, fitted))[1].clamp(min=noise / 10)) / noise
    for part in (uncertainty.process, uncertainty.sensor):
        part.mul_(share.nan_to_num(1).to(model.device))
