"""Fits a one-step model, tries history where the evidence calls for it, and checks the winner on held-out rows."""

import logging

import msgspec
import numpy as np
import torch

from mbrl.config.dynamics import DynamicsConfig
from mbrl.dynamics import replaying
from mbrl.dynamics.calibration import calibrate, narrow_noise, remember_data, residuals, split_noise
from mbrl.dynamics.holdout import hold_out
from mbrl.dynamics.linear import dead_times, share_explained_by_history
from mbrl.dynamics.model import Model
from mbrl.dynamics.replaying import Evidence
from mbrl.dynamics.response import doubtful_actuators
from mbrl.dynamics.schedule import FitSchedule, history_schedules, one_step_schedule
from mbrl.dynamics.spheres import find_spheres
from mbrl.dynamics.training import Trainer
from mbrl.dynamics.trust import assess
from mbrl.dynamics.windows import room, subsample
from mbrl.optim.loop import Diverged
from mbrl.runs.job import Job
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.errors import MbrlError

log = logging.getLogger(__name__)

_FEWEST_TRANSITIONS = 20
_EXACT = 0.005  # a one-step error that leaves history nothing to explain
_NOISY = 0.02
_WORTH_TRYING = 0.1
_WORTH_KEEPING = 0.9
_PAIRS = 2048
_SHORT_LOG = 5000


class Search:
    def __init__(self, dataset: Dataset, settings: DynamicsConfig, job: Job) -> None:
        _check_fittable(dataset, settings)
        self.dataset, self.settings, self.trainer = dataset, settings, Trainer(dataset, settings, job)
        self.held, self.by_episode = hold_out(dataset, settings.holdout, settings.seed)
        self.schedules, self.spheres = [one_step_schedule(dataset, settings)], find_spheres(dataset)
        self.candidates: list[dict[str, float]] = []

    def checked_model(self) -> tuple[Model, Evidence]:
        """A model that has not seen the held-out rows, with its trust and noise set from them."""
        dataset, settings = self.dataset, self.settings
        if settings.history:
            self.schedules = self._with_history(self._dead_times(self.trainer.new_model(self.schedules[0])))
        model, evidence = self._fit("dynamics", self.schedules)
        if (schedules := self._worth_trying(model, evidence)) is not None:
            log.info("There are signs of hidden state or sensor noise, so a model with history is fitted too.")
            try:
                rival = self._fit("history", schedules)
            except Diverged:
                log.info("That fit diverged, so the model has no history.")
            else:
                if self.candidates[1]["error"] < _WORTH_KEEPING * self.candidates[0]["error"]:
                    (model, evidence), self.schedules = rival, schedules
        if model.head is not None:
            self.trainer.outcomes("outcomes", model, ~self.held)
            evidence = replaying.gather_evidence(model, dataset, self.held)
        remember_data(model, dataset, ~self.held)
        model.trust = assess(model, dataset, self.held, evidence)
        if (model.trust.one_step_nmse or 0) > _NOISY:
            self.trainer.noise(model, evidence)
        calibrate(model, dataset, evidence.step)
        if model.history:
            split_noise(model, dataset, evidence.run)
        return model, evidence

    @property
    def learns_from_all_rows(self) -> bool:
        """A short log's held-out blocks may hold its only overflow or shutdown, which the model cannot do without."""
        return not self.by_episode and len(self.dataset) < _SHORT_LOG

    def complete(self, model: Model) -> None:
        """Finish the checked model, in place."""
        dataset = self.dataset
        if self.learns_from_all_rows:
            everything = np.ones(len(dataset), bool)
            self.trainer.dynamics("all-rows", model, self.schedules[-1], everything)
            self.trainer.outcomes("all-rows-outcomes", model, everything)
            remember_data(model, dataset, everything)
            narrow_noise(model, dataset, replaying.one_step_sample(model, dataset, everything))
        if model.trust.usable and model.is_plant and (doubtful := doubtful_actuators(model, dataset)):
            reason = (
                f"The log does not fix the sign of the gain of {', '.join(doubtful)}, so it cannot support a "
                "controller. Run a step test: move the actuator or its set-point up and down, and log that."
            )
            model.trust = msgspec.structs.replace(model.trust, verdict="gain sign varies", reason=reason)

    def _fit(self, name: str, schedules: list[FitSchedule]) -> tuple[Model, Evidence]:
        spec = msgspec.structs.replace(schedules[0].spec, spheres=self.spheres)
        model = self.trainer.new_model(schedules[0]._replace(spec=spec))
        for stage, schedule in enumerate(schedules):
            self.trainer.dynamics(f"{name}-longer" if stage else name, model, schedule, ~self.held)
        evidence = replaying.gather_evidence(model, self.dataset, self.held)
        error = replaying.open_loop_errors(model, evidence.run)[0].numpy() + 1e-12
        # A geometric mean in which each doubling of the horizon counts alike.
        score = np.exp(np.average(np.log(error), weights=1 / np.arange(1, len(error) + 1)))
        if self.learns_from_all_rows:
            score = np.sqrt(score * self._long_run_error(model))
        self.candidates.append({"history": model.history, "rollout": sum(schedules[-1].strides), "error": float(score)})
        return model, evidence

    def _long_run_error(self, model: Model) -> float:
        """On the held-out rows of a run through the whole log, since its blocks are too short to show slow drift."""
        run = replaying.replay(model, self.dataset, *replaying.stretches(model, self.dataset, None))
        run = run._replace(known=run.known & torch.from_numpy(self.held[run.rows]))
        counts = run.known.sum(1)
        return float((replaying.open_loop_errors(model, run)[0] * counts).sum() / counts.sum().clamp(min=1)) + 1e-12

    def _worth_trying(self, model: Model, evidence: Evidence) -> list[FitSchedule] | None:
        if self.settings.history is not None or not self.settings.takes_history:
            return None
        if replaying.one_step_errors(model, evidence.step)[0] < _EXACT:
            return None
        delays = self._dead_times(model)
        if self.learns_from_all_rows:  # too few held-out rows for the cheap test, and the real one is cheap too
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
        weight = model.network.rate.reciprocal().nan_to_num(posinf=0).cpu()
        first, second = (
            residuals(model, replaying.one_step(model, self.dataset, at)) * weight for at in (rows, rows + 1)
        )
        correlation = (first * second).sum() / (first.norm() * second.norm()).clamp(min=1e-30)
        return float(correlation.clamp(max=0).square())

    def _dead_times(self, model: Model) -> tuple[int, ...]:
        return dead_times(model.network, self.dataset, ~self.held)

    def _with_history(self, delays: tuple[int, ...]) -> list[FitSchedule]:
        return history_schedules(self.dataset, self.settings, ~self.held, delays)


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
