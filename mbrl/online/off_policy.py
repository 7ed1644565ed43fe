"""Agents that learn from a replay."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

from torch import nn

from mbrl.algorithms.awac import AWAC
from mbrl.algorithms.learner import Learner
from mbrl.config.online import OffPolicyConfig, ReplayConfig
from mbrl.envs.batch import EnvBatch
from mbrl.online.agent import AgentContext, LearnerAgent
from mbrl.online.cloning import Cloning
from mbrl.online.goals import check_goals, hindsight_of
from mbrl.online.learners import build_learner
from mbrl.online.replay import OnlineReplay
from mbrl.online.scales import Scales
from mbrl.online.schedule import Schedule, make_schedule
from mbrl.online.starts import WarmStart
from mbrl.optim.accelerate import Update, accelerate
from mbrl.replay.hindsight import Hindsight
from mbrl_datasets.dataset import Dataset

# The anchor fades to this share of itself, and further in a run longer than this, whose own steps can be trusted more.
_LAST_ANCHOR, _SHORT_RUN = 0.2, 5000


class ReplayAgent(LearnerAgent):
    """Any learner whose `update` draws from an `OnlineReplay`."""

    config: ReplayConfig
    replay: OnlineReplay  # set by the subclass, since a --from policy decides the features that it holds

    def __init__(
        self,
        config: ReplayConfig,
        context: AgentContext,
        schedule: Schedule,
        learner: Learner,
        scales: Scales | None = None,
    ) -> None:
        super().__init__(config, context, schedule, learner, scales)
        self.simulated_share = 0.0  # a simulator sets it
        self.simulated_updates = 0.0  # each update counts by its batch's share
        self._update: Update | None = None

    def absorb(self) -> None:
        if self.experience.steps >= self.schedule.warmup_steps:
            self.replay.absorb(self.learner)

    def train(self, count: int) -> dict[str, float]:
        count = self._within_stage(count)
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

    def state(self) -> dict[str, Any]:
        return self.snapshot() | {"memory": self.replay.state(), "simulated_updates": self.simulated_updates}

    def load_state(self, state: Mapping[str, Any]) -> None:
        self.restore(state)
        self.replay.load_state(state["memory"])
        self.simulated_updates = state["simulated_updates"]

    def _within_stage(self, count: int) -> int:
        return min([count, *(end - self.updates for end in self.schedule.stage_ends if end > self.updates)])


class OffPolicyAgent(ReplayAgent):
    """DDPG, TD3, SAC or AWAC. `goals` stands in for the environment's own, as for goals in a latent space."""

    config: OffPolicyConfig

    def __init__(
        self, config: OffPolicyConfig, context: AgentContext, goals: Callable[[Dataset], Hindsight] | None = None
    ) -> None:
        start = context.start
        schedule = make_schedule(config, context.experience.metadata.spaces, context.time_limit, start)
        super().__init__(config, context, schedule, build_learner(config, schedule.sizes))
        if config.hindsight and goals is None:
            goals = functools.partial(hindsight_of, context.env)
        self.replay = OnlineReplay(config, schedule, self.experience, self.scales, self.device, goals)
        self._demonstrations = next(reversed(start.datasets.values()), None)
        self._cloning: Cloning | None = None

    @classmethod
    def check(cls, config: OffPolicyConfig, envs: EnvBatch, start: WarmStart) -> None:
        if config.hindsight:
            check_goals(envs.first, envs.spaces, envs.source.name)

    def train(self, count: int) -> dict[str, float]:
        if self.updates < self.schedule.stage_ends[0]:
            return self._clone(self._within_stage(count))
        if anchor := getattr(self.config, "anchor", None):
            last = _LAST_ANCHOR * min(1, _SHORT_RUN / self.schedule.steps)
            self.learner.get_buffer("anchor").fill_(anchor * last ** (self.experience.steps / self.schedule.steps))
        return super().train(count)

    def _clone(self, count: int) -> dict[str, float]:
        assert isinstance(self.learner, AWAC) and self._demonstrations is not None
        if self._cloning is None:
            rows = self.scales.transitions(self._demonstrations)
            self._cloning = Cloning(self.learner, self._demonstrations, rows, self.config.seed, self.device)
        for _ in range(count):
            losses = self._cloning.update()
        self.updates += count
        return self.checked(losses | self._cloning.test())
