"""CQL (Kumar et al., 2020), with one stacked candidate per weight of conservatism."""

import math

import torch
from torch import Tensor, nn

from mbrl.algorithms.sac_parts import SoftLearner
from mbrl.algorithms.task import Sizes
from mbrl.algorithms.values import td_target
from mbrl.config.algorithms import CQLConfig
from mbrl.nets.gaussian import shared_noise, squashed_sample
from mbrl.nets.mlp import MLP
from mbrl.optim.adam import track
from mbrl.replay.transitions import Sampler

_ROWS_IN_CACHE = 2000  # a CPU runs the critic a quarter faster on blocks whose activations stay in its cache


def conservative_loss(sampled_q: Tensor, log_density: Tensor, logged_q: Tensor) -> Tensor:
    """Σ over twins of mean [logsumexp (Q(s, ã) − log p(ã)) − Q(s, a)]. One loss per member.

    Shapes: sampled_q [twins, *members, batch, samples], log_density the same without twins,
    logged_q [twins, *members, batch].
    """
    return ((sampled_q - log_density.detach()).logsumexp(-1) - logged_q).mean(-1).sum(0)


class CQL(SoftLearner):
    weight: Tensor

    def __init__(self, config: CQLConfig, sizes: Sizes) -> None:
        weights = config.varied_values
        super().__init__(config, sizes, [f"{config.title} conservative_weight={weight:g}" for weight in weights])
        self.samples = config.action_samples
        self.register_buffer("weight", torch.tensor(weights))
        if config.orthogonal:  # a user's own network keeps its own first weights
            for net in (self.actor.net, self.critic.net):
                if isinstance(net, MLP):
                    _make_orthogonal(net)
            track(self.target_critic, self.critic, 1.0)

    def update(self, sample: Sampler) -> dict[str, Tensor]:
        batch = sample(self.sizes.batch_size)
        gaussian = self.actor.gaussian(batch.features)
        with torch.no_grad():
            next_gaussian = self.actor.gaussian(batch.next_features)
            next_action, _ = squashed_sample(*next_gaussian, shared_noise(next_gaussian[0]))
            next_value = self.target_critic(batch.next_features, next_action).amin(0)
            proposals, log_density = self._proposals(gaussian, next_gaussian)
            # The logged action and all the proposals go through the critic together.
            actions = torch.cat([batch.action[:, None].expand(len(proposals), -1, -1, -1), proposals], 2)
        q = self._values(batch.features, actions)
        logged_q = q[..., 0]
        value_loss = self.critic_loss(logged_q, td_target(batch.reward, batch.discount, next_value))
        conservatism = conservative_loss(q[..., 1:], log_density, logged_q)
        self.step_critic(value_loss + self.weight * conservatism)

        actor_loss = self.step_actor(batch.features, *squashed_sample(*gaussian, shared_noise(next_action)))
        return {
            "critic_loss": value_loss.detach(),
            "conservative_loss": conservatism.detach(),
            "actor_loss": actor_loss,
        }

    def _values(self, features: Tensor, actions: Tensor) -> Tensor:
        rows = len(features) if features.is_cuda else _ROWS_IN_CACHE // actions.shape[2]
        blocks = zip(features.split(rows), actions.split(rows, 1), strict=True)
        return torch.cat([self.critic.of_each(*block) for block in blocks], -2)

    def _proposals(self, *gaussians: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        """[members, batch, samples, actions] from π(s), π(s′) and the uniform distribution, and their log-densities."""
        mean, log_std = (torch.stack(parts, 2)[:, :, None] for parts in zip(*gaussians, strict=True))
        members, rows, _, count, width = mean.shape
        # The compiler leaves in-place draws to torch's own generator, which is several times faster than its own.
        noise = mean.new_empty(rows, self.samples, count, width).normal_()
        uniform = mean.new_empty(rows, self.samples, width).uniform_(-1, 1).expand(members, -1, -1, -1)
        action, log_density = (part.flatten(2, 3) for part in squashed_sample(mean, log_std, noise))
        uniform_log_density = log_density.new_full(uniform.shape[:-1], width * math.log(0.5))
        return torch.cat([action, uniform], 2), torch.cat([log_density, uniform_log_density], 2)


def _make_orthogonal(net: MLP) -> None:
    for layer, (weights, bias) in enumerate(net.layers, start=1):
        nn.init.zeros_(bias)
        for weight in weights.data:
            nn.init.orthogonal_(weight, 1e-2 if layer == len(net.layers) else math.sqrt(2))
