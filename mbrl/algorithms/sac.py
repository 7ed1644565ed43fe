"""SAC (Haarnoja et al., 2018). With a simulator it is MBPO (Janner et al., 2019)."""

import torch
from torch import Tensor

from mbrl.algorithms.sac_parts import SoftLearner, soft_value
from mbrl.algorithms.task import Sizes
from mbrl.algorithms.values import replay_loss, td_target
from mbrl.config.online import SACConfig
from mbrl.replay.transitions import Sampler


class SAC(SoftLearner):
    def __init__(self, config: SACConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes, [config.title])
        self.config = config

    @property
    def temperature(self) -> Tensor:
        if self.config.learn_temperature:
            return super().temperature
        return torch.full_like(self.log_temperature, self.config.initial_temperature)

    def update(self, sample: Sampler) -> dict[str, Tensor]:
        batch = sample(self.sizes.batch_size)
        with torch.no_grad():
            next_action, next_log_probability = self.actor(batch.next_features)
            next_q = self.target_critic(batch.next_features, next_action)
            target = td_target(batch.reward, batch.discount, soft_value(next_q, next_log_probability, self.temperature))
        value_loss = self.step_critic(
            replay_loss(self.critic_loss, batch, self.critic(batch.features, batch.action), target)
        )
        actor_loss = self.step_actor(batch.features, *self.actor(batch.features))
        return {"critic_loss": value_loss, "actor_loss": actor_loss, "temperature": self.temperature[:, 0]}
