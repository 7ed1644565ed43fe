"""Least-squares models: a baseline for the report, and cheap evidence about hidden state and dead time."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mbrl.config.dynamics import MAX_WINDOW
from mbrl.dynamics.core import Core, pooling, window_features
from mbrl.dynamics.objectives import standardised
from mbrl.dynamics.replaying import Replay
from mbrl.dynamics.ridge import Ridge
from mbrl.dynamics.windows import Mask, Rows, logged_window, subsample
from mbrl_datasets.dataset import Dataset

_FIT_ROWS = 4096
_SHORT_WINDOW = 8
_PROPORTIONAL = 1e-3  # of an action's variance
_INTEGRAL = 0.01  # of the variance that its own past leaves unexplained
_MOST_DELAYS = 3
_DELAY_SHARE = 0.05  # of the variance that the states leave unexplained
_DELAY_ADVANTAGE = 1.2  # over the current action


def _window(network: Core, dataset: Dataset, rows: Rows, history: int) -> tuple[Tensor, Tensor]:
    observations, actions, _ = (part.to(network.states.device) for part in logged_window(dataset, rows, history, 0))
    return network.scales.observation(observations), network.scales.encode_past(actions)


def _fit_rows(dataset: Dataset, allowed: Mask) -> Rows:
    return subsample(np.flatnonzero(allowed & dataset.has_next), _FIT_ROWS)


class LinearModel:
    """The change of the state as a linear function of the action and a window (ARX)."""

    def __init__(self, network: Core, dataset: Dataset, allowed: Mask) -> None:
        self.network, self.history, rows = network, network.spec.history, _fit_rows(dataset, allowed)
        _, acted, change, _ = standardised(network, dataset, rows)
        seen, past = _window(network, dataset, rows, self.history)
        regression = Ridge(self._features(seen, past, acted), change)

        def following(window: Tensor) -> Tensor:
            seen, acted = window[None].split([dataset.spaces.observation_size, network.action_size], -1)
            return (seen[:, -1, network.states] + regression(self._features(seen, acted[:, :-1], acted[:, -1])))[0]

        # As one matrix on the window's rows, a long run costs one product a step.
        origin = seen.new_zeros(self.history + 1, seen.shape[-1] + network.action_size)
        self._bias, self._weight = following(origin), torch.autograd.functional.jacobian(following, origin).flatten(1).T

    def _features(self, seen: Tensor, past: Tensor, acted: Tensor) -> Tensor:
        network = self.network
        earlier = [past[:, -age] for age in network.spec.delays]
        return torch.cat([network.features(seen, past, network.means), network.drive(seen[:, -1], acted, earlier)], -1)

    def _simulate(self, seen: Tensor, past: Tensor, future: Tensor, actions: Tensor) -> Tensor:
        """Fills in the state columns of `future`. All is standardised, and [batch, rows, size]."""
        acted = functional.pad(torch.cat([past, actions], 1), (0, 0, 0, 1))
        rows, states = torch.cat([torch.cat([seen, future], 1), acted], -1), self.network.states
        for first in range(actions.shape[1]):
            window = rows[:, first : first + self.history + 1].flatten(1)
            rows[:, first + self.history + 1, states] = torch.addmm(self._bias, window, self._weight).clamp(-100, 100)
        return rows[:, self.history + 1 :, : seen.shape[-1]]

    def replay(self, dataset: Dataset, like: Replay) -> Replay:
        """Predict the same stretches."""
        network, rows = self.network, like.rows.T
        scale, device = network.scales.observation, network.states.device
        actions = standardised(network, dataset, rows.ravel())[1].unflatten(0, rows.shape)
        future = scale(torch.from_numpy(dataset.next_observations[rows]).to(device))
        predicted = scale.restore(self._simulate(*_window(network, dataset, rows[:, 0], self.history), future, actions))
        return like._replace(predicted=predicted[..., network.states].transpose(0, 1)[:, None].cpu(), rewards=None)

    def response(self, steps: int) -> Tensor:
        """To a step of one deviation in each action, as standardised [steps, actions, states]."""
        network, size = self.network, self.network.action_size
        seen = network.means.new_zeros(size + 1, self.history + 1 + steps, network.spec.spaces.observation_size)
        actions = torch.eye(size + 1, size, device=seen.device)[:, None].expand(-1, steps, -1)
        window, future = seen.split_with_sizes([self.history + 1, steps], 1)
        result = self._simulate(window, seen.new_zeros(size + 1, self.history, size), future, actions)
        return (result[:-1] - result[-1])[..., network.states].transpose(0, 1).cpu()


def _beyond_the_state(network: Core, dataset: Dataset, rows: Rows, values: Tensor) -> Tensor:
    """What the recent states and the context leave unexplained."""
    seen, _ = _window(network, dataset, rows, _SHORT_WINDOW)
    means = pooling(_SHORT_WINDOW).to(seen.device)
    features = window_features(seen[..., network.states], seen[:, 1:, network.context], means)
    return values - Ridge(features, values)(features)


def follows_feedback(network: Core, dataset: Dataset) -> Tensor:
    """For each action, whether the state and context explain all its moves, as under P or PID control."""
    rows = _fit_rows(dataset, dataset.has_next)
    acted = standardised(network, dataset, rows)[1]
    proportional = _beyond_the_state(network, dataset, rows, acted).var(0) < _PROPORTIONAL
    if network.scales.observation.std[dataset.spaces.columns("setpoint")].any():
        return proportional.cpu()  # set-point changes move the action, though too rarely for the test below
    seen, past = _window(network, dataset, rows, _SHORT_WINDOW)
    means = pooling(_SHORT_WINDOW).to(seen.device)
    own_past = (means @ past).flatten(1)
    both = torch.cat([network.features(seen, past, means), seen[:, -1, network.context]], 1)
    alone, helped = ((acted - Ridge(features, acted, 1e-9)(features)).var(0) for features in (own_past, both))
    return (proportional | (helped + 1e-7 < _INTEGRAL * alone)).cpu()


def dead_times(network: Core, dataset: Dataset, allowed: Mask) -> tuple[int, ...]:
    """Ages of the earlier actions that explain the change clearly better than the current action does."""
    rows = subsample(_fit_rows(dataset, allowed), _FIT_ROWS // 2)
    _, acted, change, _ = standardised(network, dataset, rows)
    by_age = torch.cat([acted[:, None], _window(network, dataset, rows, MAX_WINDOW - 1)[1].flip(1)], 1)
    left = _beyond_the_state(network, dataset, rows, torch.cat([change, by_age.flatten(1)], 1))
    left = left / left.norm(dim=0).clamp(min=1e-3)
    change, actions = left.split_with_sizes([network.state_size, by_age[0].numel()], 1)
    shares = (actions.T @ change).square().view(MAX_WINDOW, -1)  # for each pair of an action and a state
    best, ages = shares.max(0)
    clear = best > (_DELAY_ADVANTAGE * shares[0]).clamp(min=_DELAY_SHARE)
    ranked = ages[clear][best[clear].argsort(descending=True, stable=True)].tolist()
    return tuple(sorted(list(dict.fromkeys(ranked))[:_MOST_DELAYS]))


def share_explained_by_history(
    network: Core, dataset: Dataset, training: Replay, held_out: Replay, delays: tuple[int, ...]
) -> float:
    """How much of a one-step model's held-out error a linear function of earlier rows removes."""

    def problem(result: Replay) -> tuple[Tensor, Tensor]:
        chosen = subsample(np.arange(result.rows.shape[1]), _FIT_ROWS)
        seen, past = _window(network, dataset, result.rows[0, chosen], max((_SHORT_WINDOW, *delays)))
        means = pooling(_SHORT_WINDOW).to(seen.device)
        features = network.features(seen[:, -_SHORT_WINDOW - 1 :], past[:, -_SHORT_WINDOW:], means)
        residuals = (result.logged[0] - result.predicted[0].mean(0))[chosen].to(seen.device)
        residuals = residuals * network.scales.change.inverse_std
        limit = residuals.abs().quantile(0.97, 0)  # one rare event must not decide
        return torch.cat([features, *(past[:, -age] for age in delays)], 1), residuals.clamp(-limit, limit)

    features, residuals = problem(held_out)
    left = residuals - Ridge(*problem(training), penalty=1e-3)(features)
    return 1 - float(left.square().sum() / residuals.square().sum().clamp(min=1e-30))
