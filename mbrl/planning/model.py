"""A fitted model and a cost, as a planning problem."""

import torch
from torch import Tensor, nn

from mbrl.dynamics.model import Model
from mbrl.dynamics.state import State
from mbrl.nets.scaling import ActionScale
from mbrl.planning.problem import Problem
from mbrl_datasets.expression import RewardExpression


class PlanningModel(nn.Module):
    """One move holds an action for `hold` steps of the members' mean. Context and set-points stay as they are now.

    The planner's state is the standardised observation, the model's memory and, if it counts, the chance that the
    episode is still running.
    """

    cost_scale: Tensor

    def __init__(self, model: Model, cost: str | None, hold: int) -> None:
        super().__init__()
        self.model, self.hold = model, hold
        self.cost = None if cost is None else RewardExpression(cost)
        self.action_scale = ActionScale(model.spaces.action_low, model.spaces.action_high)
        # A user's cost goes on after a termination, which would otherwise be a way to stop paying it.
        self._ends = model.spec.terminates and cost is None
        self._parts = [model.spaces.observation_size, model.memory_size, int(self._ends)]
        self.state_size = sum(self._parts)
        self.register_buffer("cost_scale", torch.ones(()))

    @property
    def problem(self) -> Problem:
        return Problem(self.move, self.rough_cost)

    def pack(self, state: State, running: Tensor | None = None) -> Tensor:
        scale = self.model.network.scales.observation
        running = state.observation.new_ones(len(state.observation), self._parts[2]) if running is None else running
        return torch.cat([(state.observation - scale.mean) / self._unit, state.memory, running], -1)

    def unpack(self, packed: Tensor) -> tuple[State, Tensor]:
        standard, memory, running = packed.split(self._parts, -1)
        observation = torch.addcmul(self.model.network.scales.observation.mean, standard, self._unit)
        return State(observation, memory, packed.new_zeros(len(packed), 0, len(self.model.replayed))), running

    def move(self, packed: Tensor, unit_action: Tensor, steps: int | None = None) -> tuple[Tensor, Tensor]:
        """The state after the move, and its mean cost per step."""
        (state, running), action, costs = self.unpack(packed), self._raw(unit_action), []
        for _ in range(steps or self.hold):
            following, reward, termination = self.model.step(state, action)
            if self.cost is not None:
                costs.append(self.stated_cost(state.observation, action))
            else:
                assert reward is not None
                costs.append(-reward.mean(0) * running[:, 0] if self._ends else -reward.mean(0))
            if self._ends:
                running = running * (1 - termination.mean(0)[:, None])
            state = following.mean()
        return self.pack(state, running), torch.stack(costs).mean(0) / self.cost_scale

    def rough_cost(self, packed: Tensor, unit_action: Tensor) -> Tensor:
        """The cost of the move's first step, which a formula gives without running the model."""
        observation, action = self.unpack(packed)[0].observation, self._raw(unit_action)
        if self.cost is not None:
            return self.stated_cost(observation, action) / self.cost_scale
        if self.model.expression is not None:
            return -self.model.exact_reward(observation, action) / self.cost_scale
        return self.move(packed, unit_action, 1)[1]

    def stated_cost(self, observation: Tensor, action: Tensor) -> Tensor:
        assert self.cost is not None
        return self.cost.evaluate(self.model.spaces.by_name(observation, action), torch)

    @property
    def _unit(self) -> Tensor:
        """A set-point that the log never moved still has to reach the cost."""
        std = self.model.network.scales.observation.std
        return torch.where(std > 0, std, 1)

    def _raw(self, unit_action: Tensor) -> Tensor:
        """Unclipped, so that gradients do not vanish at a bound."""
        return torch.addcmul(self.action_scale.centre, unit_action, self.action_scale.radius)
