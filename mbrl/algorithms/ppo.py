"""PPO (Schulman et al., 2017) with generalised advantage estimation (Schulman et al., 2016)."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from mbrl.algorithms.learner import Learner
from mbrl.algorithms.task import Sizes
from mbrl.algorithms.values import td_target
from mbrl.config.online import PPOConfig
from mbrl.nets.actor_critic import Actor, Critic
from mbrl.nets.gaussian import GaussianActor
from mbrl.optim.adam import Adam
from mbrl.replay.returns import discounted_sums
from mbrl.replay.transitions import Batch

_FIRST_LOG_STD = -0.5
_LARGEST_LOG_RATIO = 20.0  # exp would overflow


class RolloutBatch(NamedTuple):
    """A rollout, with what the policy and critic made of it before learning from it."""

    features: Tensor
    action: Tensor
    log_probability: Tensor
    advantage: Tensor
    value_target: Tensor

    def minibatches(self, size: int) -> Iterator["RolloutBatch"]:
        """Every row once, in a random order, in parts that are as equal as can be."""
        order = torch.randperm(len(self.action), device=self.action.device)
        parts = (part[order].tensor_split(-(-len(order) // size)) for part in self)
        return map(RolloutBatch._make, zip(*parts, strict=True))


def advantages(batch: Batch, value: Tensor, next_value: Tensor, continues: Tensor, gae_lambda: float) -> Tensor:
    """Aₜ = δₜ + γλ(1 − endₜ)·Aₜ₊₁, with δₜ = rₜ + γ(1 − dₜ)·V(sₜ₊₁) − V(sₜ). A time limit ends A, but not V."""
    errors = td_target(batch.reward, batch.discount, next_value) - value
    weights = gae_lambda * batch.discount * continues
    return torch.from_numpy(discounted_sums(errors.cpu().numpy(), weights.cpu().numpy())).to(errors)


def clipped_policy_loss(log_ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """L = −mean min(ρÂ, clip(ρ, 1 ± ε)·Â)."""
    ratio = log_ratio.clamp(max=_LARGEST_LOG_RATIO).exp()
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage).mean(-1)


class PPO(Learner):
    def __init__(self, config: PPOConfig, sizes: Sizes, choices: int | None) -> None:
        super().__init__()
        self.config, self.sizes, self.labels = config, sizes, [config.title]
        kind = Actor if choices else GaussianActor
        self.actor = kind(sizes.features, choices or sizes.actions, sizes.hidden, (1,))
        self.critic = Critic(sizes.features, 0, sizes.hidden, (1,), twins=1)
        with torch.no_grad():
            for part in self.actor_net.layers[-1]:  # the first policy does not depend on the state
                part.zero_()
            if isinstance(self.actor, GaussianActor):
                self.actor.log_std.fill_(_FIRST_LOG_STD)
        self.optimiser = Adam(self.parameters(), sizes.learning_rate, decays=sizes.rate_decay)

    @property
    def deviations(self) -> tuple[float, ...]:
        actor = self.actor
        return tuple(actor.bounded_log_std.exp().flatten().tolist()) if isinstance(actor, GaussianActor) else ()

    def value(self, features: Tensor) -> Tensor:
        return self.critic.net(features).flatten()

    def log_probability(self, features: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """log π(a | s) of each row, and the mean entropy, up to a constant."""
        if isinstance(self.actor, GaussianActor):
            log_probability = self.actor.clipped_log_probability(self.actor(features), action)
            return log_probability[0], self.actor.bounded_log_std.sum()
        every = self.actor_net(features)[0].log_softmax(-1)
        return every.gather(-1, action.long())[:, 0], -(every.exp() * every).sum(-1).mean()

    @torch.no_grad()
    def rollout_batch(self, batch: Batch, continues: Tensor) -> RolloutBatch:
        value, (log_probability, _) = self.value(batch.features), self.log_probability(batch.features, batch.action)
        advantage = advantages(batch, value, self.value(batch.next_features), continues, self.config.gae_lambda)
        standardised = (advantage - advantage.mean()) / (advantage.std(correction=0) + 1e-8)
        return RolloutBatch(batch.features, batch.action, log_probability, standardised, advantage + value)

    def learn(self, rows: RolloutBatch) -> dict[str, Tensor]:
        config = self.config
        log_probability, entropy = self.log_probability(rows.features, rows.action)
        log_ratio = log_probability - rows.log_probability
        actor_loss = clipped_policy_loss(log_ratio, rows.advantage, config.clip)
        value_loss = (self.value(rows.features) - rows.value_target).square().mean()
        self.optimiser.minimise(actor_loss + config.value_weight * value_loss - config.entropy_weight * entropy)
        found = {"actor_loss": actor_loss, "critic_loss": value_loss, "entropy": entropy, "policy_change": -log_ratio}
        return {name: value.detach() for name, value in found.items()}
