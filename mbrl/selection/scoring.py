"""Runs policies inside a model, all in one batch on the CPU, and measures how much of the result the data supports."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mbrl.dynamics.actuators import Actuators, pushed
from mbrl.dynamics.model import Model
from mbrl.dynamics.rollout import rollout
from mbrl.dynamics.scenario import Scenario, default_scenario
from mbrl.dynamics.state import State
from mbrl.dynamics.windows import cycled
from mbrl.nets.controller import Controller
from mbrl.nets.scaling import ActionScale
from mbrl.optim.device import CPU, seeded, threads
from mbrl.policies.functions import FunctionPolicy
from mbrl.policies.policy import Policy
from mbrl.selection.behaviour import BehaviourModel
from mbrl.selection.scores import confidence_interval
from mbrl_datasets.metadata import Spaces

CHECK_EVERY = 5  # steps between measurements of doubt
_STARTS_AT_ONCE = 256
_DIVERGENCE_RISK = 0.05  # per step, for each unit of divergence from the log and of squared model error

Contender = Controller | FunctionPolicy


class Outcome(NamedTuple):
    """Scores are [policies, tracks, starts]."""

    returns: Tensor
    cautious_returns: Tensor  # less what was earned where the model has no grounds
    outside: Tensor  # share of the steps outside the data
    travel: Tensor  # mean move of the actuators per step, in shares of their ranges
    trajectory: Tensor  # [policies, checks, observation] from the first track and start

    def of(self, policies: Sequence[int]) -> "Outcome":
        return Outcome(*(part[list(policies)] for part in self))


def contender(policy: Policy | FunctionPolicy) -> Contender:
    return policy.controller if isinstance(policy, Policy) else policy


def by_start(scores: Tensor, distinct: int) -> Tensor:
    """Means over the runs of each `cycled` start. Runs that share a start are not independent evidence."""
    start = torch.arange(scores.shape[-1]) % distinct
    counts = start.bincount()
    return scores.new_zeros(*scores.shape[:-1], len(counts)).index_add(-1, start, scores) / counts


class _Drivers:
    """Steps every policy on its own block of the rows, and passes the actions through the actuators' faults."""

    def __init__(self, policies: Sequence[Contender], spaces: Spaces, rows: int, actuators: Actuators | None) -> None:
        self._policies, self._actuators, self._is_discrete = policies, actuators, spaces.discrete_actions
        # A callable numbers its choices as the environment does, and a model from 0.
        firsts = [spaces.discrete_start * isinstance(policy, FunctionPolicy) for policy in policies]
        self._first_choices = torch.tensor(firsts)[:, None, None]
        self._bounds = ActionScale(spaces.action_low, spaces.action_high)
        self._per_range = torch.where(self._bounds.radius > 0, 0.5 / self._bounds.radius, 0) / spaces.action_size
        self._states = [_first_state(policy, rows) for policy in policies]
        self._previous, self._is_first = torch.zeros(len(policies), rows, spaces.action_size), True
        self.move = torch.zeros(())  # of each row's last action, in shares of the ranges

    def __call__(self, state: State) -> Tensor:
        seen, tracks = _regrouped(state.observation, len(self._policies)), len(state.observation)
        steps = list(map(_step, self._policies, seen, self._previous, self._states))
        asked, self._states = torch.stack([action for action, _ in steps]).float(), [state for _, state in steps]
        if self._is_discrete:
            asked = asked - self._first_choices
        else:
            asked = asked.clamp(self._bounds.low, self._bounds.high)
            self.move = _regrouped((asked - self._previous).abs() @ self._per_range, tracks) * (not self._is_first)
        self._previous, action, is_first, self._is_first = asked, _regrouped(asked, tracks), self._is_first, False
        if self._actuators is None:
            return action
        queue = action[..., None].expand(*action.shape, self._actuators.queue_length) if is_first else self._queue
        self._queue: Tensor = pushed(queue, action)
        return self._actuators.felt(self._queue, self._bounds)


def _regrouped(rows: Tensor, groups: int) -> Tensor:
    """[tracks, policies · starts, ·] to [policies, tracks · starts, ·], or back."""
    return rows.unflatten(1, (groups, -1)).transpose(0, 1).flatten(1, 2)


def _first_state(policy: Contender, rows: int) -> Any:
    return policy.initial_state(rows) if isinstance(policy, FunctionPolicy) else torch.zeros(rows, policy.state_size)


def _step(policy: Contender, observation: Tensor, previous_action: Tensor, state: Any) -> tuple[Tensor, Any]:
    if isinstance(policy, Controller):
        return policy(observation, previous_action, state)
    action, state = policy.step(observation.numpy().copy(), previous_action.numpy(), state)
    return torch.from_numpy(action), state


@torch.no_grad()
def simulate(
    policies: Sequence[Contender],
    model: Model,
    scenario: Scenario,
    starts: Tensor,
    seed: int,
    behaviour: BehaviourModel | None = None,
) -> Outcome:
    """Run every policy from the same starts and with the same noise, so no score depends on the other policies.

    Without noise there is one track, the members' mean: a lone member's errors topple a walking robot that the mean
    keeps up. With noise, which averaging would shrink, each member has its own track. An episode is weighted by its
    chance of still running, rather than ended at random.

    A model of a narrow log keeps almost any policy on the log's course. So with a `behaviour`, each divergence from it
    carries a risk that the real system has left the simulated course for good.
    """
    tracks, count = model.members if scenario.noise else 1, len(policies)
    running, floor = torch.ones(tracks, count * len(starts)), scenario.floor(model)
    returns, cautious, outside, travel, length = torch.zeros(5, *running.shape)
    credit, on_course, trajectory = running.clone(), running.clone(), []
    risk = CHECK_EVERY * _DIVERGENCE_RISK * scenario.error(model) ** 2
    with seeded(seed, CPU), threads(1):
        start, actuators = scenario.draw(model, starts)
        repeated = torch.arange(len(starts)).repeat(count)
        start = start.rows(repeated).expand(tracks)
        act = _Drivers(policies, model.spaces, tracks * len(starts), actuators and actuators.rows(repeated))
        follow: Literal["each", "mean"] = "each" if scenario.noise else "mean"
        steps = rollout(model, start, act, scenario.steps, follow=follow, noise=scenario.noise, copies=count)
        for index, (state, action, _, _, reward, termination) in enumerate(steps):
            if index % CHECK_EVERY == 0:
                novelty = model.novelty(state.observation, action)
                support, is_outside = scenario.support(model, state, action, novelty), (novelty > 1).float()
                trajectory.append(state.observation[0, :: len(starts)])
                stays = (-risk * behaviour.divergence(state.observation, action)).exp() if behaviour else 1.0
                if model.spec.terminates:
                    # Outside the data the model cannot see an episode end, and would pay a fallen robot for ever.
                    credit = credit * stays * (1 - (1 - support).square())
                    if running.max() < 1e-4:
                        break
                else:
                    on_course = on_course * stays
                    support = support * on_course
            returns.addcmul_(running, reward)
            cautious.addcmul_(running, cautious_reward(cautious_reward(reward, floor, support), 0.0, credit))
            outside.addcmul_(running, is_outside)
            travel.addcmul_(running, act.move)
            length += running
            if model.spec.terminates:
                running = running * (1 - termination)

    cost, divisor = scenario.move_cost(travel), scenario.steps if scenario.per_step else 1
    scores = ((returns - cost) / divisor, (cautious - cost) / divisor, outside / length, travel / length)
    returns, cautious, outside, travel = (score.view(tracks, count, -1).transpose(0, 1) for score in scores)
    return Outcome(returns, cautious, outside, travel, torch.stack(trajectory, 1))


def cautious_reward(reward: Tensor, floor: Tensor | float, support: Tensor) -> Tensor:
    """Reward above the floor counts only as far as it is supported."""
    return reward - (1 - support) * (reward - floor).clamp(min=0)


def simulate_policy(
    policy: Policy | FunctionPolicy, model: Model, episodes: int, seed: int
) -> tuple[np.ndarray, dict[str, Any]]:
    """One return per episode, and what else `evaluate` reports."""
    scenario = default_scenario(model)
    pool = scenario.starts(model, seed)
    starts = cycled(pool, episodes).split(_STARTS_AT_ONCE)
    batches = [simulate([contender(policy)], model, scenario, part, seed) for part in starts]
    returns, cautious, outside, travel = (
        torch.cat(parts, -1)[0].mean(0) for parts in list(zip(*batches, strict=True))[:4]
    )
    return returns.numpy(), {
        "ci95": confidence_interval(by_start(returns.double(), len(pool)).numpy()),
        "per_step": scenario.per_step,
        "cautious_return": float(cautious.mean()),
        "outside_data": float(outside.mean()),
        "actuator_travel": float(travel.mean()),
        "model_verdict": model.trust.verdict,
    }
