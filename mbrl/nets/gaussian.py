"""Stochastic actors. All members get the same noise, so each trains as it would alone."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from mbrl.nets.own import Body, make_net

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
_LOG_STD_RANGE = (-20.0, 2.0)
# A constant logged action would otherwise draw the deviation to zero and the gradients to infinity.
_LOWEST_SHARED_LOG_STD = -6.0
_AT_BOUND = 1 - 1e-4  # allows for rounding on the way through the plant's units


def gaussian_log_density(noise: Tensor, log_std: Tensor) -> Tensor:
    """log N(m + σ·noise; m, σ), summed over the last axis."""
    return -(0.5 * noise.square() + (log_std + _HALF_LOG_TWO_PI)).sum(-1)


def squashed_gaussian(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and log-deviation before tanh, from a network's outputs."""
    mean, log_std = outputs.chunk(2, -1)
    return mean, log_std.clamp(*_LOG_STD_RANGE)


def squashed_sample(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """a = tanh(m + σ·noise) and log π(a), as in SAC (Haarnoja et al., 2018)."""
    raw = torch.addcmul(mean, log_std.exp(), noise)
    log_slope = 2 * (math.log(2) - raw - functional.softplus(-2 * raw))  # log(1 − tanh²), exact where tanh rounds to 1
    return raw.tanh(), gaussian_log_density(noise, log_std) - log_slope.sum(-1)


def shared_noise(like: Tensor) -> Tensor:
    """Standard normal noise for the last two axes."""
    return torch.randn(like.shape[-2:], device=like.device)


class GaussianActor(nn.Module):
    """An unsquashed Gaussian about a tanh mean, with one learned deviation for all states."""

    def __init__(self, features: int, actions: int, body: Body, members: tuple[int, ...] = ()) -> None:
        super().__init__()
        self.net = make_net(features, body, actions, members)
        self.log_std = nn.Parameter(torch.zeros(*members, 1, actions))

    def forward(self, features: Tensor) -> Tensor:
        """The mean action."""
        return self.net(features).tanh()

    def sample(self, mean: Tensor) -> Tensor:
        """An action about this mean, clipped to the bounds."""
        return torch.addcmul(mean, self.bounded_log_std.exp(), shared_noise(mean)).clamp(-1, 1)

    def log_probability(self, mean: Tensor, action: Tensor) -> Tensor:
        log_std = self.bounded_log_std
        return gaussian_log_density((action - mean) * (-log_std).exp(), log_std)

    def clipped_log_probability(self, mean: Tensor, action: Tensor) -> Tensor:
        """An action at its bound stands for all that were clipped to it (Fujita and Maeda, 2018)."""
        log_std = self.bounded_log_std
        noise = (action - mean) * (-log_std).exp()
        density = gaussian_log_density(noise[..., None], log_std[..., None])
        return torch.where(action.abs() < _AT_BOUND, density, torch.special.log_ndtr(-noise * action.sign())).sum(-1)

    @property
    def bounded_log_std(self) -> Tensor:
        return self.log_std.clamp(_LOWEST_SHARED_LOG_STD, _LOG_STD_RANGE[1])


class SquashedActor(nn.Module):
    """A Gaussian with a deviation for each state, passed through tanh."""

    def __init__(self, features: int, actions: int, body: Body, members: tuple[int, ...] = ()) -> None:
        super().__init__()
        self.net = make_net(features, body, 2 * actions, members)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """A sampled action, which carries the gradient, and its log-probability."""
        mean, log_std = self.gaussian(features)
        return squashed_sample(mean, log_std, shared_noise(mean))

    def gaussian(self, features: Tensor, member: int | None = None) -> tuple[Tensor, Tensor]:
        return squashed_gaussian(self.net(features, member))
