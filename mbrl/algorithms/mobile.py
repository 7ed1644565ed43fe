"""MOBILE (Sun et al., 2023): SAC inside the model, penalised where its members' values differ.

One stacked candidate per β. Targets have no floor at zero, so negative rewards work.
"""

import torch
from torch import Tensor

from mbrl.algorithms.rollouts import RolloutLearner, penalised_reward
from mbrl.algorithms.values import td_target
from mbrl.nets.gaussian import shared_noise, squashed_sample
from mbrl.replay.transitions import Sampler


def bellman_inconsistency(q: Tensor) -> Tensor:
    """U: the deviation over ensemble members of min Q⁻(s′, a′). Shape: q [twins, *members, batch, ensemble]."""
    return q.amin(0).std(-1)


class MOBILE(RolloutLearner):
    penalises_values = True

    def update(self, sample: Sampler) -> dict[str, Tensor]:
        batch, stats = self.replay.sample(sample)
        size, ensemble = self.sizes.batch_size, stats.next_features.shape[1:3]
        with torch.no_grad():
            # One pass values the sampled successors and every ensemble member's. The members of a row share its
            # action noise, so that only their predictions differ.
            successors = torch.cat([batch.next_features, stats.next_features.flatten(1, 2)], 1)
            noise = shared_noise(batch.action)
            noise = torch.cat([noise, noise[self.replay.real_rows :].repeat_interleave(ensemble[1], 0)])
            next_q = self.target_critic(successors, squashed_sample(*self.actor.gaussian(successors), noise)[0])
            uncertainty = bellman_inconsistency(next_q[..., size:].unflatten(-1, ensemble))
            reward = penalised_reward(batch.reward, uncertainty, self.penalty)
            target = td_target(reward, batch.discount, next_q[..., :size].amin(0))
        value_loss = self.step_critic(self.critic_loss(self.critic(batch.features, batch.action), target))
        actor_loss = self.step_actor(batch.features, *self.actor(batch.features))
        return {"critic_loss": value_loss, "actor_loss": actor_loss, "uncertainty": uncertainty.mean(-1)}
