"""Fills in the settings that follow the task, and turns them into a schedule."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from mbrl.algorithms.task import Sizes
from mbrl.config.online import OffPolicyConfig, OnlineAWACConfig, OnlineConfig, ReplayConfig
from mbrl.envs.batch import EnvBatch
from mbrl.nets.features import Features, goal_features
from mbrl_datasets.metadata import Spaces

if TYPE_CHECKING:
    from mbrl.online.starts import WarmStart

_UPDATES_PER_STEP = (10, 16)  # for the smallest tasks, and the rest
_FINE_TUNING_UPDATES = 4
_UPDATE_BUDGET = 80_000  # beyond which updates_per_step falls, down to 1, or a half for small tasks
_SMALLEST_BUDGET, _SMALLEST_RATIO = 6000, 0.25  # the same for the smallest tasks, when no simulator adds data
_WARM_UPDATES = 3000
_LONG_EPISODE = 500
_DECIDING_EPISODES = 10
_SMALLEST_TASK, _SMALL_TASK = 6, 16  # observation and action columns


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """Random steps, a first stretch of updates, then a steady ratio of updates to real steps."""

    steps: int
    warmup_steps: int
    # The update counts at which the stages end: cloning, the critic alone, and learning before the policy acts.
    stage_ends: tuple[int, int, int]
    updates_per_step: float
    sizes: Sizes

    def updates_due(self, steps: int) -> int:
        """How many updates belong before real step `steps` + 1."""
        if steps < self.warmup_steps:
            return 0
        return self.stage_ends[-1] + int(self.updates_per_step * (steps - self.warmup_steps))


def make_schedule(config: ReplayConfig, spaces: Spaces, time_limit: int | None, start: "WarmStart") -> Schedule:
    assert config.steps is not None
    steps, policy = config.steps, start.policy
    columns = spaces.observation_size + spaces.action_size
    most = _UPDATES_PER_STEP[columns > _SMALLEST_TASK] if policy is None else _FINE_TUNING_UPDATES
    ratio = float(np.clip(_UPDATE_BUDGET / steps, 0.5 if columns <= _SMALL_TASK else 1, most))
    if columns <= _SMALLEST_TASK and policy is None and not getattr(config, "model", None):
        ratio = float(np.clip(_SMALLEST_BUDGET / steps, _SMALLEST_RATIO, most))
    elif goal_features(spaces).goals:  # each episode shows one goal, so these need steps more than updates
        ratio /= 2
    ratio = config.updates_per_step or ratio
    warmup = config.warmup_steps
    if getattr(config, "frozen", False):
        warmup = steps
    elif warmup is None:
        warmup = 0 if start.datasets else max(100, min(steps // 10, 5000))
    warmup = min(max(warmup, 0 if start.datasets else 1), steps)
    stage_ends = _stage_ends(config, start, round(ratio * warmup))
    width = 256 if columns > _SMALL_TASK or steps > 300_000 else 128 if steps > 50_000 else 64
    sizes = make_sizes(
        config, spaces, time_limit, start, (width, width), stage_ends[-1] + int(ratio * (steps - warmup))
    )
    return Schedule(steps=steps, warmup_steps=warmup, stage_ends=stage_ends, updates_per_step=ratio, sizes=sizes)


def make_sizes(
    config: OnlineConfig,
    spaces: Spaces,
    time_limit: int | None,
    start: "WarmStart",
    usual_hidden: tuple[int, ...],
    updates: int,
) -> Sizes:
    hidden, policy = config.hidden or usual_hidden, start.policy
    if start.actor is not None:
        hidden = start.actor.spec.sizes[1:-1]
    discount = config.discount if config.discount is not None or policy is None else policy.info.discount
    features = goal_features(spaces)
    # Values look a quarter of an episode ahead, or all of it when the reward waits at a goal.
    usual_discount = 1 - float(np.clip((1 if features.goals else 4) / (time_limit or 1000), 0.01, 0.05))
    return Sizes(
        features=Features(spaces, features).size if start.actor is None else start.actor.spec.sizes[0],
        actions=spaces.action_size,
        hidden=hidden,
        batch_size=config.batch_size,
        learning_rate=config.learning_rate or 0.128 / max(*hidden, 64),
        rate_decay=config.rate_decay,
        discount=usual_discount if discount is None else discount,
        tau=getattr(config, "tau", 1.0),
        updates=updates,
    )


def _stage_ends(config: ReplayConfig, start: "WarmStart", warmup_updates: int) -> tuple[int, int, int]:
    is_warm = bool(start.datasets) or start.model is not None
    cloning = 0
    if isinstance(config, OnlineAWACConfig) and start.datasets:
        cloning = _given(config.cloning_updates, 0 if start.policy else _WARM_UPDATES // 2)
    critic = _given(config.critic_updates, _WARM_UPDATES // 3 if start.policy or cloning else 0)
    offline = _given(config.offline_updates, 0 if start.policy else warmup_updates + is_warm * _WARM_UPDATES)
    return cloning, cloning + critic, cloning + critic + offline


def _given(value: int | None, otherwise: int) -> int:
    return otherwise if value is None else value


def suited_defaults(config: OnlineConfig, envs: EnvBatch, start: "WarmStart") -> dict[str, Any]:
    """Defaults that follow the other settings, the environment and the warm start."""
    decides = (config.keep_best and not envs.source.is_instance) or config.target_return is not None
    defaults: dict[str, Any] = {"eval_episodes": _DECIDING_EPISODES if decides else 0}
    has_goals = not envs.spaces.is_pixels and bool(goal_features(envs.spaces).goals)
    samples = hasattr(config, "initial_temperature") and getattr(config, "noise_kind", None) == "gaussian"
    if not samples and getattr(config, "noise", None) is None:
        defaults["noise"] = 0.1 if start.policy else 0.15 if has_goals else 0.2
    simulates = start.model is not None or getattr(config, "model", None)
    if simulates:
        defaults["model"] = "ensemble"
    elif isinstance(config, OffPolicyConfig) and (envs.time_limit or 0) >= _LONG_EPISODE:
        defaults["n_step"] = 3  # rewards have far to travel
    if has_goals:
        # One action hardly changes a sparse return, so values need persistent noise, several steps and large batches.
        defaults |= {"n_step": 3, "batch_size": 256, "target_noise": 0.1, "noise_kind": "gaussian" if samples else "ou"}
        if isinstance(config, OffPolicyConfig) and start.policy is None:
            defaults |= {"hidden": (128, 128, 128), "tau": 0.05}
    if start.policy is not None:
        # One hopeful critic, or a model's errors, easily ruin a trained actor.
        defaults |= {"critics": 2, "anchor": 1.0, "n_step": 3}
        if simulates:
            defaults["simulated_share"] = 0.3
    if simulates and getattr(config, "hindsight", False):
        defaults["simulated_share"] = 0.0  # a model cannot learn a sparse reward, and would crowd out the new goals
    return defaults
