"""Recorded episodes: kept safe while a job runs, and joined into a dataset."""

import contextlib
import itertools
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mbrl.collection.episodes import Episode
from mbrl.runs.job import Job
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.limits import require_room
from mbrl_datasets.metadata import Metadata, Spaces

logger = logging.getLogger(__name__)


class EpisodeStore:
    """Episodes by number. Each checkpoint holds only those that ended since the one before."""

    def __init__(self, job: Job) -> None:
        self.episodes: dict[int, Episode] = {}
        self.steps = 0
        self.in_order = self.steps_in_order = 0  # of the episodes before the first missing one
        self._slots = (job.checkpoint(f"episodes-{number}") for number in itertools.count())
        self._slot = next(self._slots)
        self._unsaved: list[Episode] = []
        while state := self._slot.load():
            for episode in _unpack(state):
                self.add(episode)
            self._slot = next(self._slots)
        self._unsaved = []
        if self.episodes:
            logger.info("Keeping %d finished episodes, with %d steps.", len(self.episodes), self.steps)

    def add(self, episode: Episode) -> None:
        if episode.index in self.episodes:
            return
        self.episodes[episode.index] = episode
        self._unsaved.append(episode)
        self.steps += len(episode)
        while self.in_order in self.episodes:
            self.steps_in_order += len(self.episodes[self.in_order])
            self.in_order += 1

    def offer(self) -> None:
        self._slot.offer(self._flush)

    @contextlib.contextmanager
    def kept_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            if self._unsaved:
                with contextlib.suppress(MbrlError):  # a full disk must not hide the first cause
                    self._slot.save(self._flush())
            raise

    def _flush(self) -> dict[str, Any]:
        if not self._unsaved:
            return {}
        episodes, self._unsaved, self._slot = self._unsaved, [], next(self._slots)
        flags = [(episode.index, len(episode), episode.terminated, episode.truncated) for episode in episodes]
        names = ["rewards", "observations", "actions"] + ["agent_rewards"] * (episodes[0].agent_rewards is not None)
        columns = {name: _joined(episodes, name) for name in names}
        return {"flags": np.array(flags), **columns}


def _joined(episodes: Sequence[Episode], name: str, rows: slice = slice(None)) -> Any:
    return np.concatenate([getattr(episode, name)[rows] for episode in episodes])


def _unpack(state: dict[str, Any]) -> Iterator[Episode]:
    first = 0
    for number, (index, length, terminated, truncated) in enumerate(state["flags"].tolist()):
        yield Episode(
            index=index,
            rewards=state["rewards"][first : first + length],
            terminated=bool(terminated),
            truncated=bool(truncated),
            observations=state["observations"][first + number : first + number + length + 1],
            actions=state["actions"][first : first + length],
            agent_rewards=state["agent_rewards"][first : first + length] if "agent_rewards" in state else None,
        )
        first += length


def check_memory(spaces: Spaces, steps: int) -> None:
    observation = spaces.observation_size * np.dtype(spaces.observation_dtype).itemsize
    require_room(steps * (3 * observation + 8 * spaces.action_size + 16), f"{steps:,} steps", "Use fewer --steps.")


def to_dataset(episodes: Sequence[Episode], metadata: Metadata, steps: int | None = None) -> Dataset:
    """The episodes end to end, up to `steps` steps."""
    stops = np.cumsum([len(episode) for episode in episodes])
    terminals, timeouts, unfinished = np.zeros((3, stops[-1]), bool)
    terminals[stops - 1] = [episode.terminated for episode in episodes]
    timeouts[stops - 1] = [episode.truncated for episode in episodes]
    rows = slice(steps)
    unfinished[stops - 1] = unfinished[rows][-1] = True
    actions = _joined(episodes, "actions")[rows]
    return Dataset(
        observations=_joined(episodes, "observations", slice(-1))[rows],
        actions=actions[:, 0].astype(np.int64) if metadata.spaces.discrete_actions else actions,
        rewards=_joined(episodes, "rewards")[rows].astype(np.float32),
        agent_rewards=_joined(episodes, "agent_rewards")[rows].astype(np.float32) if metadata.spaces.agents else None,
        next_observations=_joined(episodes, "observations", slice(1, None))[rows],
        terminals=terminals[rows],
        timeouts=timeouts[rows],
        unfinished=(unfinished & ~terminals & ~timeouts)[rows],
        has_next=np.ones(len(actions), bool),
        metadata=metadata,
    )
