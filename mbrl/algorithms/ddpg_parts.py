"""The equations and networks that DDPG and TD3 share."""

import torch
from torch import Tensor

from mbrl.algorithms.bc import cloning_loss
from mbrl.algorithms.learner import Learner
from mbrl.algorithms.task import Sizes
from mbrl.algorithms.values import replay_loss, td_target
from mbrl.config.online import DDPGConfig
from mbrl.nets.actor_critic import frozen_copy
from mbrl.optim.adam import Adam, track
from mbrl.replay.transitions import Batch

_SATURATED = 2.0  # tanh gives 0.96


def ddpg_actor_loss(q: Tensor, before_tanh: Tensor, saturation_penalty: float) -> Tensor:
    """L = −mean Q(s, μ(s)) + c·mean max(|u| − 2, 0)², where μ = tanh u.

    One loss per member. Shapes: q [*members, batch], before_tanh [*members, batch, actions].
    """
    return saturation_penalty * (before_tanh.abs() - _SATURATED).relu().square().mean((-2, -1)) - q.mean(-1)


def straight_through_tanh(before_tanh: Tensor) -> Tensor:
    """tanh with a gradient of 1, so that an action stuck at its bound can come back. The penalty keeps u near."""
    return before_tanh.detach().tanh() + (before_tanh - before_tanh.detach())


class DeterministicLearner(Learner):
    """An actor, critics and their targets. Each algorithm supplies its own `update`."""

    anchor: Tensor  # the weight of staying near the first actor, which the loop relaxes

    def __init__(self, config: DDPGConfig, sizes: Sizes, critics: int) -> None:
        super().__init__()
        self.config, self.sizes, self.labels = config, sizes, [config.title]
        self.register_buffer("anchor", torch.tensor(config.anchor or 0.0))
        self.actor = sizes.actor(len(self.labels))
        self.critic = sizes.critic(1, config.critic_norm, critics)
        self.actor_loss = sizes.part("actor_loss", ddpg_actor_loss)
        self.critic_loss = sizes.critic_loss()
        self.target_actor, self.target_critic = frozen_copy(self.actor), frozen_copy(self.critic)
        self.first_actor = frozen_copy(self.actor) if config.anchor else None
        actor_rate = config.actor_learning_rate or sizes.learning_rate
        self.actor_optimiser = Adam(self.actor.parameters(), actor_rate, decays=sizes.rate_decay)
        self.critic_optimiser = sizes.optimiser(self.critic)

    def step_critic(self, batch: Batch, next_action: Tensor) -> Tensor:
        target = td_target(batch.reward, batch.discount, self.target_critic(batch.next_features, next_action).amin(0))
        loss = replay_loss(self.critic_loss, batch, self.critic(batch.features, batch.action), target)
        self.critic_optimiser.minimise(loss)
        return loss.detach()

    def step_actor(self, batch: Batch) -> Tensor:
        """Also moves the targets."""
        before_tanh = self.actor.net(batch.features)
        action = straight_through_tanh(before_tanh) if self.config.saturation_penalty else before_tanh.tanh()
        q = self.critic(batch.features, action, twin=0)
        actor_loss = self.actor_loss(q, before_tanh, self.config.saturation_penalty)
        if self.first_actor is not None:
            actor_loss = actor_loss + self.anchor * cloning_loss(action, self.first_actor(batch.features))
        self.actor_optimiser.minimise(actor_loss)
        track(self.target_actor, self.actor, self.sizes.tau)
        track(self.target_critic, self.critic, self.sizes.tau)
        return actor_loss.detach()
