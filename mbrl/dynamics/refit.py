"""A model that is refitted, warm, as real steps arrive."""

from typing import Any

import msgspec
import numpy as np

from mbrl.config.dynamics import DynamicsConfig, EnsembleConfig
from mbrl.dynamics.calibration import calibrate, remember_data, remember_range, split_noise
from mbrl.dynamics.model import Model
from mbrl.dynamics.replaying import one_step, one_step_errors, replay, reward_error, segments
from mbrl.dynamics.schedule import describe_data, one_step_schedule
from mbrl.dynamics.spec import ModelSpec
from mbrl.dynamics.training import Trainer
from mbrl.dynamics.windows import subsample
from mbrl.nets.weights import get_weights, set_weights
from mbrl.optim.device import resolve_device
from mbrl.runs.job import silent_job
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.errors import MbrlError

_BLOCK, _PERIOD = 4, 40  # rows 36 to 39 of every 40 are held out, however the dataset grows
_WARM_SHARE = 0.3  # of a first fit's updates
_WARM_RATE = 0.5
_CHECK_ROWS = 2048
_ROLLOUT = 16  # for a given model that has history


def _lacks_outputs(spec: ModelSpec, needed: ModelSpec) -> bool:
    return needed.terminates > spec.terminates or (spec.reward == "none" and needed.reward != "none")


class Refitter:
    """Each dataset given to `refit` must extend the one before. Read `model` again after each call."""

    def __init__(self, settings: DynamicsConfig | None = None, model: Model | None = None) -> None:
        """`model` is a warm start. It is copied, and keeps its family, sizes and scales.

        One that gradient descent did not fit is no start for it.
        """
        model = None if model is None or model.spec.family in ("statespace", "linear") else model
        self.settings = settings or EnsembleConfig()
        self.device = resolve_device(self.settings.device)
        self._model = None if model is None else model.subset(range(model.members)).to(self.device)
        self._scaled_rows = 0 if model is None else None  # rows that the scales came from; None keeps them
        self.metrics: dict[str, Any] = {}

    @property
    def model(self) -> Model:
        assert self._model is not None, "call refit first"
        return self._model

    def refit(self, dataset: Dataset, updates: int | None = None) -> float:
        """Returns the held-out one-step error. `metrics` has it too, beside the reward's and the baseline's."""
        rows = len(dataset)
        held = np.arange(rows) % _PERIOD >= _PERIOD - _BLOCK
        checked = subsample(np.flatnonzero(held & dataset.has_next), _CHECK_ROWS)
        if len(checked) < 2:
            raise MbrlError(f"{rows} steps are too few to fit a model to. Gather at least {_PERIOD} first.")
        settings = msgspec.structs.replace(self.settings, seed=self.settings.seed + rows)
        trainer, schedule = Trainer(dataset, settings, silent_job()), one_step_schedule(dataset, settings)
        if self._model is None or _lacks_outputs(self._model.spec, schedule.spec):
            self._model, self._scaled_rows = trainer.new_model(schedule), rows
            schedule = schedule._replace(updates=max(schedule.updates, updates or 0))
        else:
            warm = updates or max(1, round(_WARM_SHARE * schedule.updates))
            schedule = schedule._replace(updates=warm, learning_rate=_WARM_RATE * schedule.learning_rate)
            if self._scaled_rows and rows >= 2 * self._scaled_rows:
                self._model.cpu().network.fit_scales(dataset)
                self._scaled_rows = rows
        model = self._model.to(self.device)
        model.info = describe_data(dataset)
        remember_range(model, dataset, explores=True)
        trainer.dynamics(
            "dynamics", model, schedule._replace(strides=(1,) * _ROLLOUT) if model.history else schedule, ~held
        )
        trainer.outcomes("outcomes", model, ~held, schedule)
        remember_data(model, dataset, ~held)
        step = one_step(model, dataset, checked)
        calibrate(model, dataset, step)
        if model.history:
            split_noise(model, dataset, replay(model, dataset, *segments(model, dataset, held)))
        nmse, baseline = one_step_errors(model, step)
        self.metrics = {
            "one_step_nmse": nmse,
            "one_step_baseline": baseline,
            "reward_nmse": reward_error(dataset, step),
        }
        return nmse

    @property
    def state(self) -> dict[str, Any]:
        """NumPy arrays and JSON values, for a checkpoint."""
        model = self._model and {"config": self._model.config(), "weights": get_weights(self._model)}
        return {"model": model, "scaled_rows": self._scaled_rows, "metrics": self.metrics}

    @state.setter
    def state(self, state: dict[str, Any]) -> None:
        self._scaled_rows, self.metrics, self._model = state["scaled_rows"], state["metrics"], None
        if state["model"]:
            self._model = Model.from_config(state["model"]["config"])
            set_weights(self._model, state["model"]["weights"])
            self._model.to(self.device)
