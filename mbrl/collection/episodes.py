"""Numbered episodes of a real environment, and what decides them.

An episode depends only on its number and the settings. It has its own seeds, and it always takes the same row of a
batch of the same shape, so that even a network's rounding repeats. Any process can therefore run any of them.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mbrl.config.episodes import EpisodeSettings
from mbrl.envs.batch import EnvBatch
from mbrl.envs.source import EnvLike, EnvSource
from mbrl.policies.checks import check_sampling, env_source, policy_input
from mbrl.policies.functions import AnyPolicy, FunctionPolicy
from mbrl.runs.job import Input
from mbrl_datasets.metadata import Spaces
from mbrl_datasets.teams import agent_returns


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


@dataclass(frozen=True)
class EpisodeSpec:
    """Everything that decides the episodes. It travels to workers."""

    source: EnvSource
    policy: AnyPolicy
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

    @classmethod
    def of(cls, config: EpisodeSettings, policy: AnyPolicy, env: EnvLike | None, envs: int, **more: Any) -> Self:
        check_sampling(policy, config.sample)
        source = env_source(config.env if env is None else env, config.env_args, [policy])
        return cls(source, policy, config.seed, envs, config.step_timeout, samples=config.sample, **more)

    @property
    def inputs(self) -> dict[str, Input]:
        return {} if self.policy is None else {"policy": policy_input(self.policy)}

    def open(self) -> contextlib.closing[EnvBatch]:
        # A callable gains nothing from a batch, and may keep its state in globals.
        copies = 1 if isinstance(self.policy, FunctionPolicy) else self.envs
        return contextlib.closing(EnvBatch(self.source, copies, self.step_timeout))

    def one_thread(self) -> contextlib.AbstractContextManager[None]:
        """A network's rounding may depend on the number of threads."""
        if self.policy is None or isinstance(self.policy, FunctionPolicy):
            return contextlib.nullcontext()
        from mbrl.optim.device import threads

        return threads(1)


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
