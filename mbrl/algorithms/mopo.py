"""MOPO (Yu et al., 2020): SAC inside the model, whose doubts lower the reward. One stacked candidate per λ."""

import torch
from torch import Tensor

from mbrl.algorithms.rollouts import RolloutLearner, penalised_reward
from mbrl.algorithms.sac_parts import soft_value
from mbrl.algorithms.values import td_target
from mbrl.replay.transitions import Sampler


class MOPO(RolloutLearner):
    def update(self, sample: Sampler) -> dict[str, Tensor]:
        batch, stats = self.replay.sample(sample)
        with torch.no_grad():
            next_action, log_probability = self.actor(batch.next_features)
            next_q = self.target_critic(batch.next_features, next_action)
            reward = penalised_reward(batch.reward, stats.disagreement, self.penalty)
            target = td_target(reward, batch.discount, soft_value(next_q, log_probability, self.temperature))
        value_loss = self.step_critic(self.critic_loss(self.critic(batch.features, batch.action), target))
        actor_loss = self.step_actor(batch.features, *self.actor(batch.features))
        return {"critic_loss": value_loss, "actor_loss": actor_loss, "uncertainty": stats.disagreement.mean(-1)}
