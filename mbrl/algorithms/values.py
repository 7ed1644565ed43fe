"""Equations that most value learners share."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from mbrl.replay.transitions import Batch


def td_target(reward: Tensor, discount: Tensor, next_value: Tensor) -> Tensor:
    """y = r + γ(1 − d)·V(s′), with no gradient. `discount` is γ(1 − d)."""
    return torch.addcmul(reward, discount, next_value).detach()


def critic_loss(q: Tensor, target: Tensor) -> Tensor:
    """Σ over twins of mean (Q − y)². One loss per member. Shapes: q `[twins, *members, batch]`."""
    return (q - target).square().mean(-1).sum(0)


def replay_loss(plain: Callable[[Tensor, Tensor], Tensor], batch: Batch, q: Tensor, target: Tensor) -> Tensor:
    """The `plain` loss, or for a batch that was drawn by priority, `critic_loss` with each row weighted."""
    if batch.weigh is None:
        return plain(q, target)
    error = q - target
    # Magnitudes are averaged, since two twins' signed errors can cancel.
    return (batch.weigh(error.detach().abs().flatten(0, -2).mean(0)) * error.square()).mean(-1).sum(0)


def smoothed_action(action: Tensor, noise: Tensor, clip: float) -> Tensor:
    """TD3's target smoothing (Fujimoto et al., 2018): clip(a + clip(ε, ±c), ±1)."""
    return (action + noise.clamp(-clip, clip)).clamp(-1, 1)


def advantage_weights(advantage: Tensor, sharpness: Tensor | float, limit: float, standardise: bool) -> Tensor:
    """w = min(exp(β·A), limit), with no gradient. Shapes: `[*members, batch]`.

    With `standardise`, A is in deviations from its batch mean, so β means the same for every reward.
    """
    advantage = advantage.detach()
    if standardise:
        advantage = advantage - advantage.mean(-1, keepdim=True)
        advantage = advantage * (advantage.square().mean(-1, keepdim=True) + 1e-20).rsqrt()
    return (sharpness * advantage).clamp(max=math.log(limit)).exp()


def weighted_likelihood_loss(log_probability: Tensor, weights: Tensor) -> Tensor:
    """−mean w·log π(a|s), one loss per member."""
    return -(weights * log_probability).mean(-1)
