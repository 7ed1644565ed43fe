"""Chooses among policies inside a model. The baseline stays unless a rival is credibly better."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mbrl.dynamics.model import Model
from mbrl.dynamics.scenario import Scenario
from mbrl.dynamics.trust import ranking_members
from mbrl.dynamics.windows import cycled
from mbrl.policies.functions import FunctionPolicy
from mbrl.policies.policy import Policy
from mbrl.runs.figures import Figure
from mbrl.selection.behaviour import BehaviourModel
from mbrl.selection.scores import confidence_interval
from mbrl.selection.scoring import Outcome, by_start, contender, simulate
from mbrl.selection.views import ranking_figure

_RANKING_STEPS = 12_800  # simulated for each policy, within these limits on the runs:
_RANKING_RUNS = (24, 64)
_CHECKING_FACTOR = 3  # times as many runs, which only two policies take
_STILL_IMPROVING = 0.03  # of the spread between the best and the worst candidate, or of the return itself


class Candidate(NamedTuple):
    """Any policy: a network, a planner or a callable."""

    name: str
    policy: Policy | FunctionPolicy
    snapshot: Policy | None = None  # from earlier in its training; it stands in if it is credibly better
    veto: str | None = None  # why it is listed but never run or chosen


class Gain(NamedTuple):
    """A rival's cautious return minus the baseline's, on the same starts. The interval excludes model bias."""

    mean: float
    interval: tuple[float, float] | None
    is_credible: bool


@dataclass
class Selection:
    candidates: list[Candidate]  # as given, with any snapshot that stood in as its policy
    rows: list[dict[str, Any]]  # in the same order
    chosen: int
    verdict: str
    found: dict[str, Any] = field(default_factory=dict)  # what the model says of the chosen one
    figure: Figure | None = None

    @classmethod
    def unranked(cls, candidates: Sequence[Candidate], chosen: int, verdict: str) -> "Selection":
        rows = [
            {"name": each.name, "chosen": index == chosen} | ({"dropped": True, "veto": each.veto} if each.veto else {})
            for index, each in enumerate(candidates)
        ]
        return cls(list(candidates), rows, chosen, verdict)


@dataclass(frozen=True)
class Judge:
    """A model on the CPU, and how policies are judged in it.

    Ranking and checking split the members and the starts between them, so that a lucky ranking does not count.
    """

    model: Model
    scenario: Scenario
    seed: int
    behaviour: BehaviourModel | None = None

    @property
    def margin(self) -> float:
        """That a rival must beat the baseline by."""
        steps = 1 if self.scenario.per_step else self.scenario.steps
        return self.scenario.error(self.model) * float(self.model.network.scales.reward.std) * steps

    def run(self, policies: Sequence[Policy | FunctionPolicy], *, checking: bool = False) -> Outcome:
        """Scores by distinct start."""
        members: Sequence[int] = ranking_members(self.model)
        pool = self.scenario.starts(self.model, self.seed)
        runs = int(np.clip(_RANKING_STEPS // self.scenario.steps, *_RANKING_RUNS))
        kept = min(runs, len(pool) // 2)
        if checking:
            members, runs = range(len(members), self.model.members) or members, _CHECKING_FACTOR * runs
        pool = pool[kept:] if checking else pool[: max(kept, 1)]
        starts = cycled(pool, runs) if self.scenario.noise else pool[:runs]  # without noise, a second run tells nothing
        model, contenders = self.model.subset(members), [*map(contender, policies)]
        *scores, trajectory = simulate(contenders, model, self.scenario, starts, self.seed + checking, self.behaviour)
        return Outcome._make([*(by_start(score, len(pool)) for score in scores), trajectory])


def select(candidates: Sequence[Candidate], baseline: int, judge: Judge) -> Selection:
    """Rank the candidates, then check the leader against the baseline. Of those that tie, the earlier leads."""
    running = [index for index, each in enumerate(candidates) if not each.veto]
    snapshots = {index: snapshot for index in running if (snapshot := candidates[index].snapshot)}
    every = judge.run([*(candidates[index].policy for index in running), *snapshots.values()])
    final = {index: place for place, index in enumerate(running)}
    early = {index: place for place, index in enumerate(snapshots, len(running))}
    cautious, margin, candidates, places = every.cautious_returns, judge.margin, list(candidates), dict(final)
    for index, snapshot in snapshots.items():
        # A snapshot must earn its place, since the finished candidate is usually the better one.
        if index != baseline and gain(cautious[early[index]], cautious[final[index]], margin / 2).is_credible:
            candidates[index], places[index] = candidates[index]._replace(policy=snapshot), early[index]
    score = dict(zip(running, scores(every)[list(places.values())].tolist(), strict=True))
    # Rivals share most of the model's error, so they tie only within a share of the margin.
    tied = max(score.values()) - judge.scenario.error(judge.model) * margin
    leader = next(index for index in (baseline, *running) if score[index] >= tied)

    pair = list(dict.fromkeys([leader, baseline]))
    fresh = judge.run([candidates[index].policy for index in pair], checking=True)
    checked = gain(fresh.cautious_returns[0], fresh.cautious_returns[-1], margin) if leader != baseline else None
    chosen = leader if checked and checked.is_credible else baseline
    found = table_row(fresh, pair.index(chosen)) | {"per_step": judge.scenario.per_step}
    found["ci95"] = confidence_interval(fresh.returns[pair.index(chosen)].double().mean(0).numpy())
    if checked:
        found["gain"] = {"of": candidates[leader].name, "mean": checked.mean, "ci95": checked.interval}
    outcome = every.of(list(places.values()))
    if chosen in early:
        returns = outcome.returns.mean((1, 2))
        size = max(float(returns.max() - returns.min()), abs(float(every.returns[places[chosen]].mean())))
        found["still_improving"] = gain(
            cautious[final[chosen]], cautious[early[chosen]], _STILL_IMPROVING * size
        ).is_credible

    said = _verdict(candidates[leader].name, candidates[baseline].name, checked, judge.model)
    selection = Selection.unranked(candidates, chosen, said)
    for index, place in places.items():
        selection.rows[index] |= table_row(every, place)
    selection.found = found
    selection.figure = ranking_figure([candidates[index].name for index in running], outcome, judge.model.spaces)
    return selection


def gain(rival: Tensor, baseline: Tensor, margin: float = 0.0) -> Gain:
    """From [tracks, starts] scores. Credible: clear of zero by its interval, above the margin, and on every track."""
    difference = (rival - baseline).double()
    mean, interval = float(difference.mean()), confidence_interval(difference.mean(0).numpy())
    is_clear = interval is not None and interval[0] > 0
    return Gain(mean, interval, is_clear and mean > margin and bool((difference.mean(1) > 0).all()))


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


def _verdict(rival: str, baseline: str, found: Gain | None, model: Model) -> str:
    """`found` is None when the baseline itself ranked first."""
    if found is None:
        return f"Kept {baseline}: the model cannot tell that any other candidate is better."
    if found.interval is None:
        return f"Kept {baseline}: {rival} ranks first, but the log has too few episodes to check that. Log more."
    low, high = found.interval
    said = f"{found.mean:+.4g} (95% interval {low:+.4g} to {high:+.4g}, excluding model bias)."
    if len(ranking_members(model)) == model.members:
        said += " The model has too few members to keep any for this check, so those that ranked made it too."
    if found.is_credible:
        return f"Chose {rival}: on fresh starts in the model it beats {baseline} by {said}"
    return f"Kept {baseline}: the model cannot tell that {rival} is better. On fresh starts it differs by {said}"
