"""The maps from a plant's units to a model's."""

import numpy as np
import torch
from torch import Tensor, nn

from mbrl.dynamics.spec import ModelSpec
from mbrl.dynamics.windows import action_columns, subsample
from mbrl.nets.scaling import Standardiser
from mbrl_datasets.dataset import Dataset

_SCALE_ROWS = 200_000


class Scales(nn.Module):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        spaces = spec.spaces
        self.choices = spaces.discrete_actions
        self.observation = Standardiser(spaces.observation_size)
        self.action = Standardiser(self.choices or spaces.action_size)
        self.change = Standardiser(len(spaces.columns("state")))
        self.reward = Standardiser(1)

    def fit(self, dataset: Dataset) -> None:
        rows, states = subsample(np.flatnonzero(dataset.has_next), _SCALE_ROWS), dataset.spaces.columns("state")
        observations = dataset.observations[rows]
        self.observation.fit(observations)
        self.action.fit(self.widen(action_columns(dataset, rows)).numpy())
        self.change.fit((dataset.next_observations[rows] - observations)[:, states])
        if dataset.rewards is not None:
            self.reward.fit(dataset.rewards[:, None])

    def widen(self, action: Tensor) -> Tensor:
        """A discrete action's number becomes one-hot."""
        return (action == torch.arange(self.choices, device=action.device)).float() if self.choices else action

    def encode(self, action: Tensor) -> Tensor:
        return self.action(self.widen(action))

    def encode_past(self, actions: Tensor) -> Tensor:
        """NaN, which marks the time before an episode, becomes the mean action."""
        return torch.where(actions[..., :1].isnan(), 0, self.encode(actions.nan_to_num()))
