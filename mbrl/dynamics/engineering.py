"""What a control engineer checks: gains, time constants, dead times and frequency responses, each with an interval."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from mbrl.dynamics.local import Array, LocalModel, local_models, operating_points
from mbrl.dynamics.model import Model

LEVELS = {"low": 0.15, "middle": 0.5, "high": 0.85}  # quantiles of the first state column
_TAIL = 0.05
_LONGEST = 4096  # steps of a response
_FREQUENCIES = 48
_EARLY, _LATE = 1 - np.exp(-1 / 3), 1 - np.exp(-1)  # shares of the final value, a third and one time constant on
_UNDERSHOOT = 0.05  # of the final value; a state that only imitates a short dead time dips less
_FORM_ERROR = 0.05  # no draw shows what all of the structures lack


@torch.no_grad()
def describe_plant(draws: Model) -> dict[str, Any]:
    """From an identified model with many members. Times are in seconds if the log has them, and otherwise in steps."""
    draws, spaces = draws.cpu(), draws.spaces
    points, seconds = operating_points(draws, list(LEVELS.values())), draws.info.step_seconds or 1.0
    members = [local_models(draws.subset([member]), points) for member in range(draws.members)]
    radians = np.geomspace(2 * np.pi / max(draws.info.episode_steps, 4), np.pi, _FREQUENCIES)
    states = [spaces.observation_names[column] for column in spaces.columns("state")]
    described = []
    for level, locals_ in zip(LEVELS, zip(*members, strict=True), strict=True):
        largest = np.array([np.abs(local.poles()).max(initial=0) for local in locals_])
        curves = _step_responses(locals_, min(_LONGEST, draws.info.episode_steps))
        responses = np.array([local.frequency_response(np.r_[1e-9, radians]) for local in locals_])
        # One that runs away has no gain, but it has a direction.
        gains = np.where(largest[:, None, None] < 1, responses[:, 0].real, np.copysign(np.inf, curves[-1]))
        early, late = (_reaches(curves, share * gains) for share in (_EARLY, _LATE))
        with np.errstate(invalid="ignore", divide="ignore"):
            lags = np.where(np.isfinite(late), 1.5 * (late - early), np.inf)
            delays = np.where(np.isfinite(late), (late - lags).clip(0), np.nan)
            inverse = (curves / gains).min(0) < -_UNDERSHOOT
        paths = [
            {
                "action": action,
                "state": state,
                "gain": _interval(gains[:, row, column], _FORM_ERROR),
                "time_constant": _interval(seconds * lags[:, row, column], _FORM_ERROR),
                "dead_time": _interval(seconds * delays[:, row, column], least=seconds / 2),
                "inverse_response": float(inverse[:, row, column].mean()),
                "magnitude": _interval(np.abs(responses[:, 1:, row, column]), _FORM_ERROR),
                "phase": _interval(np.degrees(_phases(responses[:, 1:, row, column]))),
            }
            for column, action in enumerate(spaces.action_names)
            for row, state in enumerate(states)
        ]
        middle = np.median([np.r_[local.observation, local.action] for local in locals_], 0).tolist()
        described.append(
            {
                "level": level,
                "at": dict(zip((*spaces.observation_names, *spaces.action_names), middle, strict=True)),
                "unstable": float((largest >= 1).mean()),
                "growth_rate": _interval(np.log(largest.clip(1e-9)) / seconds),
                "paths": paths,
            }
        )
    unit = "s" if draws.info.step_seconds else "step"
    return {"time_unit": unit, "frequencies": (radians / seconds).tolist(), "operating_points": described}


def _step_responses(locals_: Sequence[LocalModel], steps: int) -> Array:
    """[steps + 1, members, states, actions]. The steps known so far double in each round."""
    responses = []
    for a, b, c, *_ in locals_:
        states, power = np.stack([0 * b, b]), a
        while len(states) <= steps:
            states, power = np.concatenate([states, states[-1] + power @ states[1:]]), (power @ power).clip(-1e30, 1e30)
        responses.append(c @ states[: steps + 1])
    return np.stack(responses, 1)


def _reaches(curves: Array, level: Array) -> Array:
    """When each curve first gets there, between steps. Infinite if it never does."""
    with np.errstate(invalid="ignore", divide="ignore"):
        shares = curves / level
        step = (shares >= 1).argmax(0)
        before, after = (np.take_along_axis(shares, (step - back)[None], 0)[0] for back in (1, 0))
        return np.where(step > 0, step - (after - 1) / (after - before), np.inf)


def _phases(responses: np.ndarray) -> Array:
    """Each member's on the turn nearest the first one's."""
    phases = np.unwrap(np.angle(responses))
    return phases - 2 * np.pi * np.round((phases[:, :1] - phases[0, 0]) / (2 * np.pi))


def _interval(values: Array, widening: float = 0.0, least: float = 0.0) -> dict[str, Any]:
    """Over the first axis, widened in quadrature by a share of the value. None stands for unbounded, or undefined."""
    # These ranks hold the truth nine times in ten, if it is one more draw.
    tail = max(round(_TAIL * (len(values) + 1)) - 1, 0)
    low, value, high = np.sort(values, 0)[[tail, len(values) // 2, -1 - tail]]
    with np.errstate(invalid="ignore"):
        below, above = (np.hypot(end - value, widening * value).clip(least) for end in (low, high))
        ends = np.where(np.isfinite(value), [value - below, value + above], [low, high])
    parts = {"value": value, "low": ends[0], "high": ends[1]}
    return {name: np.ma.masked_invalid(part).tolist() for name, part in parts.items()}
