"""The conditions under which a plant's controllers are trained and ranked."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mbrl.config.plant import PlantSettings
from mbrl.dynamics.actuators import Actuators
from mbrl.dynamics.model import Model
from mbrl.dynamics.response import StepResponse, step_response
from mbrl.dynamics.state import State
from mbrl.plants.dead_time import missed_dead_time
from mbrl.selection.scoring import MAX_STEPS, Scenario
from mbrl_datasets.dataset import Dataset

_PERIODS_PER_RISE = 20
_PERIODS_PER_DELAY = 3
_DELAY_MARGIN = 1.3
_GAIN_SPREAD = 0.25
_RISES_TO_SETTLE = 6  # the limit for a plant that integrates, or has a slow tail
_SETTLINGS_PER_RUN = 4
_LOGGED_SHARE = 0.25  # of the runs keep their logged set-points, which may ramp
_DISTURBANCE_DEVIATIONS = 3  # the limit, for an actuator whose bounds are far wider than its use
_MOVE_PRICE = 0.1  # by default a full move costs this many deviations of the reward, for one period
_RANGE_MARGIN = 0.5  # deviations


class Pace(NamedTuple):
    """In logged steps."""

    settling: int
    rise: int  # of the quickest loop
    period: int


def pace(response: StepResponse) -> Pace:
    """From each actuator's strongest step response: the quickest sets the period, and the slowest the settling time."""
    curves = response.relative.mean(1).abs().amax(-1)
    peaks = curves.amax(0)
    # A plant that integrates has no final value, so one deviation of the state counts as having risen too.
    rises = 1 + (curves >= (0.63 * peaks).clamp(max=1)).int().argmax(0)[peaks >= 0.1 * peaks.max()]
    settling = min(response.settling_steps or len(curves), _RISES_TO_SETTLE * int(rises.max()))
    return Pace(settling, int(rises.min()), max(1, round(int(rises.min()) / _PERIODS_PER_RISE)))


def is_plant(model: Model, settings: PlantSettings) -> bool:
    if model.spaces.discrete_actions:
        return False
    if settings.plant is not None:
        return settings.plant
    is_process = model.info.one_long_log or model.info.step_seconds is not None or len(model.replayed) > 0
    return is_process and not model.spec.terminates


def logged_range(model: Model) -> tuple[Tensor, Tensor]:
    """Of the state columns, with a margin."""
    states = model.network.states
    low, high = model.windows.observations[:, -1, states].aminmax(dim=0)
    margin = _RANGE_MARGIN * model.network.scales.observation.std[states]
    return low - margin, high + margin


@dataclass(frozen=True, kw_only=True)
class PlantScenario(Scenario):
    """Logged starts and context, new set-points, noisy sensors, and on each input an offset, a gain and a delay."""

    pace: Pace
    disturbance: float
    delays: tuple[float, ...]  # the most steps by which each actuator is late
    move_penalty: float
    state_range: tuple[Tensor, Tensor]

    def draw(self, model: Model, count: int) -> tuple[State, Actuators]:
        state, spaces = model.starts(count, self.steps, anywhere=self.per_step), model.spaces
        if columns := spaces.columns("setpoint"):
            resampled = model.with_setpoints(state, self._setpoints(model, count, columns))
            kept = torch.arange(count, device=model.device) % round(1 / _LOGGED_SHARE) == 0
            state = State(
                torch.where(kept[:, None], state.observation, resampled.observation),
                state.memory,
                torch.where(kept[:, None, None], state.upcoming, resampled.upcoming),
            )
        usual = model.network.scales.action
        ranges = usual.std.new_tensor(spaces.action_high) - usual.std.new_tensor(spaces.action_low)
        largest = torch.minimum(self.disturbance * ranges, _DISTURBANCE_DEVIATIONS * usual.std)
        gain, offset, delay = torch.rand(3, count, spaces.action_size, device=model.device)
        gain = 1 + _GAIN_SPREAD * (2 * gain - 1)
        offset = largest * (2 * offset - 1) + (1 - gain) * usual.mean
        return state, Actuators(gain, offset, delay * delay.new_tensor(self.delays))

    def _setpoints(self, model: Model, count: int, columns: list[int]) -> Tensor:
        """Steps between levels. Each lies on a line through two logged rows, so that several stay feasible together."""
        logged, device = model.windows.observations[:, -1, columns], model.device
        dwell = self.pace.settling * (0.5 + 1.5 * torch.rand(count, 1, device=device))
        level = (torch.arange(self.steps + 1, device=device) / dwell + torch.rand_like(dwell)).long()
        shape = (count, int(level.max()) + 1)
        first, second = logged[torch.randint(len(logged), (2, *shape), device=device)]
        levels = torch.lerp(first, second, 0.6 * torch.rand(*shape, 1, device=device) - 0.3)
        levels += _unlogged_spread(model, columns) * torch.randn_like(levels)
        return levels.take_along_dim(level[..., None], 1)

    def move_cost(self, travel: Tensor) -> Tensor:
        return self.move_penalty * travel

    def floor(self, model: Model) -> Tensor:
        return model.reward_range[0]

    def error(self, model: Model) -> float:
        """None: the model's error is played out as noise and actuator faults."""
        return 0.0

    def support(self, model: Model, state: State, action: Tensor, novelty: Tensor) -> Tensor:
        """Only the logged range counts. A controller's log is a thin sheet, which every better controller leaves."""
        if model.expression is None:  # but a learned reward holds only on that sheet
            return super().support(model, state, action, novelty)
        states = state.observation[..., model.network.states]
        inverse_std = model.network.scales.observation.inverse_std[model.network.states]
        return 1 / (1 + ((states - states.clamp(*self.state_range)) * inverse_std).square().sum(-1))


def _unlogged_spread(model: Model, setpoints: list[int]) -> Tensor:
    """A set-point that the log never moved takes the deviation of the state that stayed around it."""
    scale, states = model.network.scales.observation, model.network.states
    distances = ((scale.mean[setpoints, None] - scale.mean[states]).abs() / scale.std[states]).nan_to_num(torch.inf)
    distance, nearest = distances.min(1)
    return scale.std[states][nearest] * (distance < 1) * (scale.std[setpoints] == 0)


def plant_scenario(
    model: Model, settings: PlantSettings | None = None, dataset: Dataset | None = None
) -> PlantScenario | None:
    """None if the model is not of a plant. Only the dataset can show dead time that the model has missed."""
    settings = settings or PlantSettings()
    if not is_plant(model, settings):
        return None
    response = step_response(model)
    settling, rise, period = pace(response)
    missed = np.zeros(model.spaces.action_size) if dataset is None else missed_dead_time(dataset, response, rise)
    # Acting much more often than the dead time gains nothing.
    period = settings.control_period or max(period, round(missed.min() / _PERIODS_PER_DELAY))
    steps = min(_SETTLINGS_PER_RUN * max(settling, 10 * period), MAX_STEPS)
    endless = model.info.one_long_log or model.info.episode_steps > 2 * steps
    usual_penalty = _MOVE_PRICE * period * float(model.network.scales.reward.std)
    return PlantScenario(
        steps if endless else model.info.episode_steps,
        endless,
        noise=True,
        pace=Pace(settling, rise, period),
        disturbance=settings.disturbance,
        delays=tuple(period / 2 + _DELAY_MARGIN * missed),
        move_penalty=usual_penalty if settings.move_penalty is None else settings.move_penalty,
        state_range=logged_range(model),
    )
