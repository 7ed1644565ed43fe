"""MASAC: SAC with a policy for each agent, which sees its own observation, and critics that see the whole team."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from mbrl.algorithms.sac_parts import SoftLearner, soft_value
from mbrl.algorithms.task import Sizes
from mbrl.algorithms.values import replay_loss, td_target
from mbrl.config.teams import MASACConfig, TeamConfig
from mbrl.nets.gaussian import squashed_sample
from mbrl.nets.team import Graph, GraphCritic, JointCritic, TeamCritic, Wiring, by_agent
from mbrl.replay.transitions import Batch, Sampler


class Scene(NamedTuple):
    """A batch by agent, with the critics' work on it that several losses share."""

    batch: Batch
    features: Tensor
    actions: Tensor
    graph: Graph
    observed: Any
    context: Tensor  # with the others' replayed actions


class TeamLearner(SoftLearner):
    """What MASAC and R2G share. Agents are the members, and `sizes` are one agent's. Batches hold joint rows."""

    critic: TeamCritic
    target_critic: TeamCritic

    def __init__(self, config: TeamConfig, sizes: Sizes, agents: list[str]) -> None:
        adjacency = torch.tensor(config.adjacency) if config.adjacency else torch.ones(len(agents), len(agents))
        wiring = Wiring(sizes.features, adjacency, config.landmarks, config.identify)
        shape = sizes.actions, config.critic_hidden or sizes.hidden, config.critic_norm
        is_graph = config.critic == "graph"
        critic = GraphCritic(wiring.size, *shape) if is_graph else JointCritic(len(agents), sizes.features, *shape)
        super().__init__(config, sizes, agents, critic)
        self.wiring, self._entropy_in_target = wiring, config.entropy_in_target

    def act(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Each agent draws its own noise, as it must when it runs alone."""
        mean, log_std = self.actor.gaussian(features)
        return squashed_sample(mean, log_std, torch.randn_like(mean))

    def scene(self, batch: Batch) -> Scene:
        features, actions = by_agent(batch.features, len(self.labels)), by_agent(batch.action, len(self.labels))
        graph = self.wiring(features)
        observed = self.critic.observe(graph)
        return Scene(batch, features, actions, graph, observed, self.critic.context(observed, actions[None]))

    def value_loss(self, scene: Scene) -> Tensor:
        """Regresses Qᵢ on yᵢ = rᵢ + γ(1 − d)·min Qᵢ⁻(o′, a′), where every a′ⱼ ~ πⱼ."""
        batch = scene.batch
        with torch.no_grad():
            features = by_agent(batch.next_features, len(self.labels))
            actions, log_probability = self.act(features)
            q = self.target_critic(self.wiring(features), actions)
            value = soft_value(q, log_probability, self.temperature) if self._entropy_in_target else q.amin(0)
            target = td_target(batch.reward.T, batch.discount, value)
        return replay_loss(self.critic_loss, batch, self.critic.value(scene.context, scene.actions), target)


class MASAC(TeamLearner):
    def __init__(self, config: MASACConfig, sizes: Sizes, agents: list[str]) -> None:
        super().__init__(config, sizes, agents)
        self.config = config

    def policy_values(self, scene: Scene, actions: Tensor) -> Tensor:
        """Qᵢ(o, aᵢ, a₋ᵢ), with a gradient to aᵢ alone."""
        context = scene.context
        if self.config.other_actions == "policy":
            with torch.no_grad():
                context = self.critic.context(scene.observed, actions[None])
        return self.critic.value(context.detach(), actions)

    def update(self, sample: Sampler) -> dict[str, Tensor]:
        scene = self.scene(sample(self.sizes.batch_size))
        actions, log_probability = self.act(scene.features)
        actor_loss = self.improve_actor(self.policy_values(scene, actions), log_probability)
        value_loss = self.step_critic(self.value_loss(scene))
        return {"critic_loss": value_loss, "actor_loss": actor_loss, "temperature": self.temperature[:, 0]}
