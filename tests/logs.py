"""Generated logs whose system is known."""

import gymnasium
import numpy as np

import mbrl
from mbrl_datasets.metadata import Metadata, numbered_spaces


def drift_log(episodes=150, steps=30, seed=0):
    """A point that a random actuator pushes about, and that is rewarded for staying at 0."""
    random = np.random.default_rng(seed)
    actions = random.uniform(-1, 1, (episodes, steps, 1))
    course = np.concatenate([random.uniform(-1, 1, (episodes, 1, 1)), 0.2 * actions], 1).cumsum(1)
    ends = np.arange(episodes * steps) % steps == steps - 1
    return mbrl.Dataset(
        observations=np.float32(course[:, :-1].reshape(-1, 1)),
        actions=np.float32(actions.reshape(-1, 1)),
        rewards=np.float32(-np.abs(course[:, :-1]).ravel()),
        next_observations=np.float32(course[:, 1:].reshape(-1, 1)),
        terminals=np.zeros_like(ends),
        timeouts=ends,
        unfinished=np.zeros_like(ends),
        has_next=np.ones_like(ends),
        metadata=Metadata(spaces=numbered_spaces(1, (-1.0,), (1.0,))),
    )


class DriftEnv(gymnasium.Env):
    """The system behind `drift_log`."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.steps = np.float32(self.np_random.uniform(-1, 1, 1)), 0
        return self.position, {}

    def step(self, action):
        reward, self.position, self.steps = -abs(self.position[0]), self.position + 0.2 * action, self.steps + 1
        return self.position, float(reward), False, self.steps == 30, {}
