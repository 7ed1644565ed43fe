"""The equations and networks of SAC (Haarnoja et al., 2018), for the algorithms that build on it."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from mbrl.algorithms.learner import Learner
from mbrl.algorithms.task import Sizes
from mbrl.config.algorithms import SoftConfig
from mbrl.config.online import SACConfig
from mbrl.config.teams import TeamConfig
from mbrl.nets.actor_critic import frozen_copy
from mbrl.nets.gaussian import SquashedActor
from mbrl.optim.adam import Adam, track


def soft_value(q: Tensor, log_probability: Tensor, temperature: Tensor) -> Tensor:
    """min Q − α·log π. Shapes: q [twins, *members, batch], log π [*members, batch], α [*members, 1]."""
    return q.amin(0) - temperature * log_probability


def soft_actor_loss(q: Tensor, log_probability: Tensor, temperature: Tensor) -> Tensor:
    """−mean (min Q − α·log π). One loss per member."""
    return -soft_value(q, log_probability, temperature).mean(-1)


def temperature_loss(log_temperature: Tensor, log_probability: Tensor, target_entropy: float) -> Tensor:
    """−log α·(mean log π + H), which raises α while the entropy is below H. One loss per member."""
    return -log_temperature.squeeze(-1) * (log_probability.detach().mean(-1) + target_entropy)


class SoftLearner(Learner):
    """A squashed actor, twin critics and a learned temperature. Each algorithm supplies its own `update`."""

    actor: SquashedActor
    decays_actor = False  # even when the critics' rate is constant
    max_temperature = math.inf

    def __init__(
        self, config: SoftConfig | SACConfig | TeamConfig, sizes: Sizes, labels: list[str], critic: Any = None
    ) -> None:
        super().__init__()
        self.sizes, self.labels = sizes, labels
        self.actor = sizes.actor(len(labels), SquashedActor)
        self.critic = critic or sizes.critic(len(labels), config.critic_norm, hidden=config.critic_hidden)
        self.actor_loss = sizes.part("actor_loss", soft_actor_loss)
        self.critic_loss = sizes.critic_loss()
        self.target_critic = frozen_copy(self.critic)
        assert config.initial_temperature is not None
        self.log_temperature = nn.Parameter(torch.full((len(labels), 1), math.log(config.initial_temperature)))
        self.actor_optimiser = Adam(
            [*self.actor.parameters(), self.log_temperature],
            config.actor_learning_rate or sizes.learning_rate,
            decays=self.decays_actor or sizes.rate_decay,
            betas=sizes.betas,
        )
        self.critic_optimiser = sizes.optimiser(self.critic)

    @property
    def temperature(self) -> Tensor:
        return self.log_temperature.detach().exp().clamp(max=self.max_temperature)

    def step_critic(self, loss: Tensor) -> Tensor:
        self.critic_optimiser.minimise(loss)
        track(self.target_critic, self.critic, self.sizes.tau)
        return loss.detach()

    def step_actor(self, features: Tensor, action: Tensor, log_probability: Tensor) -> Tensor:
        """Step the actor and the temperature, given the actor's sample at these features."""
        return self.improve_actor(self.critic(features, action), log_probability)

    def improve_actor(self, q: Tensor, log_probability: Tensor) -> Tensor:
        """The same, given the twins' values of that sample."""
        loss = self.actor_loss(q, log_probability, self.temperature)
        tuning = temperature_loss(self.log_temperature, log_probability, -self.sizes.actions)
        self.actor_optimiser.minimise(loss + tuning)
        return loss.detach()
