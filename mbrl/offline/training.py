"""Trains the trainees of an offline run, and picks one candidate."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from mbrl.config.offline import OfflineConfig
from mbrl.offline.budget import RACE_SHARE, survivors
from mbrl.offline.figures import curves_figure
from mbrl.offline.trainee import Trainee
from mbrl.optim.loop import Loop
from mbrl.runs.job import Job
from mbrl.selection.behaviour import BehaviourModel
from mbrl.selection.scoring import Outcome
from mbrl.selection.select import Bench, gain, scores, table_row, verdict
from mbrl.selection.views import ranking_figure, ranking_table

logger = logging.getLogger(__name__)

_STILL_IMPROVING = 0.03  # of the spread between the best and the worst candidate, or of the return itself


class Candidate(NamedTuple):
    trainee: Trainee
    member: int
    early: bool = False

    @property
    def label(self) -> str:
        return self.trainee.learner.labels[self.member]

    @property
    def row(self) -> dict[str, Any]:
        return {"name": self.label, "updates": self.trainee.updates(self.early)}


@dataclass
class Result:
    chosen: Candidate
    verdict: str
    rows: list[dict[str, Any]]
    found: dict[str, Any] = field(default_factory=dict)  # what the model says of the chosen candidate
    candidates: list[Candidate] = field(default_factory=list)

    def summary(self) -> str:
        lines, found = [ranking_table(self.rows), self.verdict], self.found
        if found:
            lines.append(
                f"Expect a {'reward per step' if found['per_step'] else 'return'} near {found['estimated_return']:.5g} "
                f"({found['ci95'][0]:.5g} to {found['ci95'][1]:.5g}, excluding model bias); "
                f"{found['outside_data']:.0%} of its simulated steps lie outside the data."
            )
        if found.get("still_improving"):
            lines.append(f"It was still improving: try --updates {3 * self.chosen.trainee.updates()}.")
        return "\n".join(lines)


class Contest:
    """The first trainee's first member is the baseline. The last `racing` trainees may be dropped early."""

    def __init__(
        self, trainees: Sequence[Trainee], racing: int, bench: Bench | None, config: OfflineConfig, job: Job
    ) -> None:
        self.trainees, self._bench, self._job = list(trainees), bench, job
        self._racers = self.trainees[len(trainees) - racing :]
        self._dropped_rows: list[dict[str, Any]] = []
        self.loops = {
            trainee: Loop(
                trainee.name,
                trainee,
                trainee.update,
                trainee.calls,
                job,
                trainee.learner.is_accelerable,
                config.precision,
                config.compile,
            )
            for trainee in trainees
        }

    def run(self) -> Result:
        baseline = self.trainees[0]
        self._train(baseline)
        if self._bench and self._bench.needs_habit and baseline.algo == "bc" and len(self.trainees) > 1:
            self._bench.behaviour = BehaviourModel.of(baseline.controller(), baseline.task.dataset)
        if self._bench and len(self._racers) > 1:
            self._race(self._bench)
        for trainee in self.trainees[1:]:
            self._train(trainee)
        # Figures go out as soon as they are known, to be drawn while the work goes on.
        self._job.plot("curves", curves_figure(self.loops))
        candidates = _members(self.trainees)
        if self._bench is None:
            only = candidates[0]
            return Result(only, f"Trained {only.label}. No model has checked it.", [only.row | {"chosen": True}])
        return self._choose(self._bench, candidates)

    def _train(self, trainee: Trainee, until: int | None = None) -> None:
        self.loops[trainee].run(until, trainee.prepare)

    def _race(self, bench: Bench) -> None:
        checkpoint = self._job.checkpoint("race")
        if not (state := checkpoint.load()):
            for racer in self._racers:
                self._train(racer, round(RACE_SHARE * racer.calls))
            outcome, candidates = bench.rank([racer.controller() for racer in self._racers]), _members(self._racers)
            leaders = dict.fromkeys(
                candidates[index].trainee.name for index in scores(outcome).argsort(descending=True)
            )
            dropped = list(leaders)[survivors(len(self._racers)) :]
            rows = [
                candidate.row
                | table_row(outcome, index)
                | {"updates": round(RACE_SHARE * candidate.trainee.updates()), "chosen": False, "dropped": True}
                for index, candidate in enumerate(candidates)
                if candidate.trainee.name in dropped
            ]
            checkpoint.save(state := {"dropped": dropped, "rows": rows})
        logger.info("Dropped early: %s.", ", ".join(state["dropped"]))
        self.trainees = [trainee for trainee in self.trainees if trainee.name not in state["dropped"]]
        self._dropped_rows = state["rows"]

    def _choose(self, bench: Bench, finals: list[Candidate]) -> Result:
        count = len(finals)
        both = bench.rank([trainee.controller(early) for early in (False, True) for trainee in self.trainees])
        cautious = both.cautious_returns
        # A snapshot must earn its place, since the finished candidate is usually the better one. The baseline stays.
        is_early = [
            gain(cautious[count + index], cautious[index], bench.margin / 2).is_credible for index in range(count)
        ]
        is_early[0] = False
        candidates = [final._replace(early=early) for final, early in zip(finals, is_early, strict=True)]
        outcome = both.of([index + count * early for index, early in enumerate(is_early)])

        spaces = finals[0].trainee.task.dataset.spaces
        self._job.plot("candidates", ranking_figure([each.label for each in finals], outcome, spaces))

        leader = chosen = bench.leader(outcome)
        rival, baseline = (
            each.trainee.controller(each.early).select(each.member) for each in (candidates[leader], finals[0])
        )
        checked, fresh = bench.check(rival, baseline)
        if leader and not checked.is_credible:
            chosen = 0
        found = table_row(fresh, 0 if chosen else 1) | {"per_step": bench.scenario.per_step}
        found["ci95"] = bench.interval(fresh.returns[0 if chosen else 1])
        if leader:
            found["gain"] = {"of": candidates[leader].label, "mean": checked.mean, "ci95": [checked.low, checked.high]}
        late_gain = gain(cautious[chosen], cautious[count + chosen], _STILL_IMPROVING * _scale(outcome, chosen))
        found["still_improving"] = late_gain.is_credible

        rows = [
            candidate.row | table_row(outcome, index) | {"chosen": index == chosen}
            for index, candidate in enumerate(candidates)
        ]
        said = verdict(candidates[leader].label, finals[0].label, checked if leader else None)
        said = said if count > 1 else f"Trained {finals[0].label}."
        return Result(candidates[chosen], said, rows + self._dropped_rows, found, candidates)


def _members(trainees: Sequence[Trainee]) -> list[Candidate]:
    return [Candidate(trainee, member) for trainee in trainees for member in range(len(trainee.learner.labels))]


def _scale(outcome: Outcome, chosen: int) -> float:
    values = outcome.returns.mean((1, 2))
    return float(torch.maximum(values.max() - values.min(), values[chosen].abs()))
