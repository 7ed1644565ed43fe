"""Continuous Transition (Lin et al., 2021): batches of blends of consecutive steps."""

import math

import torch
from torch import Tensor, nn

from mbrl.nets.mlp import MLP, MLPSpec
from mbrl.optim.adam import Adam
from mbrl.replay.buffer import ReplayBuffer
from mbrl.replay.transitions import Batch

_LOG_BETA_RANGE = (math.log(1e-6), 0.0)
_ENERGY_RATE, _BETA_RATE = 3e-4, 1e-3


def symmetric_beta(beta: Tensor, count: int) -> Tensor:
    """[count, 1] draws of Beta(β, β). Gamma(β) underflows for a small β, so it is drawn as Gamma(β + 1)·U^(1/β)."""
    gamma = torch._standard_gamma((beta + 1).expand(2, count, 1))
    first, second = gamma.log() + (1 - torch.rand_like(gamma)).log() / beta
    return (first - second).sigmoid()


def blend_distance(of_blend: Tensor, of_first: Tensor, of_second: Tensor, share: Tensor) -> Tensor:
    """D = mean (E(blend) − [(1 − e)·E(first) + e·E(second)])²."""
    return (of_blend - of_first.lerp(of_second, share)).square().mean()


class Blender(nn.Module):
    """E learns each step's outcome. Where blends leave what it expects, β falls, and they move towards real steps."""

    distance: Tensor

    def __init__(self, replay: ReplayBuffer, hidden: tuple[int, ...], tolerance: float) -> None:
        super().__init__()
        self._replay, self._tolerance = replay, tolerance
        inputs, outcomes = self._split(replay.table[:1])
        self.energy = MLP(MLPSpec((inputs.shape[-1], *hidden, outcomes.shape[-1])))
        self.log_beta = nn.Parameter(torch.zeros(()))
        self.register_buffer("distance", torch.zeros(()))
        self.energy_optimiser = Adam(self.energy.parameters(), _ENERGY_RATE)
        self.beta_optimiser = Adam([self.log_beta], _BETA_RATE)

    def sample(self, count: int) -> Batch:
        replay = self._replay
        draw = replay.draw(count)
        pair = torch.cat([replay.rows(draw), replay.rows(replay.following(draw))])
        inputs, outcomes = self._split(pair)
        self.energy_optimiser.minimise((self.energy(inputs) - outcomes).square().mean())
        with torch.no_grad():
            share = symmetric_beta(self.log_beta.exp(), count)
            blend = pair[:count].lerp(pair[count:], share)
            expected = self.energy(torch.cat([self._split(blend)[0], inputs])).chunk(3)
            self.distance.copy_(blend_distance(expected[0], expected[1], expected[2], share))
        self.beta_optimiser.minimise(self.log_beta * (self.distance - self._tolerance))
        with torch.no_grad():
            self.log_beta.clamp_(*_LOG_BETA_RANGE)
        return replay.unpack(blend)._replace(weigh=draw.weigh)

    def _split(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        batch = self._replay.unpack(rows)
        return torch.cat([batch.features, batch.action], -1), torch.column_stack([batch.next_features, batch.reward])
