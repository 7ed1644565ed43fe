"""Runs policies inside a model, all in one batch, and measures how much of the result the data supports."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mbrl.dynamics.actuators import Actuators, pushed
from mbrl.dynamics.model import Model
from mbrl.dynamics.state import State
from mbrl.nets.controller import ActorController, Controller
from mbrl.nets.scaling import ActionScale
from mbrl.optim.device import seeded, threads
from mbrl.policies.functions import FunctionPolicy
from mbrl.policies.policy import Policy
from mbrl.selection.behaviour import BehaviourModel

MAX_STEPS = 10_000
_CHECK_EVERY = 5  # steps between measurements of doubt
_STARTS_AT_ONCE = 256
# In held-out 99th percentiles.
_TOLERATED_NOVELTY = 1.5
_TOLERATED_DISAGREEMENT = 5.0
_LARGEST_ERROR = 0.2  # error beyond this is mostly the system's own noise
_DEPARTURE_RISK = 0.05  # per step, for each unit of departure and of squared model error


@dataclass(frozen=True)
class Scenario:
    """The conditions under which policies are compared: by default, whole episodes from logged starts."""

    steps: int
    per_step: bool = False  # score mean reward, as for a plant that never stops
    noise: bool = False

    def draw(self, model: Model, count: int) -> tuple[State, Actuators | None]:
        """Starts, and the faults of the actuators in each run."""
        return model.starts(count, self.steps), None

    def move_cost(self, travel: Tensor) -> Tensor | float:
        """Reward lost for moving the actuators by `travel`, in shares of their ranges."""
        return 0.0

    def support(self, model: Model, state: State, action: Tensor, novelty: Tensor) -> Tensor:
        """The share of each row's reward that the model has grounds for."""
        doubt = torch.maximum(novelty / _TOLERATED_NOVELTY, model.disagreement(state, action) / _TOLERATED_DISAGREEMENT)
        return 1 / doubt.clamp(min=1)

    def floor(self, model: Model) -> Tensor:
        """What an unsupported step is worth: the log's mean. Less would forbid ever improving on a poor log."""
        return model.network.scales.reward.mean

    def error(self, model: Model) -> float:
        """The model's held-out error, as a share of the deviations that it predicts."""
        return min(math.sqrt((model.trust.one_step_nmse or 0) + (model.trust.reward_nmse or 0)), _LARGEST_ERROR)


def default_scenario(model: Model) -> Scenario:
    return Scenario(min(model.info.episode_steps, MAX_STEPS), model.info.one_long_log)


class Outcome(NamedTuple):
    """Scores are [policies, tracks, starts]."""

    returns: Tensor
    cautious_returns: Tensor  # less what was earned where the model has no grounds
    outside: Tensor  # share of the steps outside the data
    travel: Tensor  # mean move of the actuators per step, in shares of their ranges
    trajectory: Tensor  # [policies, checks, observation] from the first track and start

    @property
    def trajectory_stride(self) -> int:
        return _CHECK_EVERY

    def of(self, policies: Sequence[int]) -> "Outcome":
        return Outcome(*(part[list(policies)] for part in self))


class _Driver:
    """Steps one policy, or a stack of them, on [policies, rows, size] tensors."""

    def __init__(self, policy: Controller | FunctionPolicy, rows: int, device: torch.device) -> None:
        self.policy = policy
        self.stack = policy.net.spec.members if isinstance(policy, ActorController) else ()
        self.count = self.stack[0] if self.stack else 1
        self.state: Any
        if isinstance(policy, FunctionPolicy):
            self.state = policy.initial_state(rows)
        else:
            self.state = torch.zeros(*self.stack, rows, policy.state_size, device=device)

    def __call__(self, observation: Tensor, previous_action: Tensor) -> Tensor:
        if isinstance(self.policy, FunctionPolicy):
            seen, applied = observation[0].cpu().numpy().copy(), previous_action[0].cpu().numpy()
            chosen, self.state = self.policy.step(seen, applied, self.state)
            return torch.from_numpy(chosen)[None].to(observation)
        if not self.stack:
            observation, previous_action = observation[0], previous_action[0]
        action, self.state = self.policy(observation, previous_action, self.state)
        return action.float().view(self.count, *action.shape[-2:])


@torch.no_grad()
def simulate(
    policies: Sequence[Controller | FunctionPolicy],
    model: Model,
    scenario: Scenario,
    starts: int,
    seed: int,
    behaviour: BehaviourModel | None = None,
) -> Outcome:
    """Run every policy from the same starts. A stacked controller counts as its candidates.

    Without noise there is one track, the members' mean: a lone member's errors topple a walking robot that the mean
    keeps up. With noise, which averaging would shrink, each member has its own track. An episode is weighted by its
    chance of still running, rather than ended at random.

    A model of a narrow log keeps almost any policy on the log's course. So with a `behaviour`, each departure from it
    carries a risk that the real system has left the simulated course for good.
    """
    with seeded(seed, model.device), threads(1):
        return _simulate(policies, model, scenario, starts, behaviour)


def _simulate(
    policies: Sequence[Controller | FunctionPolicy],
    model: Model,
    scenario: Scenario,
    starts: int,
    behaviour: BehaviourModel | None,
) -> Outcome:
    tracks, spaces, device = model.members if scenario.noise else 1, model.spaces, model.device
    drivers = [_Driver(policy, tracks * starts, device) for policy in policies]
    edges = [0, *itertools.accumulate(driver.count for driver in drivers)]
    spans, count = list(zip(drivers, itertools.pairwise(edges), strict=True)), edges[-1]

    def by_policy(rows: Tensor) -> Tensor:
        return rows.view(tracks, count, starts, -1).transpose(0, 1).flatten(1, 2)

    def by_track(rows: Tensor) -> Tensor:
        return rows.view(count, tracks, starts, -1).transpose(0, 1).flatten(1, 2)

    state, actuators = scenario.draw(model, starts)
    repeated = torch.arange(starts, device=device).repeat(count)
    state, actuators = state.rows(repeated).expand(tracks), actuators and actuators.rows(repeated)
    bounds, floor = ActionScale(spaces.action_low, spaces.action_high).to(device), scenario.floor(model)
    per_range = torch.where(bounds.radius > 0, 0.5 / bounds.radius, 0) / spaces.action_size
    previous = torch.zeros(count, tracks * starts, spaces.action_size, device=device)
    running = torch.ones(tracks, count * starts, device=device)
    returns, cautious, outside, travel, length = torch.zeros(5, *running.shape, device=device)
    credit, on_course, trajectory = running.clone(), running.clone(), []
    risk = _CHECK_EVERY * _DEPARTURE_RISK * scenario.error(model) ** 2

    for step in range(scenario.steps):
        seen = by_policy(state.observation)
        asked = torch.cat([driver(seen[first:last], previous[first:last]) for driver, (first, last) in spans])
        if not spaces.discrete_actions:
            asked = asked.clamp(bounds.low, bounds.high)
            if step:
                travel.addcmul_(running, by_track((asked - previous).abs() @ per_range)[..., 0])
        previous, action = asked, by_track(asked)
        if actuators is not None:
            if not step:
                queue = action[..., None].expand(*action.shape, actuators.queue_length)
            action = actuators.felt(queue := pushed(queue, action), bounds)
        if step % _CHECK_EVERY == 0:
            novelty = model.novelty(state.observation, action)
            support, is_outside = scenario.support(model, state, action, novelty), (novelty > 1).float()
            trajectory.append(seen[:, 0])
            stays = (-risk * behaviour.divergence(state.observation, action)).exp() if behaviour else 1.0
            if model.spec.terminates:
                # Outside the data the model cannot see an episode end, and would pay a fallen robot for ever.
                credit = credit * stays * (1 - (1 - support).square())
                if running.max() < 1e-4:
                    break
            else:
                on_course = on_course * stays
                support = support * on_course
        state, reward, termination = model.step(state, action, noise=scenario.noise)
        assert reward is not None
        if not scenario.noise:
            state, reward, termination = state.mean().expand(1), reward.mean(0), termination.mean(0)
        returns.addcmul_(running, reward)
        cautious.addcmul_(running, cautious_reward(cautious_reward(reward, floor, support), 0.0, credit))
        outside.addcmul_(running, is_outside)
        length += running
        if model.spec.terminates:
            running = running * (1 - termination)

    cost, steps = scenario.move_cost(travel), scenario.steps if scenario.per_step else 1
    scores = ((returns - cost) / steps, (cautious - cost) / steps, outside / length, travel / length)
    returns, cautious, outside, travel = (score.view(tracks, count, starts).transpose(0, 1).cpu() for score in scores)
    return Outcome(returns, cautious, outside, travel, torch.stack(trajectory, 1).cpu())


def cautious_reward(reward: Tensor, floor: Tensor | float, support: Tensor) -> Tensor:
    """Reward above the floor counts only as far as it is supported."""
    return reward - (1 - support) * (reward - floor).clamp(min=0)


def simulate_policy(
    policy: Policy | FunctionPolicy, model: Model, episodes: int, seed: int
) -> tuple[np.ndarray, dict[str, Any]]:
    """One return per episode, and what else `evaluate` reports."""
    scenario, controller = default_scenario(model), policy.controller if isinstance(policy, Policy) else policy
    batches = [
        simulate([controller], model, scenario, min(_STARTS_AT_ONCE, episodes - first), seed + first)
        for first in range(0, episodes, _STARTS_AT_ONCE)
    ]
    returns, cautious, outside, travel = (
        torch.cat(parts, -1)[0].mean(0) for parts in list(zip(*batches, strict=True))[:4]
    )
    return returns.numpy(), {
        "per_step": scenario.per_step,
        "cautious_return": float(cautious.mean()),
        "outside_data": float(outside.mean()),
        "actuator_travel": float(travel.mean()),
        "model_verdict": model.trust.verdict,
    }
