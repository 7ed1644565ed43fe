"""TD3 (Fujimoto et al., 2018): twin critics, smoothed targets and a delayed actor."""

import torch
from torch import Tensor

from mbrl.algorithms.ddpg_parts import DeterministicLearner
from mbrl.algorithms.task import Sizes
from mbrl.algorithms.values import smoothed_action
from mbrl.config.online import TD3Config
from mbrl.replay.transitions import Sampler


class TD3(DeterministicLearner):
    config: TD3Config

    def __init__(self, config: TD3Config, sizes: Sizes) -> None:
        super().__init__(config, sizes, config.critics or 2)
        self.updates_per_call = config.actor_delay

    def update(self, sample: Sampler) -> dict[str, Tensor]:
        for _ in range(self.config.actor_delay):
            batch = sample(self.sizes.batch_size)
            action = self.target_actor(batch.next_features)
            noise = self.config.target_noise * torch.randn_like(action)
            value_loss = self.step_critic(batch, smoothed_action(action, noise, self.config.target_noise_clip))
        return {"critic_loss": value_loss, "actor_loss": self.step_actor(batch)}
