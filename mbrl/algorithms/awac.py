"""AWAC (Nair et al., 2020), with one stacked candidate per temperature λ."""

import torch
from torch import Tensor

from mbrl.algorithms.learner import Learner
from mbrl.algorithms.task import Sizes
from mbrl.algorithms.values import advantage_weights, replay_loss, td_target, weighted_likelihood_loss
from mbrl.config.algorithms import AWACConfig
from mbrl.nets.actor_critic import frozen_copy
from mbrl.nets.gaussian import GaussianActor
from mbrl.optim.adam import track
from mbrl.replay.transitions import Sampler


class AWAC(Learner):
    sharpness: Tensor

    def __init__(self, config: AWACConfig, sizes: Sizes) -> None:
        super().__init__()
        self.config, self.sizes = config, sizes
        temperatures = config.varied_values
        self.labels = [f"{config.title} temperature={temperature:g}" for temperature in temperatures]
        self.register_buffer("sharpness", 1 / torch.tensor(temperatures)[:, None])
        self.actor = sizes.actor(len(temperatures), GaussianActor, config.actor_hidden)
        self.critic = sizes.critic(len(self.labels), config.critic_norm)
        self.actor_loss = sizes.part("actor_loss", weighted_likelihood_loss)
        self.critic_loss = sizes.critic_loss()
        self.target_critic = frozen_copy(self.critic)
        self.actor_optimiser, self.critic_optimiser = sizes.optimiser(self.actor), sizes.optimiser(self.critic)

    def clone(self, sample: Sampler) -> dict[str, Tensor]:
        """One step of plain maximum likelihood."""
        batch = sample(self.sizes.batch_size)
        loss = -self.actor.log_probability(self.actor(batch.features), batch.action).mean(-1)
        self.actor_optimiser.minimise(loss)
        return {"cloning_loss": loss.detach()}

    def update(self, sample: Sampler) -> dict[str, Tensor]:
        config, batch = self.config, sample(self.sizes.batch_size)
        # The critic's own pass also gives Q(s, a) for the advantage.
        q, mean = self.critic(batch.features, batch.action), self.actor(batch.features)
        with torch.no_grad():
            advantage = q.amin(0) - self.critic(batch.features, self.actor.sample(mean)).amin(0)
            next_action = self.actor.sample(self.actor(batch.next_features))
            next_value = self.target_critic(batch.next_features, next_action).amin(0)
        value_loss = replay_loss(self.critic_loss, batch, q, td_target(batch.reward, batch.discount, next_value))
        self.critic_optimiser.minimise(value_loss)
        track(self.target_critic, self.critic, self.sizes.tau)

        weights = advantage_weights(advantage, self.sharpness, config.max_weight, config.scale_advantages)
        actor_loss = self.actor_loss(self.actor.log_probability(mean, batch.action), weights)
        self.actor_optimiser.minimise(actor_loss)
        return {"critic_loss": value_loss.detach(), "actor_loss": actor_loss.detach()}
