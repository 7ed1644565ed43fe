"""Where real steps come from: this process, a few at a time, or workers, an episode at a time."""

import contextlib
import dataclasses
import functools
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent import futures
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from mbrl.collection.episodes import Episode, EpisodeSpec, RunningEpisode, episode_seeds, run_task
from mbrl.collection.exploration import Exploration
from mbrl.envs.batch import EnvBatch
from mbrl.envs.source import EnvSource
from mbrl.runs.executor import Executor

_POLL_SECONDS = 0.25
_UNLIMITED_EPISODE = 1000  # a worker's episode without a time limit is cut here, or at a tenth of the run


class Request(NamedTuple):
    spec: EpisodeSpec  # the current policy and noise
    steps: int  # about how many are wanted
    limit: int  # the run has this many left


class Receiver(Protocol):
    def keep(self, part: Episode) -> None:
        """Take an episode, or its next stretch."""

    def tick(self) -> None:
        """Called often, at moments when `hand_over` gives every step that has come back."""


class Workers:
    def __init__(self, variants: Sequence[EnvSource]) -> None:
        self.variants = variants
        self.started = 0  # episodes, so also the next one's number

    def gather(self, request: Request, receiver: Receiver) -> None:
        raise NotImplementedError

    def hand_over(self, receiver: Receiver) -> None:
        """Pass on the steps so far of the episodes in progress."""

    def close(self) -> None:
        pass


class LocalWorker(Workers):
    """Pauses mid-episode for the learner, so the policy improves within an episode.

    Variants take turns by episode, or by round when several copies step together.
    """

    def __init__(self, variants: Sequence[EnvSource], first: EnvBatch, step_timeout: float) -> None:
        super().__init__(variants)
        self._envs, self._step_timeout = {0: first}, step_timeout
        self._behaviours: dict[int, Exploration] = {}
        self._running: list[dict[int, RunningEpisode]] = [{} for _ in variants]  # by variant and row
        self._left = self._rounds = 0

    def gather(self, request: Request, receiver: Receiver) -> None:
        self._left, copies = min(request.steps, request.limit), self._envs[0].size
        while self._left:
            turn = self._rounds if copies > 1 else self.started - any(self._running)
            variant = turn % len(self.variants)
            if variant not in self._envs:
                self._envs[variant] = EnvBatch(self.variants[variant], copies, self._step_timeout)
            self._envs[variant].watched(functools.partial(self._advance, variant, request.spec, receiver))
        self._rounds += 1
        self.hand_over(receiver)

    def hand_over(self, receiver: Receiver) -> None:
        for variant, running in enumerate(self._running):
            for episode in running.values():
                if episode.rewards:
                    receiver.keep(episode.cut(self._envs[variant]))

    def close(self) -> None:
        for envs in self._envs.values():
            envs.close()

    def _advance(self, variant: int, spec: EpisodeSpec, receiver: Receiver) -> None:
        envs, running = self._envs[variant], self._running[variant]
        if variant not in self._behaviours:
            self._behaviours[variant] = Exploration(spec, envs)
        exploration = self._behaviours[variant]
        exploration.use(spec)
        while self._left:
            rows = list(range(min(envs.size, self._left)))
            for row in rows:
                if row not in running:
                    reset_seed, generator = episode_seeds(spec.seed, self.started)
                    envs.reset(row, reset_seed)
                    exploration.start(row, generator)
                    running[row] = RunningEpisode(self.started, envs.observations[row])
                    self.started += 1
            actions = exploration.act(rows)
            for row, (reward, terminated, truncated, info) in zip(rows, envs.step(rows, actions), strict=True):
                running[row].add(actions[row], reward, envs.observations[row])
                if terminated or truncated:
                    receiver.keep(running.pop(row).finish(envs, terminated, truncated, info))
            self._left -= len(rows)
            receiver.tick()
            if not running and envs.size == 1 and len(self.variants) > 1:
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

    def gather(self, request: Request, receiver: Receiver) -> None:
        workers, free = self._executor.workers, request.limit - sum(held for _, held in self._tasks)
        # A task that would have to cut its episode short waits until the others have given back what they held.
        while len(self._tasks) < workers and (free >= self._longest or not self._tasks):
            longest = min(self._longest, free)
            count = max(1, min(request.steps // self._usual_length, free // (longest * workers)))
            spec = dataclasses.replace(request.spec, source=self.variants[self._sent % len(self.variants)])
            task = self._executor.submit(run_task, spec, range(self.started, self.started + count), longest)
            self._tasks.append((task, count * longest))
            self._sent, self.started, free = self._sent + 1, self.started + count, free - count * longest
        task, _ = self._tasks.popleft()
        while not futures.wait([task], _POLL_SECONDS).done:
            receiver.tick()
        episodes = task.result()
        self._usual_length = max(map(len, episodes))
        for episode in episodes:
            receiver.keep(episode)


def reset_states(spec: EpisodeSpec, count: int) -> NDArray[np.float32]:
    """Observations that episodes start from. No step is taken."""

    def resets(envs: EnvBatch) -> Iterator[NDArray[np.float32]]:
        for index in range(count):
            envs.reset(0, episode_seeds(spec.seed, index)[0])
            yield envs.observations[0].copy()

    with contextlib.closing(EnvBatch(spec.source, 1, spec.step_timeout)) as envs:
        return envs.watched(lambda: np.array(list(resets(envs))))
