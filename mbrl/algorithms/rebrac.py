"""ReBRAC (Tarasov et al., 2023), with one stacked candidate per weight of cloning in the actor loss."""

import torch
from torch import Tensor

from mbrl.algorithms.learner import Learner
from mbrl.algorithms.task import Sizes
from mbrl.algorithms.values import smoothed_action, td_target
from mbrl.config.algorithms import ReBRACConfig
from mbrl.nets.actor_critic import frozen_copy
from mbrl.nets.gaussian import shared_noise
from mbrl.optim.adam import track
from mbrl.replay.transitions import Sampler


def penalised_value(q: Tensor, action: Tensor, logged_action: Tensor, beta: float) -> Tensor:
    """Q⁻(s′, a′) − β·‖a′ − â′‖², where â′ is the logged next action."""
    return q - beta * (action - logged_action).square().sum(-1)


def rebrac_actor_loss(q: Tensor, action: Tensor, logged_action: Tensor, beta: Tensor) -> Tensor:
    """L = β·mean ‖μ(s) − a‖² − mean Q / mean |Q|, with the divisor held constant.

    One loss per member. Shapes: q [*members, batch], actions [*members, batch, actions].
    """
    cloning = (action - logged_action).square().sum(-1).mean(-1)
    return beta * cloning - q.mean(-1) / q.detach().abs().mean(-1).clamp_min(1e-8)


class ReBRAC(Learner):
    actor_beta: Tensor
    needs_next_action = True

    def __init__(self, config: ReBRACConfig, sizes: Sizes) -> None:
        super().__init__()
        self.config, self.sizes = config, sizes
        betas = config.varied_values
        self.labels = [f"{config.title} actor_beta={beta:g}" for beta in betas]
        self.updates_per_call = config.actor_delay
        self.register_buffer("actor_beta", torch.tensor(betas))
        self.actor = sizes.actor(len(self.labels))
        self.critic = sizes.critic(len(self.labels), config.critic_norm)
        self.actor_loss = sizes.part("actor_loss", rebrac_actor_loss)
        self.critic_loss = sizes.critic_loss()
        self.target_actor, self.target_critic = frozen_copy(self.actor), frozen_copy(self.critic)
        self.actor_optimiser, self.critic_optimiser = sizes.optimiser(self.actor), sizes.optimiser(self.critic)

    def update(self, sample: Sampler) -> dict[str, Tensor]:
        config = self.config
        batches = sample(config.actor_delay * self.sizes.batch_size)
        assert batches.next_action is not None
        proposed = self.target_actor(batches.next_features)
        proposed = smoothed_action(proposed, config.target_noise * shared_noise(proposed), config.target_noise_clip)
        next_q = self.target_critic(batches.next_features, proposed).amin(0)
        next_value = penalised_value(next_q, proposed, batches.next_action, config.critic_beta)
        targets = td_target(batches.reward, batches.discount, next_value).chunk(config.actor_delay, -1)

        parts = batches.features.chunk(config.actor_delay), batches.action.chunk(config.actor_delay), targets
        for features, logged_action, target in zip(*parts, strict=True):
            value_loss = self.critic_loss(self.critic(features, logged_action), target)
            self.critic_optimiser.minimise(value_loss)

        action = self.actor(features)
        actor_loss = self.actor_loss(self.critic(features, action).amin(0), action, logged_action, self.actor_beta)
        self.actor_optimiser.minimise(actor_loss)
        track(self.target_actor, self.actor, self.sizes.tau)
        track(self.target_critic, self.critic, self.sizes.tau)
        return {"critic_loss": value_loss.detach(), "actor_loss": actor_loss.detach()}
