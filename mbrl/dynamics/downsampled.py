"""An ensemble, condensed to take a whole control period in one step."""

import math

import torch
from torch import Tensor, nn

from mbrl.dynamics.model import Model
from mbrl.dynamics.ridge import Ridge
from mbrl.dynamics.state import State
from mbrl.nets.mlp import MLP, MLPSpec
from mbrl.nets.scaling import ActionScale, Standardiser
from mbrl.optim.adam import Adam

_RUNS, _PERIODS = 512, 32
_UPDATES, _BATCH_SIZE, _RATE = 600, 256, 0.01
_RIDGE = 1e-5


class DownsampledModel(nn.Module):
    """Each member imitates its own in `model`, by a linear map and a small network for what that leaves.

    A slow plant settles over hundreds of logged steps, too many to backpropagate through at every update.
    Tensors are [members, rows, size]. A `point` is the state columns followed by the model's memory.
    """

    in_use: Tensor  # the rest of a point only repeats this, and would give the linear map modes that never settle
    used_inputs: Tensor
    linear: Tensor
    residual_std: Tensor

    def __init__(self, model: Model, period: int) -> None:
        super().__init__()
        self.model, self.period = model, period
        self.states = len(model.network.states)
        size = self.states + model.memory_size
        inputs = size + len(model.network.context) + model.spaces.action_size
        self.scale = Standardiser(inputs)
        self.net = MLP(MLPSpec((inputs, 48, 48, size), (model.members,), "silu"))
        self.register_buffer("in_use", model.network.in_use()[:, None])
        self.register_buffer("used_inputs", nn.functional.pad(self.in_use, (0, inputs - size), value=1.0))
        self.register_buffer("linear", torch.zeros(model.members, inputs + 1, size))
        self.register_buffer("residual_std", torch.zeros(size))
        self.to(model.device)
        if period > 1:
            self._fit(*self._experiments())
        self.requires_grad_(False)

    def point(self, state: State) -> Tensor:
        return torch.cat([state.observation[..., self.model.network.states], state.memory], -1)

    def observation(self, point: Tensor, replayed: Tensor) -> Tensor:
        """`replayed` is the context and set-points, in observation order."""
        return torch.cat([point[..., : self.states], replayed], -1).index_select(-1, self.model.order)

    def forward(self, point: Tensor, observation: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The point one period later, and the reward for a step taken now."""
        model = self.model
        if self.period == 1 or model.expression is None:
            upcoming = point.new_zeros(point.shape[1], 0, len(model.replayed))
            following, reward, _ = model.step(State(observation, point[..., self.states :], upcoming), action)
            assert reward is not None
            if self.period == 1:
                return self.point(following), reward
        else:
            reward = model.exact_reward(observation, action)
        inputs = self._standard(self._inputs(point, observation, action))
        linear = torch.baddbmm(self.in_use * point + self.linear[:, -1:], inputs, self.linear[:, :-1])
        return torch.addcmul(linear, self.net(inputs), self.residual_std), reward

    @torch.no_grad()
    def noise(self, point: Tensor, observation: Tensor, action: Tensor, copies: int) -> tuple[Tensor, Tensor]:
        """What the process adds to each point in this period, and what the sensors add to the reading after it."""
        model = self.model
        inputs = model.inputs(State(observation, point[..., self.states :], point), action)
        std = model.network.scales.observation.std[model.network.states]
        both = std * torch.stack(model.uncertainty.draw(*inputs, copies=copies))
        process, sensor = nn.functional.pad(both, (0, model.memory_size))
        return process * self.period**0.5, sensor

    def _standard(self, inputs: Tensor) -> Tensor:
        return self.scale(inputs) * self.used_inputs

    def _inputs(self, point: Tensor, observation: Tensor, action: Tensor) -> Tensor:
        return torch.cat([point, observation.index_select(-1, self.model.network.context), action], -1)

    @torch.no_grad()
    def _experiments(self) -> tuple[Tensor, Tensor]:
        """Inputs and changes, under held actions that range from the usual ones to the bounds."""
        model, usual = self.model, self.model.network.scales.action
        bounds = ActionScale(model.spaces.action_low, model.spaces.action_high).to(model.device)
        start = model.starts(_RUNS, _PERIODS * self.period + 1, anywhere=True)
        shape = (_RUNS, model.spaces.action_size)
        level, boldness, haste = (
            usual.restore(usual.mean.new_empty(shape).normal_()),
            *usual.mean.new_empty(2, *shape).uniform_(),
        )
        # The first step clears the sensor noise from the start.
        state, action = model.step(start, level.clamp(bounds.low, bounds.high)).state, level
        inputs, changes, is_free = [], [], []
        wanted = self.in_use.index_fill(-1, torch.arange(self.states, device=model.device), 1)
        for _ in range(_PERIODS):
            fresh = level + 1.5 * boldness * bounds.radius * torch.randn_like(level)
            action = torch.where(torch.rand_like(level) < 0.1 + haste.square(), fresh, action).clamp(
                bounds.low, bounds.high
            )
            point = self.point(state)
            inputs.append(self._inputs(point, state.observation, action.expand(model.members, -1, -1)))
            for _ in range(self.period):
                state = model.step(state, action).state
            changes.append(self.point(state) * wanted - point * self.in_use)
            is_free.append(~model.at_limit(state.observation[..., model.network.states]).any(0))
        # The limit on predictions is no part of the plant.
        kept = free if (free := torch.cat(is_free)).sum() >= _RUNS else slice(None)
        return torch.cat(inputs, 1)[:, kept], torch.cat(changes, 1)[:, kept]

    def _fit(self, inputs: Tensor, changes: Tensor) -> None:
        used = self.used_inputs
        self.scale.fit(((inputs * used).sum(0) / used.sum(0).clamp(min=1)).cpu().numpy())
        inputs = self._standard(inputs)
        linear = Ridge(inputs, changes, _RIDGE)
        self.linear.copy_(torch.cat([linear.weight, linear.bias], 1))
        residuals = changes - linear(inputs)
        self.residual_std.copy_(residuals.std((0, 1)))
        # Columns that the linear map already gets right need no say in the network.
        targets = residuals / self.residual_std.clamp(min=1e-20)
        weights = self.residual_std / changes.std((0, 1)).clamp(min=1e-20)
        weights = weights / weights.max().clamp(min=1e-20)
        optimiser = Adam(self.net.parameters(), _RATE).to(inputs.device)
        for update in range(_UPDATES):
            optimiser.learning_rate.fill_(_RATE * (1 + math.cos(math.pi * update / _UPDATES)) / 2)
            rows = torch.randint(inputs.shape[1], (_BATCH_SIZE,), device=inputs.device)
            errors = nn.functional.smooth_l1_loss(
                self.net(inputs[:, rows]), targets[:, rows], reduction="none", beta=0.1
            )
            optimiser.minimise((errors * weights).mean((1, 2)))
