"""The conditions under which policies run in a model."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from mbrl.dynamics.actuators import Actuators
from mbrl.dynamics.model import Model
from mbrl.dynamics.state import State

MAX_STEPS = 10_000
# In held-out 99th percentiles.
_TOLERATED_NOVELTY = 1.5
_TOLERATED_DISAGREEMENT = 5.0
_NOISY = 0.1  # of a step's variance; less is mostly the model's own error, which the mean of the members smooths
_LARGEST_ERROR = 0.2  # error beyond this is mostly the system's own noise


@dataclass(frozen=True)
class Scenario:
    """By default, whole episodes from logged starts."""

    steps: int
    per_step: bool = False  # score mean reward, as for a plant that never stops
    noise: bool = False

    def starts(self, model: Model, seed: int) -> Tensor:
        """The number of each stored window that may start a run, once, in a random order."""
        return model.windows.shuffled(self.steps, self.per_step, torch.Generator().manual_seed(seed))

    def draw(self, model: Model, starts: Tensor) -> tuple[State, Actuators | None]:
        """The first state of each run, and the faults of its actuators."""
        return model.start(*model.windows.at(starts, self.steps)), None

    def move_cost(self, travel: Tensor) -> Tensor | float:
        """Reward lost for moving the actuators by `travel`, in shares of their ranges."""
        return 0.0

    def support(self, model: Model, state: State, action: Tensor, novelty: Tensor) -> Tensor:
        """The share of each row's reward that the model has grounds for."""
        doubt = torch.maximum(novelty / _TOLERATED_NOVELTY, model.disagreement(state, action) / _TOLERATED_DISAGREEMENT)
        return 1 / doubt.clamp(min=1)

    def floor(self, model: Model) -> Tensor:
        """What an unsupported step is worth: the log's mean. Less would forbid ever improving on a poor log."""
        return model.network.scales.reward.mean

    def error(self, model: Model) -> float:
        """The model's held-out error, as a share of the deviations that it predicts."""
        return min(math.sqrt((model.trust.one_step_nmse or 0) + (model.trust.reward_nmse or 0)), _LARGEST_ERROR)


def default_scenario(model: Model) -> Scenario:
    return Scenario(
        min(model.info.episode_steps, MAX_STEPS), model.info.one_long_log, noise=(model.trust.noise_nmse or 0) > _NOISY
    )
