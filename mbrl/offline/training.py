"""Trains the candidates of a recipe. One that diverges or loses the race is dropped, and the rest go on."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mbrl.dynamics.windows import subsample
from mbrl.offline.recipe import RACE_SHARE
from mbrl.offline.trainee import Trainee
from mbrl.offline.true_curves import TrueCurves
from mbrl.optim.device import seeded
from mbrl.optim.loop import Loop
from mbrl.policies.policy import Policy
from mbrl.runs.figures import Figure, Line, Panel
from mbrl.runs.job import Job
from mbrl.selection.behaviour import BehaviourModel, needs_behaviour
from mbrl.selection.select import Candidate, Judge, table_row

logger = logging.getLogger(__name__)

_PROBED_ROWS = 64
_LOST_THE_RACE = "it lost the race"


class Trained(NamedTuple):
    candidate: Candidate
    facts: dict[str, Any]  # for its row
    snapshot_updates: int
    seconds: float  # that its whole stack took


def survivors(racers: int) -> int:
    return max(1, racers // 2)


def train_candidates(
    trainees: Sequence[Trainee], judge: Judge | None, curves: TrueCurves | None, job: Job
) -> tuple[list[Trained], Judge | None]:
    """The candidates, baseline first, and the judge once it knows the log's clones."""
    loops = {trainee: make_loop(trainee, job) for trainee in trainees}

    def train(trainee: Trainee, until: int | None = None) -> None:
        loop, until = loops[trainee], trainee.calls if until is None else until
        tests = [stop for stop in TrueCurves.stops(trainee.calls) if loop.done <= stop <= until] if curves else []
        for stop in dict.fromkeys([*tests, until]):
            loop.run(stop, trainee.prepare)
            sound = _sound_policies(trainee, loop)
            if curves and stop in tests:
                curves.measure(sound, stop * loop.updates_per_call)

    baseline, *others = trainees
    train(baseline)
    if (label := baseline.learner.labels[0]) in loops[baseline].diverged:
        raise loops[baseline].failure(label)
    if judge and others:
        judge = with_clones(judge, baseline, loops[baseline])
    racers, lost = [each for each in trainees if each.spec.races], {}
    if judge and racers:
        for racer in racers:
            train(racer, round(RACE_SHARE * racer.calls))
        lost = _race({racer: loops[racer] for racer in racers}, judge, job)
    for trainee in others:
        if trainee.spec.name not in lost:
            train(trainee)
    job.plot("curves", curves_figure(loops.values()))  # now, to be drawn while the selection runs
    return [each for trainee in trainees for each in _trained(trainee, loops[trainee], lost)], judge


def make_loop(trainee: Trainee, job: Job) -> Loop:
    config, learner = trainee.spec.config, trainee.learner
    how = (learner.is_accelerable, config.precision, config.compile, learner.labels, learner.updates_per_call)
    with seeded(config.seed + 1, trainee.task.device):  # the first weights took the seed itself
        return Loop(trainee.spec.name, trainee, trainee.update, trainee.calls, job, *how)


def _sound_policies(trainee: Trainee, loop: Loop) -> dict[str, Policy]:
    """Those that have not diverged. The last step follows the last loss, so each must also act on a few logged rows."""
    dataset, policies = trainee.task.dataset, trainee.policies()
    rows = dataset.observations[subsample(np.arange(len(dataset)), _PROBED_ROWS)]
    for label, policy in policies.items():
        actions, _ = policy.step(
            rows, np.zeros((len(rows), dataset.spaces.action_size)), policy.initial_state(len(rows))
        )
        if not np.isfinite(actions).all():
            loop.diverged.setdefault(label, "it diverged, and its actions are not finite")
    return {label: policy for label, policy in policies.items() if label not in loop.diverged}


def with_clones(judge: Judge, clones: Trainee, loop: Loop) -> Judge:
    if not needs_behaviour(judge.model, judge.scenario):
        return judge
    sound = [policy.controller for policy in _sound_policies(clones, loop).values()]
    return replace(judge, behaviour=BehaviourModel.of(sound, clones.task.dataset))


def _race(racers: Mapping[Trainee, Loop], judge: Judge, job: Job) -> dict[str, list[dict[str, Any]]]:
    """The losers' rows, by learner. A resumed run keeps its first answer, since the winners have moved on."""
    checkpoint = job.checkpoint("race")
    if (lost := checkpoint.load()) is None:
        rows = {}
        for racer in racers:
            outcome = judge.run(list(racer.policies().values()))
            rows[racer.spec.name] = [table_row(outcome, member) for member in range(len(outcome.returns))]
        order = sorted(rows, key=lambda name: -max(row["score"] for row in rows[name]))
        checkpoint.save(lost := {name: rows[name] for name in order[survivors(len(rows)) :]})
    logger.info("Dropped early: %s.", ", ".join(lost))
    return lost


def _trained(trainee: Trainee, loop: Loop, lost: Mapping[str, list[dict[str, Any]]]) -> Iterator[Trained]:
    rows, per_call = lost.get(trainee.spec.name), trainee.learner.updates_per_call
    snapshots = trainee.policies(early=True)
    for member, (label, policy) in enumerate(trainee.policies().items()):
        facts, veto = {"updates": loop.done * per_call}, None
        if label in loop.diverged:
            veto, facts["diverged"] = loop.diverged[label], True
            logger.warning("Dropped %s: %s. The others go on.", label, veto)
        elif rows:
            facts, veto = facts | rows[member], _LOST_THE_RACE
        candidate = Candidate(label, policy, snapshots[label], veto)
        yield Trained(candidate, facts, trainee.snapshot_call * per_call, loop.seconds)


def curves_figure(loops: Iterable[Loop]) -> Figure:
    panels = []
    for loop in loops:
        updates = np.array(loop.curves.get("call", [])) * loop.updates_per_call
        for name, values in loop.curves.items():
            if name != "call":
                curves = zip(loop.labels, np.transpose(values), strict=True)
                lines = [Line(label, updates, curve) for label, curve in curves if np.isfinite(curve).all()]
                panels.append(Panel(f"{loop.name}: {name.replace('_', ' ')}", "updates", "", lines))
    return Figure(panels, columns=min(3, len(panels)))
