"""What the log did in each state, and how far an action departs from that."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mbrl.dynamics.model import Model
from mbrl.dynamics.scenario import Scenario
from mbrl.dynamics.windows import subsample
from mbrl.nets.controller import Controller
from mbrl.nets.scaling import ActionScale
from mbrl_datasets.dataset import Dataset

_ROWS = 8192
_LEAST_RESIDUAL = 1e-6  # a log of constant actions can be cloned exactly
_RANDOM_RESIDUAL = 1 / 3  # of uniform actions


@dataclass(frozen=True)
class BehaviourModel:
    """Squared distances between actions are means over the columns, with each column's bounds at ±1."""

    clones: Sequence[Controller]  # without memory; the first is of the whole log
    scale: ActionScale
    residual: float  # the first clone's squared error, which is how widely the log explores around it

    @classmethod
    @torch.no_grad()
    def of(cls, clones: Sequence[Controller], dataset: Dataset) -> "BehaviourModel":
        rows, spaces = subsample(np.arange(len(dataset)), _ROWS), dataset.spaces
        scale = ActionScale(spaces.action_low, spaces.action_high)
        logged = (torch.from_numpy(part[rows]) for part in (dataset.observations, dataset.actions))
        return cls(clones, scale, max(float(_distances(clones[0], scale, *logged).mean()), _LEAST_RESIDUAL))

    def divergence(self, observation: Tensor, action: Tensor) -> Tensor:
        """Each row's squared distance from the nearest clone, in residuals. A random log makes every action free."""
        weight = 1 / self.residual - 1 / _RANDOM_RESIDUAL
        if weight <= 0:
            return torch.zeros(action.shape[:-1])
        return weight * torch.stack([_distances(clone, self.scale, observation, action) for clone in self.clones]).amin(
            0
        )


def needs_behaviour(model: Model, scenario: Scenario) -> bool:
    """A plant's error is played out instead, and a choice among discrete actions has no distance."""
    return scenario.error(model) > 0 and not model.spaces.discrete_actions


def _distances(clone: Controller, scale: ActionScale, observation: Tensor, action: Tensor) -> Tensor:
    return (scale(action) - scale(clone(observation, action, action[..., :0])[0])).square().mean(-1)
