"""The shape and length of a fit. Both follow the data, never the clock."""

import contextlib
import math
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np
import torch

from mbrl.config.dynamics import MAX_WINDOW, DynamicsConfig
from mbrl.config.sizing import blend, breadth, hidden_layers, ramp
from mbrl.dynamics.families import family_type
from mbrl.dynamics.spec import ModelInfo, ModelSpec, RewardSource
from mbrl.dynamics.timescales import time_scales
from mbrl.dynamics.windows import Mask
from mbrl.optim.device import seeded, threads
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.metadata import system_of

# One-step fits as (width, depth, batch size). Wide tasks grow from the second to the third as their logs do.
_NARROW_FIT, _SCARCE_FIT, _AMPLE_FIT = (48, 2, 128), (64, 2, 128), (128, 3, 256)
_SCARCE_ROWS, _AMPLE_ROWS = 10_000, 40_000
_WIDEST = 256  # an ample fit is as wide as the observation, up to this
_NARROW_UPDATES = 800  # fits Pendulum to a one-step error near 1e-4
# Rows for each update, then the fewest and most updates. A scarce log's small batches need more passes.
_SCARCE_UPDATES, _AMPLE_UPDATES = (4, 800, 2500), (100, 1500, 20_000)
_LEAST_HEAD_UPDATES = 600  # to place a termination's boundary
_RATE, _RATED_WIDTH = 0.02, 128  # the peak rate, which falls in proportion for wider layers
_HEAVY_TAIL = 20  # kurtosis
_ONE_THREAD_WIDTH, _MOST_THREADS = 64, 8  # beyond which threads gain, and stop gaining

_NARROW_HISTORY_WIDTH = 32  # the linear path does most of a plant's work
_SHORTEST_HISTORY, _SHORTEST_SPAN = 4, 8  # rows; fewer cannot tell sensor noise from motion
_SPAN_PER_TIME_SCALE = 1.6  # far enough for a wrong gain to show
_ROLLOUT_BATCH = 32
_MOST_STEPS = (96, 24)  # simulated in the loss, for narrow and wide tasks, whose steps cost more
_STRIDES_PER_TIME_SCALE = 24  # a stride must stay short against the fastest column
_MOST_HIDDEN_STATES = 16
_ROLLOUT_UPDATES = (25_000, 400, 1500)  # updates · steps to spend, then the fewest and most updates
_FIRST_STAGE_SHARE, _FIRST_STAGE_THINNING = 2 / 3, 4  # of the updates and the steps; short rollouts start stably
_STEADYING = (10, 600, 0.15)  # steps, updates, and the share of the first fit's rate
_PRIOR_ROWS, _MOST_DECAY = 100, 0.2  # weight decay counts for less as the log grows


class FitSchedule(NamedTuple):
    spec: ModelSpec
    updates: int
    batch_size: int
    learning_rate: float
    strides: tuple[int, ...] = (1,)  # rows in each simulated step of the loss
    weight_decay: float = 0.0


def describe_data(dataset: Dataset) -> ModelInfo:
    metadata = dataset.metadata
    episodic = dataset.terminals.any() or (dataset.timeouts.any() and len(dataset.episode_stops) > 1)
    return ModelInfo(
        data_hash=dataset.content_hash,
        episode_steps=int(dataset.episode_lengths.max()),
        one_long_log=metadata.env_id is None and not episodic,
        **system_of(metadata),
    )


def _breadth(dataset: Dataset) -> float:
    return breadth(len(dataset.spaces.columns("state", "context")) + dataset.spaces.action_size)


def one_step_schedule(dataset: Dataset, settings: DynamicsConfig) -> FitSchedule:
    """For a model without history."""
    rows = int(dataset.has_next.sum())
    plenty, wide = ramp(rows, _SCARCE_ROWS, _AMPLE_ROWS), _breadth(dataset)
    scarce = (*_SCARCE_FIT, np.clip(rows / _SCARCE_UPDATES[0], *_SCARCE_UPDATES[1:]))
    ample_width = np.clip(dataset.spaces.observation_size, _AMPLE_FIT[0], _WIDEST)
    ample = (ample_width, *_AMPLE_FIT[1:], np.clip(rows / _AMPLE_UPDATES[0], *_AMPLE_UPDATES[1:]))
    width, depth, batch_size, updates = (
        blend(narrow, blend(few, many, plenty), wide)
        for narrow, few, many in zip((*_NARROW_FIT, _NARROW_UPDATES), scarce, ample, strict=True)
    )
    family = settings.family
    terminates = bool(dataset.terminals.any())
    spec = ModelSpec(
        spaces=dataset.spaces,
        family=family,
        members=settings.members,
        hidden=settings.hidden or hidden_layers(width, depth),
        options=family_type(family).options(dataset.spaces, settings),
        reward=_reward_source(dataset, family, terminates),
        reward_expression=dataset.metadata.reward_expression,
        terminates=terminates,
        head_reads_next=bool(dataset.has_next[dataset.terminals].all()),
    )
    steps = settings.rollout or 1
    batch_size = settings.batch_size or (_ROLLOUT_BATCH if steps > 1 else round(batch_size))
    return FitSchedule(
        spec, settings.updates or round(updates), batch_size, _rate(settings, spec, steps > 1), (1,) * steps
    )


def history_schedules(
    dataset: Dataset, settings: DynamicsConfig, base: FitSchedule, allowed: Mask, delays: tuple[int, ...]
) -> list[FitSchedule]:
    """Short rollouts and then long ones, sized by how long the state takes to move."""
    scales = time_scales(dataset, allowed)
    moving = scales.steps[scales.speed > 0] if scales.speed.any() else scales.steps
    typical = int(np.median(moving))
    history = settings.history or max((int(np.clip(typical, _SHORTEST_HISTORY, MAX_WINDOW - 1)), *delays))
    wide, usual = _breadth(dataset), base.spec.hidden
    spec = msgspec.structs.replace(
        base.spec,
        hidden=settings.hidden
        or hidden_layers(blend(_NARROW_HISTORY_WIDTH, usual[0], wide), blend(2, len(usual), wide)),
        activation="tanh",  # it levels off beyond the data, which leaves the linear path in charge
        history=history,
        hidden_states=min(len(moving) + 1, _MOST_HIDDEN_STATES),
        delays=tuple(age for age in delays if age <= history),
    )
    span = min(max(_SHORTEST_SPAN, round(_SPAN_PER_TIME_SCALE * typical)), int(dataset.episode_lengths.max()))
    steps = min(span, round(blend(*_MOST_STEPS, wide)))
    widest = float(np.clip(2 * span / steps - 1, 1, max(1, moving.min() / _STRIDES_PER_TIME_SCALE)))
    strides = base.strides if settings.rollout else tuple(np.linspace(1, widest, steps).round().astype(int).tolist())
    updates = settings.updates or int(np.clip(_ROLLOUT_UPDATES[0] / len(strides), *_ROLLOUT_UPDATES[1:]))
    decay = min(_MOST_DECAY, _PRIOR_ROWS / len(dataset))
    long = FitSchedule(
        spec, updates, settings.batch_size or _ROLLOUT_BATCH, _rate(settings, spec, True), strides, decay
    )
    first_updates = math.ceil(updates * _FIRST_STAGE_SHARE)
    return [long._replace(updates=first_updates, strides=strides[::_FIRST_STAGE_THINNING]), long]


def without_joint_reward(schedule: FitSchedule) -> FitSchedule:
    """For a core that predicts the state alone."""
    reward = "head" if schedule.spec.reward == "joint" else schedule.spec.reward
    return schedule._replace(spec=msgspec.structs.replace(schedule.spec, reward=reward))


def steadying_schedule(schedule: FitSchedule) -> FitSchedule:
    """Short rollouts after a one-step fit, from which a model learns to damp its own errors."""
    steps, updates, share = _STEADYING
    updates, rate = min(updates, schedule.updates), share * schedule.learning_rate
    return schedule._replace(updates=updates, batch_size=_ROLLOUT_BATCH, learning_rate=rate, strides=(1,) * steps)


def _rate(settings: DynamicsConfig, spec: ModelSpec, simulates: bool) -> float:
    """Lower for wide layers, and halved where a network is applied to its own output."""
    peak = _RATE / 2 if simulates or settings.is_recurrent else _RATE
    return settings.learning_rate or peak * min(1, _RATED_WIDTH / max(spec.hidden))


def outcome_schedule(schedule: FitSchedule) -> FitSchedule:
    """For the head, which is smaller than the dynamics and learns sooner."""
    return schedule._replace(updates=max(schedule.updates // 2, min(schedule.updates, _LEAST_HEAD_UPDATES)))


def _reward_source(dataset: Dataset, family: str, terminates: bool) -> RewardSource:
    if dataset.metadata.reward_expression:
        return "expression"
    if dataset.rewards is None:
        return "none"
    if family.endswith("gbm"):
        return "trees"
    squares = np.square(dataset.rewards - dataset.rewards.mean(), dtype=np.float64)
    # A rare reward's gradients would drown those of the state.
    rare = np.square(squares).mean() > _HEAVY_TAIL * squares.mean() ** 2
    return "head" if terminates or rare or dataset.spaces.columns("setpoint") else "joint"


@contextlib.contextmanager
def fitting(spec: ModelSpec, seed: int, device: torch.device) -> Iterator[None]:
    """Repeatable, and on one thread when the networks are too small for more to help."""
    with (
        seeded(seed, device),
        threads(1 if max(spec.hidden) <= _ONE_THREAD_WIDTH else _MOST_THREADS),
        torch.enable_grad(),
    ):
        yield
