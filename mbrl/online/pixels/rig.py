"""RIG: TD3, or AWAC with demonstrations, rewarded for nearing goals in a VAE's latent space."""

import dataclasses
import functools
import logging
from typing import Any

import torch
from torch import Tensor

from mbrl.algorithms.rig import VAE, ImaginedGoals, latent_reward
from mbrl.collection.episodes import EpisodeSpec
from mbrl.config.online import OnlineAWACConfig, TD3Config
from mbrl.config.pixels import PixelConfig, RIGConfig
from mbrl.envs.batch import EnvBatch
from mbrl.nets.pixel_controller import PixelController, Sight
from mbrl.online.agent import AgentContext
from mbrl.online.pixels.agent import PixelAgent, settings_for
from mbrl.online.starts import WarmStart
from mbrl.policies.policy import Policy
from mbrl.runs.figures import Figure
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.metadata import Spaces

logger = logging.getLogger(__name__)

_GOAL = "desired_goal"
_LONGEST_PURSUIT = 1000  # steps, for episodes that never end


class RIGAgent(PixelAgent):
    config: RIGConfig
    vision: VAE

    def __init__(self, config: RIGConfig, context: AgentContext) -> None:
        self._achieved, self._desired = slice(config.latent_size), slice(-config.latent_size, None)
        self._reward = functools.partial(latent_reward, tolerance=config.latent_tolerance)
        self._pursuit: tuple[int, Tensor | None] = -1, None
        learner = OnlineAWACConfig if "demonstrations" in context.start.datasets else TD3Config
        inner = settings_for(learner, config, hindsight=True)
        super().__init__(config, context, functools.partial(VAE, config), inner, self._goals, config.latent_size)

    @classmethod
    def sight_of(cls, config: PixelConfig, spaces: Spaces, name: str) -> Sight:
        keys = [key for key, _ in spaces.image_shapes]
        views = ["achieved_goal"] if "achieved_goal" in keys else [key for key in keys if key != _GOAL]
        if _GOAL not in keys or len(views) != 1:
            raise MbrlError(
                f"rig needs its goal as an image, and {name} does not give that: its observation must be a Dict with "
                "desired_goal, and achieved_goal or one other image. Use --algo curl, or try rig on "
                "--env mbrl/ReachGoalImage-v0."
            )
        return Sight(tuple(views), config.frames, _GOAL)

    @classmethod
    def check(cls, config: PixelConfig, envs: EnvBatch, start: WarmStart) -> None:
        super().check(config, envs, start)
        config.refuse_unless("demonstrations" in start.datasets, "--demonstrations", "temperature", "cloning_updates")
        if len(envs.spaces.image_shapes) > 2:
            logger.info("rig sees only the images achieved_goal and desired_goal.")

    def restate(self, dataset: Dataset) -> Dataset:
        """An ending may depend on the environment's goal, and would be a way out of these negative rewards."""
        rewards = self._reward(dataset.next_observations[:, self._achieved], dataset.observations[:, self._desired])
        timeouts = dataset.terminals | dataset.timeouts
        return dataclasses.replace(dataset, rewards=rewards, terminals=timeouts & False, timeouts=timeouts)

    def recoded(self, codes: Tensor) -> None:
        super().recoded(codes)
        self.vision.fit_prior(codes)

    def exploring(self, spec: EpisodeSpec) -> EpisodeSpec:
        """Each episode that ends brings a new goal."""
        spec, experience = super().exploring(spec), self.experience
        if experience.rows:
            dataset = experience.dataset()
            pursuit = int((dataset.terminals | dataset.timeouts).sum()) + experience.steps // _LONGEST_PURSUIT
            if pursuit != self._pursuit[0]:
                self._pursuit = pursuit, self.vision.imagine(1) if torch.rand(()) < self.config.imagined_share else None
        assert isinstance(spec.policy, Policy) and isinstance(spec.policy.controller, PixelController)
        spec.policy.controller.imagined_goal = self._pursuit[1]
        return spec

    def conclude(self) -> tuple[dict[str, Any], dict[str, Figure]]:
        metrics, figures = super().conclude()
        return metrics | {"learner": self.inner.config.choice}, figures

    def _goals(self, _: Dataset) -> ImaginedGoals:
        imagine, share = self.vision.imagine, self.config.prior_share
        return ImaginedGoals(self._achieved, self._desired, self._reward, imagine=imagine, prior_share=share)
