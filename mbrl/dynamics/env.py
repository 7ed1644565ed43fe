"""A fitted model as a Gymnasium environment."""

from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from numpy.typing import NDArray

from mbrl.dynamics.loading import load_model
from mbrl.dynamics.model import Model
from mbrl.dynamics.state import State
from mbrl_datasets.errors import MbrlError

_LOG_STEPS = 1000


class ModelEnv(gymnasium.Env[NDArray[np.float32], Any]):
    """Each episode starts from a logged window, and follows one member drawn at random.

    `info["outside"]` is above 1 where the step left the data. The reward is 0 for a log that had none.
    """

    def __init__(
        self, model: Model | str | Path, steps: int | None = None, noise: bool = True, render_mode: None = None
    ) -> None:
        self.model, self.noise = load_model(model), noise
        info, spaces = self.model.info, self.model.spaces
        self.steps = steps or (min(info.episode_steps, _LOG_STEPS) if info.one_long_log else info.episode_steps)
        self.observation_space = self._box = gymnasium.spaces.Box(*_observation_bounds(self.model))
        self.action_space = (
            gymnasium.spaces.Discrete(spaces.discrete_actions)
            if spaces.discrete_actions
            else gymnasium.spaces.Box(np.array(spaces.action_low, np.float32), np.array(spaces.action_high, np.float32))
        )
        self._members = [self.model.subset([member]).cpu() for member in range(self.model.members)]
        self._generator = torch.Generator()
        self._state: State | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[np.float32], dict[str, Any]]:
        super().reset(seed=seed)
        self._generator.manual_seed(int(self.np_random.integers(2**32)))
        self._member = self._members[self.np_random.integers(len(self._members))]
        self._state, self._taken = self._member.starts(1, self.steps, generator=self._generator), 0
        return self._state.observation.numpy().flatten(), {}

    def step(self, action: Any) -> tuple[NDArray[np.float32], float, bool, bool, dict[str, Any]]:
        if self._state is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        spaces, given = self.model.spaces, np.asarray(action, np.float32).reshape(1, -1)
        if given.size != spaces.action_size or not np.isfinite(given).all():
            raise MbrlError(f"The model takes {spaces.action_size} finite action value(s), but was given {action}.")
        low, high = (
            (0, spaces.discrete_actions - 1) if spaces.discrete_actions else (spaces.action_low, spaces.action_high)
        )
        applied = torch.from_numpy(given.clip(low, high)).float()
        outside = float(self._member.novelty(self._state.observation, applied))
        self._state, reward, termination = self._member.step(
            self._state, applied, noise=self.noise, generator=self._generator
        )
        self._taken += 1
        terminated = bool(float(termination) > (self.np_random.random() if self.noise else 0.5))
        observation = self._state.observation.numpy().flatten().clip(self._box.low, self._box.high)
        paid = 0.0 if reward is None else float(reward)
        return observation, paid, terminated, self._taken >= self.steps, {"outside": outside}


def _observation_bounds(model: Model) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    replayed = torch.cat([model.windows.replayed, model.windows.observations[:, -1, model.replayed]])
    low = torch.cat([model.low, replayed.amin(0)])[model.order].cpu().numpy()
    high = torch.cat([model.high, replayed.amax(0)])[model.order].cpu().numpy()
    return low, np.where(high > low, high, low + 1 + np.abs(low))


gymnasium.register("mbrl/Model-v0", "mbrl.dynamics.env:ModelEnv")
