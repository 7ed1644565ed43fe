"""TD3+BC (Fujimoto and Gu, 2021), with one stacked candidate per α."""

import torch
from torch import Tensor

from mbrl.algorithms.bc import cloning_loss
from mbrl.algorithms.learner import Learner
from mbrl.algorithms.task import Sizes
from mbrl.algorithms.values import smoothed_action, td_target
from mbrl.config.offline import TD3BCConfig
from mbrl.nets.actor_critic import frozen_copy
from mbrl.optim.adam import track
from mbrl.replay.transitions import Sampler


def td3bc_actor_loss(q: Tensor, action: Tensor, logged_action: Tensor, alpha: Tensor) -> Tensor:
    """L = −λ·mean Q(s, μ(s)) + mean (μ(s) − a)², with λ = α / mean |Q| held constant.

    One loss per member. Shapes: q [*members, batch], actions [*members, batch, actions].
    """
    weight = alpha / q.detach().abs().mean(-1).clamp_min(1e-8)
    return cloning_loss(action, logged_action) - weight * q.mean(-1)


class TD3BC(Learner):
    alpha: Tensor

    def __init__(self, config: TD3BCConfig, sizes: Sizes) -> None:
        super().__init__()
        self.config, self.sizes = config, sizes
        alphas = sorted(config.varied_values)
        seeds = [f" #{number + 1}" for number in range(config.seeds)] if config.seeds > 1 else [""]
        self.labels = [f"{config.title} alpha={alpha:g}{seed}" for alpha in alphas for seed in seeds]
        self._draws = (
            (len(self.labels),) if config.seeds > 1 else ()
        )  # candidates share their batches, and seeds do not
        self.updates_per_call = config.actor_delay
        self.register_buffer("alpha", torch.tensor(alphas).repeat_interleave(config.seeds))
        self.actor = sizes.actor(len(self.labels))
        self.critic = sizes.critic(len(self.labels), config.critic_norm)
        self.actor_loss = sizes.part("actor_loss", td3bc_actor_loss)
        self.critic_loss = sizes.critic_loss()
        self.target_actor, self.target_critic = frozen_copy(self.actor), frozen_copy(self.critic)
        self.actor_optimiser = sizes.optimiser(self.actor)
        self.critic_optimiser = sizes.optimiser(self.critic, config.critic_rate_factor)

    def update(self, sample: Sampler) -> dict[str, Tensor]:
        config, size = self.config, self.sizes.batch_size
        # Targets stand still between actor updates, so one pass serves all the critic's batches.
        batches = sample(*self._draws, config.actor_delay * size)
        next_action = self.target_actor(batches.next_features)
        noise = config.target_noise * torch.randn_like(batches.action)
        next_action = smoothed_action(next_action, noise, config.target_noise_clip)
        next_value = self.target_critic(batches.next_features, next_action).amin(0)
        targets = td_target(batches.reward, batches.discount, next_value)

        for first in range(0, config.actor_delay * size, size):
            rows = slice(first, first + size)
            features, logged_action = batches.features[..., rows, :], batches.action[..., rows, :]
            value_loss = self.critic_loss(self.critic(features, logged_action), targets[:, rows])
            self.critic_optimiser.minimise(value_loss)

        raw_action = self.actor.net(features)
        action = raw_action.tanh()
        actor_loss = self.actor_loss(self.critic(features, action, twin=0), action, logged_action, self.alpha)
        if config.saturation_penalty:
            actor_loss = actor_loss + config.saturation_penalty * self.alpha * raw_action.square().mean((-2, -1))
        self.actor_optimiser.minimise(actor_loss)
        track(self.target_actor, self.actor, self.sizes.tau)
        track(self.target_critic, self.critic, self.sizes.tau)
        return {"critic_loss": value_loss.detach(), "actor_loss": actor_loss.detach()}
