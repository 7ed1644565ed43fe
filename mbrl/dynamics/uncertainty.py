"""A model's noise, and the yardsticks of its warnings. All are set from held-out rows."""

import math

import torch
from torch import Tensor

from mbrl.dynamics.spec import ModelSpec
from mbrl.dynamics.stored import DataSized
from mbrl.nets.mlp import MLP, MLPSpec

Z90 = 1.6449  # half the width of a Gaussian's central 90%


class Uncertainty(DataSized):
    """Noise is in units of each state column's deviation."""

    shapes: Tensor  # [rows, states]: residuals over the noise's size, which keep its tails and its columns' correlation
    process: Tensor  # enters the state, and so accumulates
    sensor: Tensor  # enters one reading only; zero without history
    spread_share: Tensor  # of the members' variance, in an interval
    usual_disagreement: Tensor
    usual_novelty: Tensor

    def __init__(self, spec: ModelSpec, inputs: int) -> None:
        super().__init__()
        states = len(spec.spaces.columns("state"))
        self.net = MLP(MLPSpec((inputs, 32, 32, states), (), "tanh")) if spec.noise_varies else None
        self.register_buffer("shapes", torch.zeros(0, states), persistent=spec.noise_resampled)
        self.register_buffer("process", torch.zeros(states))
        self.register_buffer("sensor", torch.zeros(states))
        self.register_buffer("spread_share", torch.ones(states))
        self.register_buffer("usual_disagreement", torch.ones(()))
        self.register_buffer("usual_novelty", torch.ones(()))

    def factor(self, latent: Tensor, drive: Tensor) -> Tensor:
        """How much noisier than usual each row is."""
        return self.process.new_ones(()) if self.net is None else self.net(torch.cat([latent, drive], -1)).exp()

    def draw(
        self, latent: Tensor, drive: Tensor, generator: torch.Generator | None = None, copies: int = 1
    ) -> tuple[Tensor, Tensor]:
        """Process and sensor noise for [members, rows, ·]. Each of `copies` equal blocks of rows has the same luck."""
        members, rows, _ = latent.shape
        shape, device = (2, members, rows // copies), (generator or latent).device
        if len(self.shapes):
            luck = self.shapes[torch.randint(len(self.shapes), shape, generator=generator, device=device)]
        else:
            luck = torch.randn((*shape, len(self.process)), generator=generator, device=device).to(latent.device)
        process, sensor = luck.tile(copies, 1) * self.factor(latent, drive)
        return process * self.process, sensor * self.sensor

    def interval(self, latent: Tensor, drive: Tensor, member_variance: Tensor) -> Tensor:
        """Half the width of a one-step prediction's 90% interval."""
        noise = self.process.hypot(self.sensor) * self.factor(latent, drive)
        return half_width(self.spread_share * member_variance, noise)


def half_width(variance: Tensor, noise: Tensor) -> Tensor:
    return Z90 * (variance + noise.square()).sqrt()


def interval_sizes(errors: Tensor, variance: Tensor, factor: Tensor) -> tuple[Tensor, Tensor]:
    """k and σ for which Z90·√(k·variance + (σ·factor)²) covers 90% of each column's errors.

    The members' spread comes first, so a deterministic system gets little or no noise.
    """
    needed = (errors / Z90).square()
    share = quantile(needed / variance.clamp(min=1e-30), 0.9).clamp(max=1)
    return share, quantile((needed - variance) / factor.square(), 0.9).clamp(min=0).sqrt()


def quantile(values: Tensor, level: float) -> Tensor:
    """Along the first axis, without sorting."""
    return values.kthvalue(min(len(values), math.ceil(level * (len(values) + 1))), 0).values
