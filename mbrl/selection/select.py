"""Chooses among policies inside a model. The baseline stays unless a rival is credibly better."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from mbrl.dynamics.model import Model
from mbrl.nets.controller import Controller
from mbrl.policies.functions import FunctionPolicy
from mbrl.selection.behaviour import BehaviourModel
from mbrl.selection.scoring import Outcome, Scenario, simulate

Contender = Controller | FunctionPolicy

_RANKING_STEPS = 12_800  # simulated for each policy, within these limits on the starts:
_RANKING_STARTS = (24, 64)
_STUDENT_95 = 2.0  # for 60 or more starts
_USELESS_REWARD_NMSE = 0.9


def distrust(model: Model) -> str | None:
    """Why this model may not choose a policy, if it may not."""
    trust = model.trust
    if not model.has_reward:
        return "The model has no reward. Fit it to data that has one."
    if not trust.usable:
        return f"The model cannot be trusted: {trust.verdict}. {trust.reason}"
    if (trust.reward_nmse or 0) > _USELESS_REWARD_NMSE:
        return f"The model cannot predict the reward: its held-out error is {trust.reward_nmse:.0%} of the variance."
    return None


def ranking_members(model: Model) -> tuple[int, ...]:
    """The members that training and ranking may use. The rest are kept for checking the winner."""
    return tuple(range(model.members - 2 * model.members // 5))


@dataclass(frozen=True)
class Gain:
    """A rival's cautious return minus the baseline's, on the same starts. The interval excludes model bias."""

    mean: float
    low: float
    high: float
    is_credible: bool


def gain(rival: Tensor, baseline: Tensor, margin: float = 0.0) -> Gain:
    """From [tracks, starts] scores. Credible: clear of zero by its interval, above the margin, and on every track."""
    difference = (rival - baseline).double()
    by_start = difference.mean(0)
    mean, radius = float(by_start.mean()), _STUDENT_95 * float(by_start.std()) / math.sqrt(len(by_start))
    return Gain(mean, mean - radius, mean + radius, mean > max(radius, margin) and bool((difference.mean(1) > 0).all()))


class Bench:
    """A model as a test bench."""

    def __init__(self, model: Model, scenario: Scenario, seed: int) -> None:
        self.scenario, self.seed = scenario, seed
        used = ranking_members(model)
        self._ranking = model.subset(used)
        self._checking = model.subset(range(len(used), model.members) or used)
        error, steps = scenario.error(model), 1 if scenario.per_step else scenario.steps
        self.margin = error * float(model.network.scales.reward.std) * steps  # that a rival must beat the baseline by
        self.tie = error * self.margin  # among rivals, which share most of the model's error
        # A plant's error is played out instead, and a choice among discrete actions has no distance.
        self.needs_habit = error > 0 and not model.spaces.discrete_actions
        self.behaviour: BehaviourModel | None = None  # to be set once the log has been cloned
        fewest, most = _RANKING_STARTS
        self._starts = min(max(_RANKING_STEPS // scenario.steps, fewest), most)

    def rank(self, policies: Sequence[Contender]) -> Outcome:
        return simulate(policies, self._ranking, self.scenario, self._starts, self.seed, self.behaviour)

    def check(self, rival: Contender, baseline: Contender) -> tuple[Gain, Outcome]:
        """Score both again on fresh starts and unused members, so that a lucky ranking does not count."""
        outcome = simulate(
            [rival, baseline], self._checking, self.scenario, 3 * self._starts, self.seed + 1, self.behaviour
        )
        return gain(outcome.cautious_returns[0], outcome.cautious_returns[1], self.margin), outcome

    def leader(self, outcome: Outcome) -> int:
        """The first policy that the model cannot tell from the best. List them from the most to the least cautious."""
        found = scores(outcome)
        return int((found >= found.max() - self.tie).int().argmax())

    @staticmethod
    def interval(returns: Tensor) -> list[float]:
        found = gain(returns, torch.zeros(()))
        return [found.low, found.high]


def scores(outcome: Outcome) -> Tensor:
    """What policies are ranked by."""
    return outcome.cautious_returns.mean((1, 2)).nan_to_num(-torch.inf)


def table_row(outcome: Outcome, policy: int) -> dict[str, Any]:
    return {
        "estimated_return": float(outcome.returns[policy].mean()),
        "score": float(scores(outcome)[policy]),
        "outside_data": float(outcome.outside[policy].mean()),
        "actuator_travel": float(outcome.travel[policy].mean()),
    }


def verdict(rival: str, baseline: str, found: Gain | None) -> str:
    """`found` is None when the baseline itself ranked first."""
    if found is None:
        return f"Kept {baseline}: the model cannot tell that any other candidate is better."
    interval = f"{found.mean:+.4g} (95% interval {found.low:+.4g} to {found.high:+.4g}, excluding model bias)"
    if found.is_credible:
        return f"Chose {rival}: on fresh starts in the model it beats {baseline} by {interval}."
    return f"Kept {baseline}: the model cannot tell that {rival} is better. On fresh starts it differs by {interval}."
