"""Copies of an environment, stepped in turn, with every failure named."""

import contextlib
import math
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from mbrl.config.user_code import cause
from mbrl.envs.source import Env, EnvSource
from mbrl.envs.team import AgentsLeft, TeamEnv
from mbrl.envs.watchdog import Hung, Watchdog
from mbrl.envs.wrappers import check_wrappers, flattened_keys
from mbrl.runs.signals import Terminated
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.spaces import flatten_observations, spaces_from_gymnasium

T = TypeVar("T")

Reward = float | NDArray[np.float64]  # a team earns one for each agent
Outcome = tuple[Reward, bool, bool, dict[str, Any]]  # reward, terminated, truncated, info


class _Failure(MbrlError):
    """Already names the environment, the step and the cause."""


class EnvBatch:
    """Row r of `observations` belongs to copy r, which is made when first reset. Nothing resets by itself."""

    def __init__(self, source: EnvSource, size: int, step_timeout: float) -> None:
        self.source, self.size = source, 1 if source.is_instance else size
        self._watchdog = Watchdog(step_timeout)
        self._envs: dict[int, Env] = {}
        self._seeds, self._steps = [0] * self.size, [0] * self.size
        self._other_states = random.Random(0).getstate(), np.random.RandomState(0).get_state()
        self.first = first = self.watched(lambda: self._env(0))
        self._is_team = isinstance(first, TeamEnv)
        if isinstance(first, TeamEnv):
            self.spaces = first.spaces
            self.watched(self._probe)
        else:
            self.spaces = spaces_from_gymnasium(first.observation_space, first.action_space)
            check_wrappers(first, source.name)
        self.observation_keys = self.spaces.observation_keys or flattened_keys(first)  # of the rows that it gives
        self.time_limit = first.spec.max_episode_steps if first.spec else None
        self.observations = np.zeros((self.size, self.spaces.observation_size), self.spaces.observation_dtype)
        self.raw_observations: list[Any] = [None] * self.size  # as the environment gave them
        self._globals: object = None
        self._action_space: Any = first.action_space
        self._has_finer_bounds = self._action_space.dtype == np.float64  # float32 may round past them
        self.takes_integers = np.dtype(self._action_space.dtype).kind in "iu"
        self._is_flat = first.observation_space.shape == (self.spaces.observation_size,)

    @property
    def identity(self) -> dict[str, str]:
        return self.source.identity(self.first)

    @property
    def drew_from_globals(self) -> bool:
        """Whether a step since the last reset used Python's or NumPy's global generator, which all copies share."""
        return self._globals != _global_states()

    def watched(self, work: Callable[[], T]) -> T:
        """Run work that resets and steps. Meanwhile a hung call raises, and the environment's prints go to stderr."""
        try:
            with contextlib.redirect_stdout(sys.stderr), self._own_global_generators():
                return self._watchdog.run(work)
        except Hung:
            self._envs.clear()  # closing could hang too
            raise MbrlError(
                f"The environment {self.source.name} hung: a call gave no answer in {self._watchdog.seconds:g} "
                "seconds. Fix it, or if it is only slow, allow more with --set step_timeout=SECONDS."
            ) from None
        except Terminated:
            raise
        except SystemExit as error:
            raise MbrlError(
                f"The environment {self.source.name}, or the policy, ended the program with {cause(error)}. "
                "Remove that call of sys.exit."
            ) from error

    def reset(self, row: int, seed: int) -> None:
        env = self._env(row)
        self._seeds[row], self._steps[row] = seed, 0
        # For environments and controllers that ignore `np_random`.
        random.seed(seed)
        np.random.seed(seed % 2**32)
        self._watchdog.call = object()
        try:
            observation, _ = env.reset(seed=seed)
            self._observe(row, observation)
        except AgentsLeft:
            raise
        except Exception as error:
            raise self._failure(row, f"failed with {cause(error)}") from error
        finally:
            self._watchdog.call = None
        self._check_observations()
        self._globals = _global_states() if self.size > 1 else None

    def step(self, rows: Iterable[int], actions: NDArray[Any]) -> list[Outcome]:
        """Step these rows with theirs of the [size, action_size] actions, which are in the environment's units."""
        space, watchdog, outcomes = self._action_space, self._watchdog, []
        given = actions.astype(space.dtype).reshape(self.size, *(space.shape or ()))
        if self.spaces.discrete_start:
            given += self.spaces.discrete_start
        elif self._has_finer_bounds:
            given = given.clip(space.low, space.high)
        envs, steps, raw, flat = self._envs, self._steps, self.raw_observations, self.observations
        plain_size = flat.shape[1] if self._is_flat and not self._is_team else None
        try:
            for row in rows:
                watchdog.call = action = given[row]
                steps[row] += 1
                observation, reward, terminated, truncated, info = envs[row].step(action)
                if plain_size and len(observation) == plain_size:
                    raw[row] = flat[row] = observation
                else:
                    self._observe(row, observation)
                reward = float(reward.item() if isinstance(reward, np.ndarray) else reward)
                if not -3e38 < reward < 3e38:
                    raise self._failure(row, f"returned the reward {'NaN' if math.isnan(reward) else reward}")
                if self._is_team:
                    reward = cast(TeamEnv, envs[row]).rewards
                outcomes.append((reward, bool(terminated), bool(truncated), info))
        except (_Failure, AgentsLeft):
            raise
        except Exception as error:
            raise self._failure(row, f"failed with {cause(error)}") from error
        finally:
            watchdog.call = None
        self._check_observations()
        return outcomes

    def close(self) -> None:
        while self._envs and not self.source.is_instance:
            with contextlib.suppress(Exception), contextlib.redirect_stdout(sys.stderr):
                self._envs.popitem()[1].close()

    @contextlib.contextmanager
    def _own_global_generators(self) -> Iterator[None]:
        """The environments' stream goes on where it left off, and the caller's is left as it was."""
        self._swap_global_generators()
        try:
            yield
        finally:
            self._swap_global_generators()

    def _swap_global_generators(self) -> None:
        (python_state, numpy_state), self._other_states = self._other_states, (random.getstate(), np.random.get_state())
        random.setstate(python_state)
        np.random.set_state(numpy_state)

    def _env(self, row: int) -> Env:
        if row not in self._envs:
            self._watchdog.call = object()
            self._envs[row] = self.source.make()
            self._watchdog.call = None
        return self._envs[row]

    def _probe(self) -> None:
        """Once for each source, and on a spare copy, so that the episodes do not depend on it."""
        if not (self.source.is_instance or self.source.probed):
            spare = cast(TeamEnv, self.source.make())
            try:
                for _ in spare.probe():
                    self._watchdog.call = object()
            finally:
                self._watchdog.call = None
            with contextlib.suppress(Exception):
                spare.close()
            self.source.probed.append(True)

    def _observe(self, row: int, observation: Any) -> None:
        dtype = self.observations.dtype
        flat = observation if self._is_flat else flatten_observations(observation, self.spaces, dtype)[0]
        if len(flat) != self.observations.shape[1]:
            raise ValueError(f"{len(flat)} observation values for a space of {self.observations.shape[1]}")
        self.raw_observations[row] = cast(TeamEnv, self._envs[row]).observations if self._is_team else observation
        self.observations[row] = flat

    def _check_observations(self) -> None:
        if not (self.spaces.is_pixels or np.isfinite(self.observations).all()):
            row, column = np.argwhere(~np.isfinite(self.observations))[0]
            value = "NaN" if np.isnan(self.observations[row, column]) else "infinity"
            self.observations[:] = 0
            raise self._failure(row, f"returned {value} in the observation {self.spaces.observation_names[column]}")

    def _failure(self, row: int, what: str) -> MbrlError:
        when = f"at step {self._steps[row]} after" if self._steps[row] else "in"
        return _Failure(
            f"The environment {self.source.name} {what}, {when} reset(seed={self._seeds[row]}). "
            "Fix the environment, then run the command again."
        )


def _global_states() -> object:
    _, key, *position = np.random.get_state()
    return random.getstate(), np.asarray(key).tobytes(), position
