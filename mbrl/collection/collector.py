"""The one loop body that takes real steps."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mbrl.collection.episodes import Episode, EpisodeSpec, episode_seeds
from mbrl.collection.exploration import Exploration
from mbrl.envs.batch import EnvBatch, Reward


class RunningEpisode:
    """An episode in progress. Without its first observation, it keeps only rewards."""

    def __init__(self, index: int, observation: NDArray[Any] | None) -> None:
        self.index = index
        self.rewards: list[Reward] = []
        self.observations, self.actions = bytearray(b"" if observation is None else observation.tobytes()), bytearray()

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


class Collector:
    """Steps the rows of an `EnvBatch`. Its callers decide only which episode starts in which row, and when."""

    def __init__(self, spec: EpisodeSpec, envs: EnvBatch) -> None:
        self.spec, self.envs, self.exploration = spec, envs, Exploration(spec, envs)
        self.running: dict[int, RunningEpisode] = {}  # by row

    def start(self, row: int, episode: int) -> None:
        is_test, (reset_seed, generator) = self.spec.is_test, episode_seeds(self.spec.seed, episode)
        self.envs.reset(row, self.spec.seed + episode if is_test else reset_seed)
        self.exploration.start(row, generator)
        self.running[row] = RunningEpisode(episode, None if is_test else self.envs.observations[row])

    def step(self, rows: list[int], longest: int | None = None) -> list[Episode]:
        """Returns the episodes that ended, or were cut at `longest` steps. Their rows are free again."""
        envs, records, ended = self.envs, not self.spec.is_test, []
        actions = self.exploration.act(rows)
        for row, (reward, terminated, truncated, info) in zip(rows, envs.step(rows, actions), strict=True):
            episode = self.running[row]
            episode.rewards.append(reward)
            if records:
                episode.observations += envs.observations[row].tobytes()
                episode.actions += actions[row].tobytes()
            if terminated or truncated or len(episode.rewards) == longest:
                ended.append(self.running.pop(row).finish(envs, terminated, truncated, info))
        return ended

    def flush(self) -> list[Episode]:
        """The steps that the running episodes have taken since the last flush."""
        return [episode.cut(self.envs) for episode in self.running.values() if episode.rewards]
