"""A policy as it acts in real environments: checked against them, with exploration, inside their bounds."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mbrl.collection.episodes import EpisodeSpec
from mbrl.envs.batch import EnvBatch
from mbrl.policies.functions import FunctionPolicy
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.spaces import reordering


class Exploration:
    """Chooses the actions of an `EnvBatch`. Each row draws only from its own episode's generator."""

    def __init__(self, spec: EpisodeSpec, envs: EnvBatch) -> None:
        spaces, policy = envs.spaces, spec.policy
        self._envs, self._choices = envs, spaces.discrete_actions
        self._low = np.array(spaces.action_low or (0,), np.float32)
        self._high = np.array((self._choices - 1,) if self._choices else spaces.action_high, np.float32)
        self._span = self._high.astype(float) - self._low
        self._actions = np.zeros((envs.size, spaces.action_size), np.float32)
        self._draws = np.zeros((envs.size, spaces.action_size))
        self._drift = np.zeros_like(self._draws)
        self._generators: dict[int, np.random.Generator] = {}
        self._state = np.zeros((envs.size, 0)) if policy is None else policy.initial_state(envs.size)
        self.use(spec)

    def use(self, spec: EpisodeSpec) -> None:
        """Change to a newer version of the policy, which may happen mid-episode."""
        self._policy, self._random_share = spec.policy, spec.random_share
        keys = (
            ()
            if spec.policy is None or isinstance(spec.policy, FunctionPolicy)
            else spec.policy.spaces.observation_keys
        )
        self._columns = reordering(self._envs.observation_keys, keys)
        self._samples, self._ornstein_uhlenbeck = spec.samples, spec.ornstein_uhlenbeck
        self._deviation = spec.noise * self._span / 2 if spec.noise and spec.policy is not None else None

    def start(self, row: int, generator: np.random.Generator) -> None:
        self._generators[row] = generator
        self._state[row] = self._actions[row] = self._drift[row] = 0

    def act(self, rows: list[int]) -> NDArray[np.float32]:
        """[size, action_size] actions, of which these rows mean something."""
        policy, envs, generators, draws = self._policy, self._envs, self._generators, self._draws
        actions: NDArray[Any]
        if policy is None:
            actions, at_random = np.zeros(draws.shape), rows
        else:
            if isinstance(policy, FunctionPolicy):
                actions, self._state = policy.step(envs.raw_observations, self._actions, self._state)
                actions -= envs.spaces.discrete_start
            else:
                noise = self._normal_draws(rows) if self._samples else None
                seen = envs.observations if self._columns is None else envs.observations[:, self._columns]
                actions, self._state = policy.step(seen, self._actions, self._state, noise)
            self._check(actions if len(rows) == len(actions) else actions[rows])
            share = self._random_share
            at_random = [row for row in rows if generators[row].random() < share] if share else []
        if self._deviation is not None:
            actions = actions + self._deviation * self._noise(rows)
        if at_random:
            for row in at_random:
                generators[row].random(out=draws[row])
            uniform = self._low + (self._span + envs.takes_integers) * draws[at_random]
            actions[at_random] = np.floor(uniform) if envs.takes_integers else uniform
        if envs.takes_integers:
            actions = actions.round()
        self._actions = np.minimum(np.maximum(actions, self._low), self._high).astype(np.float32)
        return self._actions.copy()

    def _normal_draws(self, rows: list[int]) -> NDArray[np.float64]:
        for row in rows:
            self._generators[row].standard_normal(out=self._draws[row])
        return self._draws

    def _noise(self, rows: list[int]) -> NDArray[np.float64]:
        """For σ = 1: independent draws, or x ← x − θ·x·Δt + √Δt·N(0, 1)."""
        draws = self._normal_draws(rows)
        if self._ornstein_uhlenbeck is None:
            return draws
        theta, interval = self._ornstein_uhlenbeck
        self._drift[rows] += interval**0.5 * draws[rows] - theta * interval * self._drift[rows]
        return self._drift

    def _check(self, actions: NDArray[Any]) -> None:
        if not np.isfinite(actions).all():
            raise MbrlError(
                f"The policy gave NaN or infinity as an action in {self._envs.source.name}. Fix the policy."
            )
        if self._choices and ((actions < 0) | (actions >= self._choices) | (actions % 1 != 0)).any():
            first = self._envs.spaces.discrete_start
            raise MbrlError(
                f"The policy gave an action that {self._envs.source.name} lacks. "
                f"It must be a whole number from {first} to {first + self._choices - 1}."
            )
