"""Runs numbered episodes in a real environment.

An episode depends only on its number and the settings. It has its own seeds, and it always takes the same row of a
batch of the same shape, so that even a network's rounding repeats. Any process can therefore run any of them.
"""

import contextlib
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mbrl.collection.exploration import Exploration
from mbrl.envs.batch import EnvBatch, Reward
from mbrl.envs.source import EnvSource
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.metadata import Spaces
from mbrl_datasets.teams import agent_returns

if TYPE_CHECKING:
    from mbrl.policies.functions import FunctionPolicy
    from mbrl.policies.policy import Policy

# Without a time limit, this many steps with no episode ending mean that none ever will.
ENDLESS_STEPS = 1_000_000


@dataclass(frozen=True, kw_only=True)
class Episode:
    index: int
    rewards: NDArray[np.float64]
    terminated: bool
    truncated: bool  # with neither flag, the episode was cut
    success: bool | None = None  # as the last step's info reports it
    observations: NDArray[Any] | None = None  # one more than the steps; float32, or uint8 for images
    actions: NDArray[np.float32] | None = None
    agent_rewards: NDArray[np.float64] | None = None  # [steps, agents] for a team, whose `rewards` are their mean

    def __len__(self) -> int:
        return len(self.rewards)


@dataclass(frozen=True, kw_only=True)
class EpisodeSpec:
    """Everything that decides the episodes. It travels to workers."""

    source: EnvSource
    policy: "Policy | FunctionPolicy | None"  # None plays at random
    seed: int
    envs: int
    step_timeout: float
    noise: float = 0.0
    ornstein_uhlenbeck: tuple[float, float] | None = None  # θ and Δt, which make the noise drift
    random_share: float = 0.0
    samples: bool = False  # a stochastic policy draws its actions
    # A test starts episode i with reset(seed + i) and keeps only rewards. A recording draws its reset seeds, so that
    # nearby seeds share no episodes with each other or with a test.
    is_test: bool = False

    def open(self) -> contextlib.closing[EnvBatch]:
        # A callable gains nothing from a batch, and may keep its state in globals.
        return contextlib.closing(EnvBatch(self.source, 1 if self.is_callable else self.envs, self.step_timeout))

    @property
    def is_callable(self) -> bool:
        return hasattr(self.policy, "function")


def episode_seeds(seed: int, index: int) -> tuple[int, np.random.Generator]:
    """A recorded episode's reset seed, and the generator of its exploration."""
    generator = np.random.default_rng([seed, index])
    return int(generator.integers(2**31)), generator


def outcomes(episodes: Sequence[Episode]) -> dict[str, float]:
    """The mean return, and the success rate if the environment reports success."""
    found = {"mean_return": float(np.mean([episode.rewards.sum() for episode in episodes]))}
    if any(episode.success is not None for episode in episodes):
        found["success_rate"] = float(np.mean([bool(episode.success) for episode in episodes]))
    return found


def team_outcomes(episodes: Sequence[Episode], spaces: Spaces) -> dict[str, dict[str, float]]:
    """Each agent's mean return, if there is a team."""
    totals = [episode.agent_rewards.sum(0) for episode in episodes if episode.agent_rewards is not None]
    return {"agent_returns": agent_returns(spaces.agents, np.array(totals), len(totals))} if totals else {}


class RunningEpisode:
    """An episode in progress. Without its first observation, it keeps only rewards."""

    def __init__(self, index: int, observation: NDArray[Any] | None) -> None:
        self.index = index
        self.rewards: list[Reward] = []
        self.observations, self.actions = bytearray(b"" if observation is None else observation.tobytes()), bytearray()

    def add(self, action: NDArray[np.float32], reward: Reward, observation: NDArray[Any]) -> None:
        self.rewards.append(reward)
        self.observations += observation.tobytes()
        self.actions += action.tobytes()

    def cut(self, envs: EnvBatch) -> Episode:
        """The steps so far, which it then forgets."""
        part = self.finish(envs, False, False, {})
        self.rewards, self.actions = [], bytearray()
        self.observations = self.observations[-envs.observations[0].nbytes :]
        return part

    def finish(self, envs: EnvBatch, terminated: bool, truncated: bool, info: dict[str, Any]) -> Episode:
        success = info.get("is_success", info.get("success"))

        rewards, is_team = np.array(self.rewards), bool(envs.spaces.agents)

        def table(content: bytearray, width: int, dtype: str = "float32") -> NDArray[Any] | None:
            return np.frombuffer(content, dtype).reshape(-1, width) if content else None

        return Episode(
            index=self.index,
            rewards=rewards.mean(-1) if is_team else rewards,
            agent_rewards=rewards if is_team else None,
            terminated=terminated,
            truncated=truncated and not terminated,
            success=None if success is None else bool(np.all(success)),
            observations=table(self.observations, envs.spaces.observation_size, envs.spaces.observation_dtype),
            actions=table(self.actions, envs.spaces.action_size),
        )


class Runner:
    """Passes each episode to `keep` as it ends, or is cut at `longest` steps.

    `take` gives the numbers of further episodes to run. It is asked at the start and whenever episodes end.
    """

    def __init__(
        self,
        spec: EpisodeSpec,
        envs: EnvBatch,
        take: Callable[[], Iterable[int]],
        keep: Callable[[Episode], None],
        longest: int | None,
    ) -> None:
        self._spec, self._envs, self._take, self._keep, self._longest = spec, envs, take, keep, longest
        self._behaviour = Exploration(spec, envs)
        self._waiting: defaultdict[int, deque[int]] = defaultdict(deque)  # by row
        self._running: dict[int, RunningEpisode] = {}
        self._at_once = envs.size

    def run(self, tick: Callable[[], None] = lambda: None) -> None:
        """`tick` is called after every step."""
        self._envs.watched(lambda: self._run(tick))

    def _run(self, tick: Callable[[], None]) -> None:
        envs, steps_since_ending = self._envs, 0
        with self._behaviour.one_thread():
            self._fill()
            while self._running:
                steps_since_ending += len(self._running)
                if self._step():
                    self._fill()
                    steps_since_ending = 0
                if steps_since_ending > ENDLESS_STEPS and not (self._longest or envs.time_limit):
                    raise MbrlError(
                        f"No episode of {envs.source.name} ended in {ENDLESS_STEPS:,} steps. "
                        "Give it a time limit with --env-arg max_episode_steps=N."
                    )
                tick()

    def _step(self) -> bool:
        """Returns whether a row became free."""
        envs, running, records = self._envs, self._running, not self._spec.is_test
        rows, ended = list(running), []
        actions = self._behaviour.act(rows)
        for row, (reward, terminated, truncated, info) in zip(rows, envs.step(rows, actions), strict=True):
            episode = running[row]
            if records:
                episode.add(actions[row], reward, envs.observations[row])
            else:
                episode.rewards.append(reward)
            if terminated or truncated or len(episode.rewards) == self._longest:
                ended.append((row, episode.finish(envs, terminated, truncated, info)))
        if ended and self._at_once > 1 and envs.drew_from_globals:
            # These episodes shared one stream of random numbers, so they run again, one at a time.
            self._at_once = 1
            for row in rows:
                self._waiting[row].appendleft(running.pop(row).index)
            return True
        for row, finished in ended:
            del running[row]
            self._keep(finished)
        return bool(ended)

    def _fill(self) -> None:
        spec = self._spec
        for index in self._take():
            self._waiting[index % self._envs.size].append(index)
        ready = [(queue[0], row) for row, queue in self._waiting.items() if queue and row not in self._running]
        for index, row in sorted(ready)[: self._at_once - len(self._running)]:
            self._waiting[row].popleft()
            reset_seed, generator = episode_seeds(spec.seed, index)
            self._envs.reset(row, spec.seed + index if spec.is_test else reset_seed)
            self._behaviour.start(row, generator)
            self._running[row] = RunningEpisode(index, None if spec.is_test else self._envs.observations[row])


def run_task(spec: EpisodeSpec, indices: Iterable[int], longest: int | None = None) -> list[Episode]:
    """A worker's share of the episodes."""
    episodes: list[Episode] = []
    once = iter(indices)
    with spec.open() as envs:
        Runner(spec, envs, lambda: once, episodes.append, longest).run()
    return sorted(episodes, key=lambda episode: episode.index)
