"""Fits the candidates that the evidence calls for, and checks the winner on held-out rows."""

import logging
from typing import Any, NamedTuple

import msgspec
import numpy as np
import torch
from torch import Tensor

from mbrl.config.dynamics import DynamicsConfig
from mbrl.dynamics import replaying
from mbrl.dynamics.calibration import calibrate, narrow_noise, remember_data, residuals, split_noise
from mbrl.dynamics.holdout import hold_out
from mbrl.dynamics.identified import Identified, suits_identification
from mbrl.dynamics.limits import find_limits
from mbrl.dynamics.linear import dead_times, share_explained_by_history
from mbrl.dynamics.model import Model
from mbrl.dynamics.replaying import Evidence
from mbrl.dynamics.response import doubtful_actuators
from mbrl.dynamics.schedule import (
    FitSchedule,
    describe_data,
    history_schedules,
    one_step_schedule,
    steadying_schedule,
    without_joint_reward,
)
from mbrl.dynamics.spheres import find_spheres
from mbrl.dynamics.training import Trainer
from mbrl.dynamics.trust import assess
from mbrl.dynamics.wild import screen
from mbrl.dynamics.windows import room, subsample
from mbrl.optim.loop import Diverged
from mbrl.runs.job import Job
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.validation import list_rows

log = logging.getLogger(__name__)

_FEWEST_TRANSITIONS = 20
_EXACT = 0.005  # a one-step error that leaves history nothing to explain
_ROUNDING, _IMMATERIAL = 1e-8, 1e-5  # one-step errors
_NOISY = 0.02
_QUIET = 0.1
_WORTH_TRYING = 0.1
_WORTH_KEEPING = 0.9
_PAIRS = 2048
_SHORT_LOG = 5000


class Candidate(NamedTuple):
    model: Model
    schedules: list[FitSchedule]  # none if gradient descent did not fit it
    evidence: Evidence
    open_loop: float  # held-out errors
    one_step: Tensor  # for each column that moves


class Search:
    def __init__(self, dataset: Dataset, settings: DynamicsConfig, job: Job) -> None:
        _check_fittable(dataset, settings)
        self._info = describe_data(dataset)
        self._is_process = self._info.one_long_log or bool(dataset.spaces.columns("context", "setpoint"))
        dataset, self.wild_rows = screen(dataset, keeps_steps=self._is_process)
        if len(self.wild_rows):
            log.warning("The model leaves out wild values at %s.", list_rows(self.wild_rows))
        self.dataset, self.settings, self.trainer = dataset, settings, Trainer(dataset, settings, job)
        self.held, self.by_episode = hold_out(dataset, settings.holdout, settings.seed)
        first = one_step_schedule(dataset, settings)
        spec = msgspec.structs.replace(
            first.spec, spheres=find_spheres(dataset), limits=find_limits(dataset), noise_resampled=True
        )
        self.first = first._replace(spec=spec)
        self.schedules: list[FitSchedule] = []  # the winner's
        self.candidates: list[dict[str, Any]] = []
        self.identified: Identified | None = None  # if the winner is
        self.draws: Model | None = None  # many more members of it, for intervals

    def checked_model(self) -> tuple[Model, Evidence]:
        """A model that has not seen the held-out rows, with its trust and noise set from them."""
        dataset = self.dataset
        model, self.schedules, evidence, *_ = self._winner()
        model.info = self._info
        if model.head is not None:
            self.trainer.outcomes("outcomes", model, ~self.held)
            evidence = replaying.gather_evidence(model, dataset, self.held)
        remember_data(model, dataset, ~self.held)
        model.trust = assess(model, dataset, self.held, evidence)
        if (model.trust.one_step_nmse or 0) > _NOISY:
            self.trainer.noise(model, evidence)
        calibrate(model, dataset, evidence.step)
        if model.history and not self.identified:
            split_noise(model, dataset, evidence.run)
        return model, evidence

    def _winner(self) -> Candidate:
        """The simplest comes first, and each later one must be clearly better."""
        settings = self.settings
        if settings.history:
            return self._fit("dynamics", self._with_history(self._dead_times(self.trainer.new_model(self.first))))
        best = network = self._fit("dynamics", [self.first])
        is_free = settings.choice == "auto" and settings.history is None and settings.rollout is None
        if is_free and (network.one_step > _WORTH_KEEPING * (linear := self._least_squares()).one_step).all():
            best = linear
        is_exact = replaying.one_step_errors(best.model, best.evidence.step)[0] < _ROUNDING
        if is_free and self._is_process and not is_exact and suits_identification(self.dataset):
            log.info("Identifying a state-space model.")
            identified = Identified(self.trainer, self.first, best.model.network, self.held)
            rival = self._judged(identified.model(settings.members), [])
            # Under feedback only the one-step error is a fair test, but a simulator is not fitted to win that.
            runs_better = rival.open_loop < _WORTH_KEEPING * best.open_loop
            predicts_as_well = _WORTH_KEEPING * (rival.one_step / best.one_step).mean() < 1
            if runs_better if identified.simulates else predicts_as_well:
                best, self.identified = rival, identified
                if not (identified.simulates and self._is_short):
                    return best
        if (schedules := self._worth_trying(network)) is not None:
            log.info("There are signs of hidden state or sensor noise, so a model with history is fitted too.")
            rival = self._if_better("history", schedules, min(best, network, key=lambda one: one.open_loop))
            best = rival if rival.schedules is schedules else best
            self.identified = None if best.schedules else self.identified
        if is_free and best is network and self._drifts(network):
            start = network.model.subset(range(network.model.members))
            best = self._if_better("steadying", [steadying_schedule(self.first)], best, start)
        return best

    def _if_better(
        self, name: str, schedules: list[FitSchedule], best: Candidate, start: Model | None = None
    ) -> Candidate:
        try:
            rival = self._fit(name, schedules, start)
        except Diverged:
            log.info("The %s fit diverged, and is left out.", name)
            return best
        return rival if rival.open_loop < _WORTH_KEEPING * best.open_loop else best

    def _drifts(self, candidate: Candidate) -> bool:
        """Whether errors compound where there is too little noise for feedback to bias a rollout loss."""
        return (
            _EXACT < replaying.one_step_errors(candidate.model, candidate.evidence.step)[0] < _QUIET
            and len(candidate.evidence.run.rows) > 1
        )

    @property
    def _is_short(self) -> bool:
        return not self.by_episode and len(self.dataset) < _SHORT_LOG

    @property
    def learns_from_all_rows(self) -> bool:
        """A short log's held-out blocks may hold its only overflow, and a plant's many of its few set-point moves."""
        return self._is_short or self.identified is not None

    def complete(self, model: Model) -> None:
        """Finish the checked model, in place."""
        dataset, everything = self.dataset, np.ones(len(self.dataset), bool)
        if self.identified:
            self.draws = self.identified.complete(model)
        elif self._is_short and self.schedules:
            self.trainer.dynamics("all-rows", model, self.schedules[-1], everything)
        elif self._is_short:
            self.trainer.least_squares(model, everything)
        if self.learns_from_all_rows:
            remember_data(model, dataset, everything)
        if self._is_short:
            self.trainer.outcomes("all-rows-outcomes", model, everything)
            narrow_noise(model, dataset, replaying.one_step_sample(model, dataset, everything))
        if model.trust.usable and model.is_plant and (doubtful := doubtful_actuators(model, dataset, self.draws)):
            reason = (
                f"The log does not fix the sign of the gain of {', '.join(doubtful)}, so it cannot support a "
                "controller. Run a step test: move the actuator or its set-point up and down, and log that."
            )
            model.trust = msgspec.structs.replace(model.trust, verdict="gain sign varies", reason=reason)

    def _least_squares(self) -> Candidate:
        schedule = without_joint_reward(self.first)
        model = self.trainer.new_model(schedule._replace(spec=msgspec.structs.replace(schedule.spec, family="linear")))
        self.trainer.least_squares(model, ~self.held)
        return self._judged(model, [])

    def _fit(self, name: str, schedules: list[FitSchedule], start: Model | None = None) -> Candidate:
        model = start or self.trainer.new_model(schedules[0])
        for stage, schedule in enumerate(schedules):
            self.trainer.dynamics(f"{name}-longer" if stage else name, model, schedule, ~self.held)
        return self._judged(model, schedules)

    def _judged(self, model: Model, schedules: list[FitSchedule]) -> Candidate:
        evidence = replaying.gather_evidence(model, self.dataset, self.held)
        error = replaying.open_loop_errors(model, evidence.run)[0].numpy() + 1e-12
        # A geometric mean in which each doubling of the horizon counts alike.
        score = np.exp(np.average(np.log(error), weights=1 / np.arange(1, len(error) + 1)))
        if self._is_short:
            score = np.sqrt(score * self._long_run_error(model))
        change = model.network.scales.change.std.cpu()
        one_step = (evidence.step.error[0] / change.square())[change > 0] + _IMMATERIAL
        rollout = sum(schedules[-1].strides) if schedules else None
        listed = {"model": model.spec.family, "history": model.history, "rollout": rollout}
        self.candidates.append(
            listed | {"error": float(score), "one_step_nmse": replaying.one_step_errors(model, evidence.step)[0]}
        )
        return Candidate(model, schedules, evidence, float(score), one_step)

    def _long_run_error(self, model: Model) -> float:
        """On the held-out rows of a run through the whole log, since its blocks are too short to show slow drift."""
        run = replaying.replay(model, self.dataset, *replaying.stretches(model, self.dataset, None))
        run = run._replace(known=run.known & torch.from_numpy(self.held[run.rows]))
        counts = run.known.sum(1)
        return float((replaying.open_loop_errors(model, run)[0] * counts).sum() / counts.sum().clamp(min=1)) + 1e-12

    def _worth_trying(self, candidate: Candidate) -> list[FitSchedule] | None:
        model, evidence = candidate.model, candidate.evidence
        if self.settings.history is not None or not self.settings.takes_history:
            return None
        if replaying.one_step_errors(model, evidence.step)[0] < _EXACT:
            return None
        delays = self._dead_times(model)
        if self._is_short:  # too few held-out rows for the cheap test, and the real one is cheap too
            return self._with_history(delays)
        share = share_explained_by_history(model.network, self.dataset, evidence.training, evidence.step, delays)
        share = max(share, self._share_from_sensor_noise(model, evidence))
        return self._with_history(delays) if share > _WORTH_TRYING else None

    def _share_from_sensor_noise(self, model: Model, evidence: Evidence) -> float:
        """A misreading spoils two successive predictions in opposite ways, however nonlinear the system."""
        rows = evidence.step.rows[0]
        rows = subsample(rows[room(self.dataset, self.held)[rows] > 1], _PAIRS)
        if len(rows) < _FEWEST_TRANSITIONS:
            return 0.0
        network = model.network
        weight = (network.scales.change.std * network.state_scale).reciprocal().nan_to_num(posinf=0).cpu()
        first, second = (
            residuals(model, replaying.one_step(model, self.dataset, at)) * weight for at in (rows, rows + 1)
        )
        correlation = (first * second).sum() / (first.norm() * second.norm()).clamp(min=1e-30)
        return float(correlation.clamp(max=0).square())

    def _dead_times(self, model: Model) -> tuple[int, ...]:
        return dead_times(model.network, self.dataset, ~self.held)

    def _with_history(self, delays: tuple[int, ...]) -> list[FitSchedule]:
        return history_schedules(self.dataset, self.settings, self.first, ~self.held, delays)


def _check_fittable(dataset: Dataset, settings: DynamicsConfig) -> None:
    if not dataset.spaces.columns("state"):
        raise MbrlError("The dataset has no state column to predict. Import it with at least one --observation.")
    if (transitions := int(dataset.has_next.sum())) < _FEWEST_TRANSITIONS:
        raise MbrlError(
            f"Too little data: the dataset has {transitions} steps whose next observation is known, and a model needs "
            f"at least {_FEWEST_TRANSITIONS}. Log more."
        )
    if settings.history and not settings.takes_history:
        raise MbrlError(
            f"{settings.choice}'s equation has no hidden state, so it takes no history. Leave that setting out."
        )
