"""The log's own controller, as far as it is linear, so that an unstable plant can be replayed as it was run."""

import numpy as np
import torch
from torch import Tensor

from mbrl.dynamics.core import Core
from mbrl.dynamics.ridge import Ridge
from mbrl.dynamics.windows import Mask, logged_window, subsample
from mbrl_datasets.dataset import Dataset

_LAGS = 2  # as many as a PID controller has
_ROWS = 8192


class LoggedFeedback:
    """How the actions answer a run's departure from the log."""

    def __init__(self, network: Core, dataset: Dataset, allowed: Mask) -> None:
        rows, spaces = subsample(np.flatnonzero(allowed), _ROWS), dataset.spaces
        observations, past, _ = logged_window(dataset, rows, _LAGS, 0)
        known = past.isfinite().all((1, 2))
        known |= ~known.any()
        features = torch.cat([observations.flatten(1), past.nan_to_num().flatten(1)], 1)
        weight = Ridge(features[known], torch.from_numpy(dataset.actions[rows])[known], 1e-9).weight.float()
        self._weight = weight.to(network.states.device)
        self._sizes = (spaces.observation_size, spaces.action_size)
        self._bounds = [self._weight.new_tensor(bound) for bound in (spaces.action_low, spaces.action_high)]

    def start(self, shape: tuple[int, ...]) -> list[Tensor]:
        """Recent departures of the observations and of the actions."""
        return [self._weight.new_zeros(*shape, _LAGS * size) for size in self._sizes]

    def act(self, logged: Tensor, departure: Tensor, recent: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        seen = torch.cat([recent[0], departure], -1)
        action = (logged + torch.cat([seen, recent[1]], -1) @ self._weight).clamp(*self._bounds)
        acted = torch.cat([recent[1], action - logged], -1)
        return action, [part[..., size:] for part, size in zip((seen, acted), self._sizes, strict=True)]
