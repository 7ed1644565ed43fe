"""Identifies a state-space model from a dataset, and makes models of it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import msgspec
import numpy as np
import torch

from mbrl.config.dynamics import MAX_WINDOW
from mbrl.dynamics.core import Core
from mbrl.dynamics.model import Model
from mbrl.dynamics.replaying import open_loop_errors, replay
from mbrl.dynamics.schedule import FitSchedule, without_joint_reward
from mbrl.dynamics.state_space import StateSpace
from mbrl.dynamics.training import Trainer
from mbrl.dynamics.windows import Mask, room, subsample
from mbrl.nets.scaling import Standardiser
from mbrl.runs.cores import cpu_quota
from mbrl_datasets.dataset import Dataset

if TYPE_CHECKING:
    from mbrl.identification.least_squares import Fit
    from mbrl.identification.records import Records

_MOST_STATES, _MOST_INPUTS = 4, 10
_FEWEST_ROWS, _SHORTEST_RUN = 100, 30
_LONGEST_DELAY, _DELAYS_PER_RUN = 100, 8
_BACKTEST_RUNS, _BACKTEST_STEPS = 32, 1500


def suits_identification(dataset: Dataset) -> bool:
    spaces, runs = dataset.spaces, room(dataset, dataset.has_next)
    is_small = (
        len(spaces.columns("state")) <= _MOST_STATES
        and len(spaces.columns("context")) + spaces.action_size <= _MOST_INPUTS
    )
    is_long = dataset.has_next.sum() >= _FEWEST_ROWS and runs.max() >= _SHORTEST_RUN
    return bool(is_small and is_long and not spaces.discrete_actions)


class Identified:
    def __init__(self, trainer: Trainer, schedule: FitSchedule, scaled: Core, held: Mask) -> None:
        """`scaled` is any core that has this dataset's scales."""
        from mbrl.identification.identify import Identification  # Numba takes a while to import

        self._trainer, self._schedule = trainer, without_joint_reward(schedule)
        records = _records(trainer.dataset, scaled, held)
        threads = min(torch.get_num_threads(), cpu_quota())
        self._identification = Identification(records, self._backtest, trainer.settings.seed, threads)

    @property
    def simulates(self) -> bool:
        return self._identification.best.system.simulates

    def model(self, members: int) -> Model:
        return self._model_of(self._identification.draws(members))

    def complete(self, model: Model) -> Model:
        """Gives the model a core that has learned from all rows, and returns one with many more members."""
        self._identification.learn_from_all_rows()
        fits = self._identification.draws(max(model.members, self._identification.affordable_draws))
        draws, model.network = self._model_of(fits), self._model_of(fits[: model.members]).network
        shape = ("hidden", "hidden_states", "history", "lags")
        model.spec = msgspec.structs.replace(model.spec, **{name: getattr(model.network.spec, name) for name in shape})
        draws.windows.fit(self._trainer.dataset, draws.history)
        return draws.to(model.device)

    def _model_of(self, fits: Sequence["Fit"]) -> Model:
        from mbrl.identification.matrices import matrices

        taps = {source.key for fit in fits for source in fit.system.taps.values()}
        lags = tuple(max(age for at, age in taps if at == column) for column in range(fits[0].records.inputs.shape[1]))
        spec = msgspec.structs.replace(
            self._schedule.spec,
            family="statespace",
            members=len(fits),
            hidden=(max(len(fit.system.kinds) for fit in fits),),
            hidden_states=max(len(fit.system.starts) for fit in fits),
            history=MAX_WINDOW - 1 + max(lags),
            lags=lags,
        )
        model = self._trainer.new_model(self._schedule._replace(spec=spec)).cpu()
        core = model.network
        assert isinstance(core, StateSpace)
        core.load([matrices(fit, core.taps, MAX_WINDOW) for fit in fits])
        return model.to(self._trainer.device)

    def _backtest(self, fit: "Fit") -> float:
        dataset = self._trainer.dataset
        available = room(dataset, dataset.has_next)
        steps = min(_BACKTEST_STEPS, int(np.median(available[available > 0])))
        starts = subsample(np.flatnonzero(available >= steps), _BACKTEST_RUNS)
        model = self._model_of([fit])
        error = open_loop_errors(model, replay(model, dataset, starts, np.full_like(starts, steps)))[0].mean()
        return float(error.nan_to_num(1e9)) + 1e-12


def _records(dataset: Dataset, scaled: Core, held: Mask) -> "Records":
    """Each unbroken run's rows, and then its last next observation."""
    from mbrl.identification.records import Records

    available = room(dataset, dataset.has_next)
    rows = np.flatnonzero(available)
    ends = np.flatnonzero(available[rows] == 1) + 1
    scales, last = scaled.scales, rows[ends - 1]
    observations = np.insert(dataset.observations[rows], ends, dataset.next_observations[last], 0)
    rows = np.insert(rows, ends, last)

    def standard(values: np.ndarray, scale: Standardiser) -> np.ndarray:
        return (values - scale.mean.double().cpu().numpy()) * scale.inverse_std.double().cpu().numpy()

    seen, spaces = standard(observations, scales.observation), dataset.spaces
    inputs = np.hstack([standard(dataset.actions[rows], scales.action), seen[:, spaces.columns("context")]])
    longest = min(_LONGEST_DELAY, int(available.max()) // _DELAYS_PER_RUN)
    outputs, stops = np.ascontiguousarray(seen[:, spaces.columns("state")]), ends + 1 + np.arange(len(ends))
    return Records(outputs, inputs, ~held[rows], held[rows], stops, spaces.action_size, longest)
