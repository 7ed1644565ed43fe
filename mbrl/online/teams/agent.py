"""The agent of MASAC and R2G: one learner for a whole team."""

import copy
import dataclasses
import pkgutil
from typing import Any, ClassVar

import numpy as np

from mbrl.config.teams import TeamConfig
from mbrl.envs.batch import EnvBatch
from mbrl.nets.controller import Controller
from mbrl.nets.team_controller import TeamController
from mbrl.online.agent import AgentContext
from mbrl.online.off_policy import ReplayAgent
from mbrl.online.replay import OnlineReplay
from mbrl.online.starts import WarmStart
from mbrl.online.teams.schedule import check_team, team_schedule
from mbrl.replay.transitions import Batch
from mbrl.runs.figures import Figure, Line, Panel
from mbrl_datasets.teams import agent_spaces

_PATH_POINTS = 100
_PATH_ROWS = 256


class TeamReplay(OnlineReplay):
    def example(self) -> Batch:
        joint = super().example()
        return joint._replace(reward=joint.reward.expand(1, len(self.experience.metadata.spaces.agents)))


class TeamAgent(ReplayAgent):
    """The plan and the replay are in joint rows, and the learner's sizes are one agent's."""

    takes: ClassVar[str] = "teams"
    training_parts = (*ReplayAgent.training_parts, "_path")

    def __init__(self, config: TeamConfig, context: AgentContext) -> None:
        spaces = context.experience.metadata.spaces
        config, schedule = team_schedule(config, spaces, context.time_limit, context.start)
        own, agents = agent_spaces(spaces), list(spaces.agents)
        sizes = dataclasses.replace(schedule.sizes, features=own.observation_size, actions=own.action_size)
        learner = pkgutil.resolve_name(config.learner)(config, sizes, agents)
        super().__init__(config, context, schedule, learner)
        self.replay = TeamReplay(config, schedule, self.experience, self.scales, self.device)
        self._path: list[list[float]] = []  # in a one-step game: the updates so far, then the mean actions

    @classmethod
    def check(cls, config: TeamConfig, envs: EnvBatch, start: WarmStart) -> None:
        check_team(config, envs.spaces, envs.time_limit, start)

    def train(self, count: int) -> dict[str, float]:
        if not self._is_one_step:
            return super().train(count)
        spacing = max(self.schedule.sizes.updates // _PATH_POINTS, 1)
        if self.updates >= spacing * len(self._path):
            self._path.append([self.updates, *self._mean_actions().values()])
        names = [f"mean_action/{name}" for name in self.spaces.action_names]
        return super().train(min(count, spacing)) | dict(zip(names, self._path[-1][1:], strict=True))

    def controller(self) -> Controller:
        net = self.learner.actor_net.select(list(range(len(self.spaces.agents)))).requires_grad_(False)
        return TeamController(self.spaces, copy.deepcopy(self.scales.features), net)

    def conclude(self) -> tuple[dict[str, Any], dict[str, Figure]]:
        metrics, figures = super().conclude()
        if not self._is_one_step:
            return metrics, figures
        last = self._mean_actions()
        updates, *actions = np.array([*self._path, [self.updates, *last.values()]]).T
        lines = [Line(name, updates, values) for name, values in zip(last, actions, strict=True)]
        figure = Figure([Panel("Noise-free actions", "updates", lines=lines)], columns=1)
        return metrics | {"mean_actions": last}, figures | {"actions": figure}

    @property
    def _is_one_step(self) -> bool:
        return bool(self.experience.arrays["terminals"][: min(self.experience.rows, _PATH_ROWS)].all())

    def _mean_actions(self) -> dict[str, float]:
        """Over the first observations of the run."""
        actions = self.policy().act(self.experience.dataset(0, _PATH_ROWS).observations).mean(0)
        return dict(zip(self.spaces.action_names, actions.tolist(), strict=True))
