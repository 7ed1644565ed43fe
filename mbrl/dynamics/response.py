"""Step responses, and whether a log fixes the sign of each actuator's gain."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mbrl.dynamics.linear import LinearModel, follows_feedback
from mbrl.dynamics.model import Model
from mbrl.dynamics.state import State
from mbrl_datasets.dataset import Dataset

_STARTS = 8
_FIRST_CHECK = 32
_LONGEST = 4096
_LONGEST_IF_FRAGILE = 128  # a system that can terminate rarely survives a held action for longer
_SETTLED = 0.05
_PERIODS_PER_RISE = 20
_RISES_TO_SETTLE = 6  # the limit for a plant that integrates, or has a slow tail
_PARTS = 8
_WITHIN_THE_LOG = 2.0  # deviations of the state
_LONGEST_DRAWN = 300
_TAIL = 0.025
_SIGNIFICANT = 2.4  # Student's t at 5%, for 8 parts


class StepResponse(NamedTuple):
    curves: Tensor  # [steps, members, actions, states], in each state's units for one unit of the action
    relative: Tensor  # the same in deviations of the state for one deviation of the action
    settling_steps: int | None  # until within 5% of the final values; None if the response does not settle

    @property
    def gains(self) -> Tensor:
        """[actions, states]."""
        return self.curves[-1].mean(0)


@torch.no_grad()
def step_response(model: Model, steps: int | None = None) -> StepResponse:
    """The effect of holding each continuous action half a deviation above its mean rather than below it.

    It is averaged over a few logged starts. Without `steps` it runs until it settles, within an episode's length.
    """
    scales, size, states = model.network.scales, model.spaces.action_size, model.network.states
    moves = torch.diag(scales.action.std / 2)
    actions = (scales.action.mean + torch.cat([moves, -moves])).repeat_interleave(_STARTS, 0)
    starts = model.starts(_STARTS, anywhere=True, generator=torch.Generator().manual_seed(0))
    state: State = starts.rows(torch.arange(_STARTS, device=model.device).repeat(2 * size))
    differences: list[Tensor] = []
    longest = steps or min(_LONGEST_IF_FRAGILE if model.spec.terminates else _LONGEST, model.info.episode_steps)
    until, settling = steps or _FIRST_CHECK, None
    while len(differences) < longest and settling is None:
        for _ in range(len(differences), min(until, longest)):
            state = model.step(state, actions).state
            up, down = state.observation[..., states].unflatten(1, (2, size, _STARTS)).mean(3).unbind(1)
            differences.append(up - down)
        relative = torch.stack(differences) * scales.observation.inverse_std[states]
        mean = relative.mean(1)
        away = ((mean - mean[-1]).abs() > _SETTLED * mean.abs().amax((0, 2))[:, None]).flatten(1).any(1)
        last_away = int(away.nonzero().max()) + 1 if away.any() else 0
        settled = max(last_away, _FIRST_CHECK // 8) < len(mean) / 2
        settling, until = last_away + 1 if settled else None, 2 * until
    if model.at_limit(state.observation[..., states]).any():
        settling = None  # only the limit on predictions stopped it
    curves = torch.stack(differences) * scales.action.inverse_std[:, None]
    return StepResponse(curves.cpu(), relative.cpu(), settling)


def doubtful_actuators(model: Model, dataset: Dataset, draws: Model | None) -> list[str]:
    """Those whose strongest effect could have either sign.

    An identified model's `draws` show that. Networks differ only by chance, so linear fits to parts of the log must
    agree with them. An actuator that only ever followed the state, as under control to one set-point, fits either sign.
    """
    network, steps = model.network, max(model.trust.horizon, 3)
    if draws:
        steps = min(pace(step_response(model)).settling, _LONGEST_DRAWN)
    members = step_response(draws or model, steps).relative
    # A held action can push the state far beyond the log, where members part ways whatever the gain.
    members[1:] *= (members[:-1].abs().amax((1, 3), keepdim=True) < _WITHIN_THE_LOG).cummin(0).values
    members = members.permute(2, 0, 3, 1).flatten(1, 2)  # [actions, ·, members]
    strongest = torch.arange(len(members)), members.square().mean(-1).argmax(1)
    tail = _TAIL if draws else 0.0
    doubtful = members[strongest].quantile(torch.tensor([tail, 1 - tail]), 1).prod(0) <= 0
    if not draws:
        part = np.arange(len(dataset)) * _PARTS // len(dataset)
        fits = [LinearModel(network, dataset, part != left).response(steps) for left in range(_PARTS)]
        linear = torch.stack(fits, 1).permute(2, 0, 3, 1).flatten(1, 2)[strongest]
        standard_error = linear.std(1, correction=0) * (_PARTS - 1) ** 0.5  # the jackknife's
        doubtful |= linear.mean(1).abs() <= _SIGNIFICANT * standard_error
    doubtful |= follows_feedback(network, dataset)
    # An actuator that never moved is left alone by every policy, unless there is no other.
    moved = network.scales.action.std.cpu() > 0
    doubtful &= moved | ~moved.any()
    return [name for name, doubt in zip(model.spaces.action_names, doubtful.tolist(), strict=True) if doubt]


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
