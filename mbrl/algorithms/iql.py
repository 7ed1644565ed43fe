"""IQL (Kostrikov, Nair and Levine, 2022), with one stacked actor per β. All share the same critics."""

import torch
from torch import Tensor, nn

from mbrl.algorithms.learner import Learner
from mbrl.algorithms.task import Sizes
from mbrl.algorithms.values import advantage_weights, td_target, weighted_likelihood_loss
from mbrl.config.algorithms import IQLConfig
from mbrl.nets.actor_critic import frozen_copy
from mbrl.nets.gaussian import GaussianActor
from mbrl.nets.mlp import MLP, MLPSpec
from mbrl.optim.adam import Adam, track
from mbrl.replay.transitions import Sampler


def expectile_loss(advantage: Tensor, expectile: float) -> Tensor:
    """mean |τ − 1[u < 0]|·u², with u = Q⁻(s, a) − V(s)."""
    return (torch.where(advantage < 0, 1 - expectile, expectile) * advantage.square()).mean(-1)


class IQL(Learner):
    beta: Tensor

    def __init__(self, config: IQLConfig, sizes: Sizes) -> None:
        super().__init__()
        self.config, self.sizes = config, sizes
        betas = config.varied_values
        self.labels = [f"{config.title} beta={beta:g}" for beta in betas]
        self.register_buffer("beta", torch.tensor(betas)[:, None])
        self.actor = sizes.actor(len(betas), GaussianActor)
        self.critic = sizes.critic(1, config.critic_norm)
        self.actor_loss = sizes.part("actor_loss", weighted_likelihood_loss)
        self.critic_loss = sizes.critic_loss()
        self.value = MLP(MLPSpec((sizes.features, *sizes.hidden, 1), (1,), norm=config.critic_norm))
        self.target_critic = frozen_copy(self.critic)
        # The paper decays the actor's rate alone.
        self.actor_optimiser = Adam(self.actor.parameters(), sizes.learning_rate, decays=True, betas=sizes.betas)
        self.critic_optimiser = sizes.optimiser(nn.ModuleList([self.critic, self.value]))

    def update(self, sample: Sampler) -> dict[str, Tensor]:
        config, batch = self.config, sample(self.sizes.batch_size)
        with torch.no_grad():
            target = td_target(batch.reward, batch.discount, self.value(batch.next_features).squeeze(-1))
        advantage = self.target_critic(batch.features, batch.action).amin(0) - self.value(batch.features).squeeze(-1)
        value_loss = expectile_loss(advantage, config.expectile)
        q_loss = self.critic_loss(self.critic(batch.features, batch.action), target)
        self.critic_optimiser.minimise(value_loss + q_loss)
        track(self.target_critic, self.critic, self.sizes.tau)

        weights = advantage_weights(advantage, self.beta, config.max_weight, config.scale_advantages)
        log_probability = self.actor.log_probability(self.actor(batch.features), batch.action)
        actor_loss = self.actor_loss(log_probability, weights)
        self.actor_optimiser.minimise(actor_loss)
        losses = {"critic_loss": q_loss, "value_loss": value_loss, "actor_loss": actor_loss}
        return {name: loss.detach() for name, loss in losses.items()}
