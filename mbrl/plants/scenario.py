"""The conditions under which a plant's controllers are trained and ranked."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mbrl.dynamics.actuators import Actuators
from mbrl.dynamics.model import Model
from mbrl.dynamics.response import Pace
from mbrl.dynamics.scenario import Scenario
from mbrl.dynamics.state import State

_GAIN_SPREAD = 0.25
_LOGGED_SHARE = 0.25  # of the runs keep their logged set-points, which may ramp
_DISTURBANCE_DEVIATIONS = 3  # the limit, for an actuator whose bounds are far wider than its use
_RANGE_MARGIN = 0.5  # deviations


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

    def draw(self, model: Model, starts: Tensor) -> tuple[State, Actuators]:
        state, spaces, count = super().draw(model, starts)[0], model.spaces, len(starts)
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
