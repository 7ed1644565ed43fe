"""Agents that learn from a replay."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch import nn

from mbrl.algorithms.learner import Learner
from mbrl.collection.episodes import EpisodeSpec
from mbrl.config.online import OffPolicyConfig, ReplayConfig
from mbrl.envs.batch import EnvBatch
from mbrl.nets.features import goal_features
from mbrl.online.agent import AgentContext, LearnerAgent
from mbrl.online.goals import check_goals, hindsight_of
from mbrl.online.replay import OnlineReplay
from mbrl.online.schedule import Schedule, make_schedule
from mbrl.online.starts import WarmStart
from mbrl.optim.accelerate import Update, accelerate
from mbrl.replay.hindsight import Hindsight
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.metadata import Spaces

# In half action ranges. A trained start has more to lose, and goals get drifting noise, which carries further.
_NOISE, _GOAL_NOISE, _FINE_TUNING_NOISE = 0.2, 0.15, 0.1
_LONG_N_STEP, _EPISODE_PER_N_STEP = 3, 170  # the longer an episode, the further rewards have to travel
# One action hardly changes a sparse return, so values need persistent noise, several steps and large batches.
_FOR_GOALS = {"n_step": _LONG_N_STEP, "batch_size": 256, "target_noise": 0.1}
_GOAL_NETWORKS = {"hidden": (128, 128, 128), "tau": 0.05}


class ReplayAgent(LearnerAgent):
    """Any learner whose `update` draws from an `OnlineReplay`."""

    config: ReplayConfig
    replay: OnlineReplay  # set by the subclass, since a --from policy decides the features that it holds
    # Rows that were written before keep their priorities when they come back.
    training_parts: tuple[str, ...] = ("replay", "replay.buffer.written", "simulated_updates")

    def __init__(self, config: ReplayConfig, context: AgentContext, schedule: Schedule, learner: Learner) -> None:
        super().__init__(config, context, schedule, learner)
        self.simulated_share = 0.0  # a simulator sets it
        self.simulated_updates = 0.0  # each update counts by its batch's share
        self._update: Update | None = None

    @classmethod
    def defaults(cls, config: Any, envs: EnvBatch, start: WarmStart) -> dict[str, Any]:
        defaults, has_goals = super().defaults(config, envs, start), _has_goals(envs.spaces)
        samples = config.is_stochastic and config.noise_kind == "gaussian"
        if not samples and config.noise is None:
            defaults["noise"] = _FINE_TUNING_NOISE if start.policy else _GOAL_NOISE if has_goals else _NOISE
        if has_goals:
            defaults |= _FOR_GOALS | {"noise_kind": "gaussian" if samples else "ou"}
        return defaults | ({"n_step": _LONG_N_STEP} if start.policy else {})

    def exploring(self, spec: EpisodeSpec) -> EpisodeSpec:
        return with_noise(super().exploring(spec), self.config)

    def absorb(self) -> None:
        if self.experience.steps >= self.schedule.warmup_steps:
            self.replay.absorb(self.learner)

    def train(self, count: int) -> dict[str, float]:
        count = self.within_stage(count)
        share, per_call = self.replay.prepare(count, self.simulated_share), self.learner.updates_per_call
        self.set_rates(
            self.updates / self.schedule.sizes.updates, holds_actor=self.updates < self.schedule.stage_ends[1]
        )
        if self._update is None:
            self._update = accelerate(
                nn.ModuleList([self.learner, self.replay]),
                functools.partial(self.learner.update, self.replay.sample),
                self.schedule.sizes.updates // per_call,
                self.config.precision,
                self.config.compile,
            )
        for _ in range(calls := math.ceil(count / per_call)):
            losses = self._update()
        self.updates += calls * per_call
        self.simulated_updates += calls * per_call * share
        if (blender := self.replay.blender) is not None:
            losses = losses | {"blend_distance": blender.distance, "blend_beta": blender.log_beta.detach().exp()}
        return self.checked(losses)

    def within_stage(self, count: int) -> int:
        return min([count, *(end - self.updates for end in self.schedule.stage_ends if end > self.updates)])


class OffPolicyAgent(ReplayAgent):
    """One agent on vectors. `goals` stands in for the environment's own, as for goals in a latent space."""

    config: OffPolicyConfig

    def __init__(
        self,
        config: OffPolicyConfig,
        context: AgentContext,
        goals: Callable[[Dataset], Hindsight] | None = None,
        *,
        cloning_updates: int = 0,
        simulated_rows: int = 0,
    ) -> None:
        spaces = context.experience.metadata.spaces
        schedule = make_schedule(config, spaces, context.time_limit, context.start, cloning_updates)
        super().__init__(config, context, schedule, config.build(schedule.sizes))
        schedule.sizes.check_parts_taken(config.title)
        if config.hindsight and goals is None:
            goals = functools.partial(hindsight_of, context.env)
        self.replay = OnlineReplay(
            config, schedule, self.experience, self.scales, self.device, goals, config.hindsight_goals, simulated_rows
        )

    @classmethod
    def defaults(cls, config: OffPolicyConfig, envs: EnvBatch, start: WarmStart) -> dict[str, Any]:
        defaults = super().defaults(config, envs, start)
        if not config.simulates and start.model is None:
            n_step = round((envs.time_limit or 0) / _EPISODE_PER_N_STEP)
            defaults.setdefault("n_step", min(max(n_step, 1), _LONG_N_STEP))
        return defaults | (_GOAL_NETWORKS if _has_goals(envs.spaces) and start.policy is None else {})

    @classmethod
    def check(cls, config: OffPolicyConfig, envs: EnvBatch, start: WarmStart) -> None:
        if config.hindsight:
            check_goals(envs.first, envs.spaces, envs.source.name)


def with_noise(spec: EpisodeSpec, config: ReplayConfig) -> EpisodeSpec:
    drift = (config.ou_theta, config.ou_interval) if config.noise_kind == "ou" else None
    return replace(spec, noise=config.noise or 0.0, ornstein_uhlenbeck=drift)


def _has_goals(spaces: Spaces) -> bool:
    return not spaces.is_pixels and bool(goal_features(spaces).goals)
