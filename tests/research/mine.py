"""A researcher's own code."""

import torch
from torch import nn

from mbrl.research import (
    Controller,
    Learner,
    OfflineConfig,
    SimulatorConfig,
    critic_loss,
    frozen_copy,
    td_target,
    track,
)


class Residual(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.first, self.block, self.last = nn.Linear(inputs, 32), nn.Linear(32, 32), nn.Linear(32, outputs)

    def forward(self, inputs):
        hidden = self.first(inputs).relu()
        return self.last(hidden + self.block(hidden).relu())


def huber(q, target):
    return nn.functional.huber_loss(q, target)


class Proportional(Controller):
    def __init__(self, spaces, gain=0.0):
        super().__init__()
        self.spaces = spaces
        self.register_buffer("gain", torch.tensor(gain))

    def forward(self, observation, previous_action, state):
        return (-self.gain * observation).clamp(-1, 1), state


class Gains(OfflineConfig):
    """Proportional controllers, whose gains grow by a factor at each update."""

    factors: tuple[float, ...] = (1.0,)

    def build(self, task):
        return GainsLearner(self.factors)


class GainsLearner(Learner):
    def __init__(self, factors):
        super().__init__()
        self.labels = [f"gain times {factor:g}" for factor in factors]
        self.register_buffer("factors", torch.tensor(factors))
        self.register_buffer("gains", torch.full((len(factors),), 3.0))

    def update(self, sample):
        return {"gain": self.gains.mul_(self.factors).clone()}

    def controller(self, member, spaces, features):
        return Proportional(spaces, float(self.gains[member]))


class WithTorchAdam(Gains):
    def build(self, task):
        learner = super().build(task)
        learner.optimiser = torch.optim.Adam([learner.gains])
        return learner


class Greedy(SimulatorConfig):
    """DDPG at its barest."""

    def build(self, sizes):
        return GreedyLearner(sizes)


class GreedyLearner(Learner):
    def __init__(self, sizes):
        super().__init__()
        self.sizes, self.actor, self.critic = sizes, sizes.actor(), sizes.critic()
        self.target = frozen_copy(self.critic)
        self.actor_optimiser, self.critic_optimiser = sizes.optimiser(self.actor), sizes.optimiser(self.critic)

    def update(self, sample):
        batch = sample(self.sizes.batch_size)
        with torch.no_grad():
            next_value = self.target(batch.next_features, self.actor(batch.next_features)).amin(0)
        loss = critic_loss(
            self.critic(batch.features, batch.action), td_target(batch.reward, batch.discount, next_value)
        )
        self.critic_optimiser.minimise(loss)
        self.actor_optimiser.minimise(-self.critic(batch.features, self.actor(batch.features))[0].mean(-1))
        track(self.target, self.critic, self.sizes.tau)
        return {"critic_loss": loss.detach()}
