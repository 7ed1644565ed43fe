"""The shape and length of a fit. Both follow the data, never the clock."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np
import torch

from mbrl.config.dynamics import MAX_WINDOW, DynamicsConfig, NODAEConfig, ODEConfig, PriorGBMConfig
from mbrl.dynamics.spec import ModelInfo, ModelSpec, RewardSource
from mbrl.dynamics.timescales import time_scales
from mbrl.dynamics.windows import Mask
from mbrl.optim.device import seeded, threads
from mbrl_datasets.dataset import Dataset

_SMALL = 6  # state, context and action columns
_HEAVY_TAIL = 20  # kurtosis
_ROLLOUT_BATCH = 32
_MOST_STEPS = 96
_MOST_HIDDEN_STATES = 16
_SIMULATED_STEPS = 25_000  # updates · steps
_PRIOR_ROWS = 100  # weight decay counts for less as the log grows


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
        env_id=metadata.env_id,
        env_args=metadata.env_args,
        step_seconds=metadata.step_seconds,
    )


def _is_small(dataset: Dataset) -> bool:
    return len(dataset.spaces.columns("state", "context")) + dataset.spaces.action_size <= _SMALL


def one_step_schedule(dataset: Dataset, settings: DynamicsConfig) -> FitSchedule:
    """For a model without history."""
    rows = int(dataset.has_next.sum())
    hidden: tuple[int, ...]
    if _is_small(dataset):
        hidden, batch_size, updates = (48, 48), 128, 800
    elif rows < 20_000:
        hidden, batch_size, updates = (64, 64), 128, int(np.clip(rows / 4, 800, 2500))
    else:
        width = 128 if dataset.spaces.observation_size <= 128 else 256
        hidden, batch_size, updates = (width,) * 3, 256, int(np.clip(rows / 100, 1500, 20_000))
    family = str(type(settings).__struct_config__.tag)
    terminates = bool(dataset.terminals.any())
    spec = ModelSpec(
        spaces=dataset.spaces,
        family=family,
        members=settings.members,
        hidden=settings.hidden or hidden,
        options=family_options(dataset, settings),
        reward=_reward_source(dataset, family, terminates),
        reward_expression=dataset.metadata.reward_expression,
        terminates=terminates,
        head_reads_next=bool(dataset.has_next[dataset.terminals].all()),
    )
    steps = settings.rollout or 1
    batch_size = settings.batch_size or (_ROLLOUT_BATCH if steps > 1 else batch_size)
    return FitSchedule(spec, settings.updates or updates, batch_size, _rate(settings, spec, steps > 1), (1,) * steps)


def history_schedules(
    dataset: Dataset, settings: DynamicsConfig, allowed: Mask, delays: tuple[int, ...]
) -> list[FitSchedule]:
    """Short rollouts and then long ones, sized by how long the state takes to move."""
    base, scales = one_step_schedule(dataset, settings), time_scales(dataset, allowed)
    moving = scales.steps[scales.speed > 0] if scales.speed.any() else scales.steps
    typical = int(np.median(moving))
    history = settings.history or max((int(np.clip(typical, 4, MAX_WINDOW - 1)), *delays))
    spec = msgspec.structs.replace(
        base.spec,
        history=history,
        hidden_states=min(len(moving) + 1, _MOST_HIDDEN_STATES),
        delays=tuple(age for age in delays if age <= history),
    )
    if _is_small(dataset):
        # Beyond the data tanh levels off, which leaves the linear path in charge.
        spec = msgspec.structs.replace(spec, hidden=settings.hidden or (32, 32), activation="tanh")
    span = min(max(8, round(1.6 * typical)), int(dataset.episode_lengths.max()))
    steps = min(span, _MOST_STEPS if _is_small(dataset) else _MOST_STEPS // 4)
    # A stride must stay short against the fastest column.
    widest = float(np.clip(2 * span / steps - 1, 1, max(1, moving.min() / 24)))
    strides = base.strides if settings.rollout else tuple(np.linspace(1, widest, steps).round().astype(int).tolist())
    updates = settings.updates or int(np.clip(_SIMULATED_STEPS / len(strides), 400, 1500))
    decay = min(0.2, _PRIOR_ROWS / len(dataset))
    long = FitSchedule(
        spec, updates, settings.batch_size or _ROLLOUT_BATCH, _rate(settings, spec, True), strides, decay
    )
    return [long._replace(updates=-(-updates * 2 // 3), strides=strides[::4]), long]


def _rate(settings: DynamicsConfig, spec: ModelSpec, simulates: bool) -> float:
    """Lower for wide layers, and where a network is applied to its own output."""
    recurrent = simulates or isinstance(settings, ODEConfig)
    return settings.learning_rate or (0.01 if recurrent else 0.02) * min(1, 128 / max(spec.hidden))


def outcome_schedule(schedule: FitSchedule) -> FitSchedule:
    """For the head, which is smaller than the dynamics and learns sooner."""
    return schedule._replace(updates=max(schedule.updates // 2, min(schedule.updates, 600)))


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


def family_options(dataset: Dataset, settings: DynamicsConfig) -> dict[str, Any]:
    if isinstance(settings, PriorGBMConfig):
        from mbrl.dynamics.prior import prior_options

        return prior_options(dataset.spaces, settings)
    options: dict[str, Any] = {"solver": settings.solver} if isinstance(settings, ODEConfig) else {}
    return options | ({"latent": settings.latent} if isinstance(settings, NODAEConfig) else {})


@contextlib.contextmanager
def fitting(spec: ModelSpec, seed: int, device: torch.device) -> Iterator[None]:
    """Repeatable, and on one thread when the networks are too small for more to help."""
    with seeded(seed, device), threads(1 if max(spec.hidden) <= 64 else 8), torch.enable_grad():
        yield
