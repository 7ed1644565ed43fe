"""Where real steps come from: this process, a few at a time, or workers, an episode at a time."""

import contextlib
import dataclasses
import functools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures

import numpy as np
from numpy.typing import NDArray

from mbrl.collection.collector import Collector
from mbrl.collection.episodes import Episode, EpisodeSpec, episode_seeds
from mbrl.collection.runner import run_task
from mbrl.envs.batch import EnvBatch
from mbrl.envs.source import EnvSource
from mbrl.runs.executor import Executor

_POLL_SECONDS = 0.25
_UNLIMITED_EPISODE = 1000  # a worker's episode without a time limit is cut here, or at a tenth of the run


class Workers:
    """`keep` takes each episode, or its next stretch. `tick` is called often, when `hand_over` would miss no step."""

    keep: Callable[[Episode], None]
    tick: Callable[[], None]

    def __init__(self, variants: Sequence[EnvSource]) -> None:
        self.variants = variants
        self.started = 0  # episodes, so also the next one's number

    def gather(self, spec: EpisodeSpec, steps: int, limit: int) -> None:
        """Take about `steps` steps with this policy and noise. The run has `limit` left."""
        raise NotImplementedError

    def hand_over(self) -> None:
        """Pass on the steps so far of the episodes in progress."""

    def close(self) -> None:
        pass


class LocalWorker(Workers):
    """Pauses mid-episode for the learner, so the policy improves within an episode.

    Variants take turns by episode, or by round when several copies step together.
    """

    def __init__(self, variants: Sequence[EnvSource], first: EnvBatch) -> None:
        super().__init__(variants)
        self._first = first
        self._collectors: dict[int, Collector] = {}  # by variant
        self._left = self._rounds = 0

    def gather(self, spec: EpisodeSpec, steps: int, limit: int) -> None:
        self._left, copies = min(steps, limit), self._first.size
        while self._left:
            is_midway = any(collector.running for collector in self._collectors.values())
            variant = (self._rounds if copies > 1 else self.started - is_midway) % len(self.variants)
            if variant not in self._collectors:
                envs = EnvBatch(self.variants[variant], copies, spec.step_timeout) if variant else self._first
                self._collectors[variant] = Collector(spec, envs)
            collector = self._collectors[variant]
            collector.exploration.use(spec)
            collector.envs.watched(functools.partial(self._advance, collector))
        self._rounds += 1
        self.hand_over()

    def hand_over(self) -> None:
        for collector in self._collectors.values():
            for part in collector.flush():
                self.keep(part)

    def close(self) -> None:
        for collector in self._collectors.values():
            collector.envs.close()

    def _advance(self, collector: Collector) -> None:
        while self._left:
            rows = list(range(min(collector.envs.size, self._left)))
            for row in rows:
                if row not in collector.running:
                    collector.start(row, self.started)
                    self.started += 1
            for episode in collector.step(rows):
                self.keep(episode)
            self._left -= len(rows)
            self.tick()
            if not collector.running and collector.envs.size == 1 and len(self.variants) > 1:
                return


class RemoteWorkers(Workers):
    """Each task carries the policy and noise of its moment, and runs while the learner learns.

    Tasks are taken back in the order sent, once each, so a run repeats for the same number of workers. A task holds
    back the most steps that it could take, so the run never exceeds its budget.
    """

    def __init__(self, variants: Sequence[EnvSource], executor: Executor, time_limit: int | None, steps: int) -> None:
        super().__init__(variants)
        self._executor, self._longest = executor, time_limit or max(_UNLIMITED_EPISODE, steps // 10)
        self._tasks: deque[tuple[futures.Future[list[Episode]], int]] = deque()
        self._sent, self._usual_length = 0, self._longest

    def gather(self, spec: EpisodeSpec, steps: int, limit: int) -> None:
        workers, free = self._executor.workers, limit - sum(held for _, held in self._tasks)
        # A task that would have to cut its episode short waits until the others have given back what they held.
        while len(self._tasks) < workers and (free >= self._longest or not self._tasks):
            longest = min(self._longest, free)
            count = max(1, min(steps // self._usual_length, free // (longest * workers)))
            sent = dataclasses.replace(spec, source=self.variants[self._sent % len(self.variants)])
            task = self._executor.submit(run_task, sent, range(self.started, self.started + count), longest)
            self._tasks.append((task, count * longest))
            self._sent, self.started, free = self._sent + 1, self.started + count, free - count * longest
        task, _ = self._tasks.popleft()
        while not futures.wait([task], _POLL_SECONDS).done:
            self.tick()
        episodes = task.result()
        self._usual_length = max(map(len, episodes))
        for episode in episodes:
            self.keep(episode)


def reset_states(spec: EpisodeSpec, count: int) -> NDArray[np.float32]:
    """Observations that episodes start from. No step is taken."""

    def resets(envs: EnvBatch) -> Iterator[NDArray[np.float32]]:
        for index in range(count):
            envs.reset(0, episode_seeds(spec.seed, index)[0])
            yield envs.observations[0].copy()

    with contextlib.closing(EnvBatch(spec.source, 1, spec.step_timeout)) as envs:
        return envs.watched(lambda: np.array(list(resets(envs))))
