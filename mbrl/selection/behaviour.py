"""What the log did in each state, and how far an action departs from that."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mbrl.dynamics.windows import subsample
from mbrl.nets.controller import ActorController
from mbrl_datasets.dataset import Dataset

_ROWS = 8192
_LEAST_RESIDUAL = 1e-6  # a log of constant actions can be cloned exactly
_RANDOM_RESIDUAL = 1 / 3  # of uniform actions


@dataclass(frozen=True)
class BehaviourModel:
    """Squared distances between actions are means over the columns, with each column's bounds at ±1."""

    clones: ActorController  # stacked and without memory; the first is of the whole log
    residual: float  # the first clone's squared error, which is how widely the log explores around it

    @classmethod
    @torch.no_grad()
    def of(cls, clones: ActorController, dataset: Dataset) -> "BehaviourModel":
        rows, device = subsample(np.arange(len(dataset)), _ROWS), clones.features.action_scale.low.device
        logged = (torch.from_numpy(part[rows]).to(device) for part in (dataset.observations, dataset.actions))
        return cls(clones, max(float(_distances(clones, *logged)[0].mean()), _LEAST_RESIDUAL))

    def divergence(self, observation: Tensor, action: Tensor) -> Tensor:
        """Each row's squared distance from the nearest clone, in residuals. A random log makes every action free."""
        distances = _distances(self.clones, observation.flatten(0, -2), action.flatten(0, -2))
        return distances.amin(0).view(action.shape[:-1]) * max(1 / self.residual - 1 / _RANDOM_RESIDUAL, 0)


def _distances(clones: ActorController, observation: Tensor, action: Tensor) -> Tensor:
    """[clones, rows]."""
    cloned, scale = clones(observation, action, action[:, :0])[0], clones.features.action_scale
    return (scale(action) - scale(cloned)).square().mean(-1)
