"""Shares numbered episodes among workers, and takes each back exactly once."""

import itertools
import math
import time
from collections.abc import Callable, Sequence
from concurrent import futures

from mbrl.collection.episodes import Episode, EpisodeSpec
from mbrl.collection.forks import run_forked
from mbrl.collection.runner import Demand, run_numbered, run_task
from mbrl.envs.batch import EnvBatch
from mbrl.runs.executor import Executor

# Long enough to hide the cost of sending a task, and short enough that a stop or a dead worker loses little.
TASK_SECONDS = 1.0
_POLL_SECONDS = 0.25


def run_episodes(
    demand: Demand, spec: EpisodeSpec, envs: EnvBatch, executor: Executor, tick: Callable[[], None], forks: int = 0
) -> None:
    """Run episodes until none is wanted. `tick` is called several times a second."""
    if not executor.is_remote:
        left = iter(run_forked(demand, spec, envs, forks, tick) if forks else ())
        run_numbered(spec, envs, lambda: [*left, *demand.take(demand.wanted())], demand.keep, demand.longest, tick)
        return
    pending: set[futures.Future[tuple[list[Episode], float]]] = set()
    size = 1
    while True:
        workers = executor.workers
        # Two tasks each, so that no worker waits for its next. They shrink near the end, so all finish together.
        while len(pending) < 2 * workers and (count := demand.wanted()):
            indices = demand.take(min(size, math.ceil(count / (2 * workers))))
            pending.add(executor.submit(_timed_task, spec, indices, demand.longest))
        if not pending:
            return
        finished, pending = futures.wait(pending, _POLL_SECONDS, futures.FIRST_COMPLETED)
        for future in sorted(finished, key=lambda future: future.exception() is not None):
            episodes, seconds = future.result()
            for episode in episodes:
                demand.keep(episode)
            size = max(1, min(int(len(episodes) * TASK_SECONDS / seconds), 16 * len(episodes)))
        tick()


def _timed_task(spec: EpisodeSpec, indices: Sequence[int], longest: int | None) -> tuple[list[Episode], float]:
    started = time.perf_counter()
    return run_task(spec, indices, longest), time.perf_counter() - started


def run_test(
    spec: EpisodeSpec,
    envs: EnvBatch,
    count: int,
    executor: Executor,
    advance: Callable[[], None] = lambda: None,
    forks: int = 0,
    longest: int | None = None,
) -> list[Episode]:
    """The first `count` episodes, in order, each cut at `longest` steps."""
    demand = _FirstEpisodes(count, advance, longest)
    run_episodes(demand, spec, envs, executor, lambda: None, forks)
    return sorted(demand.episodes, key=lambda episode: episode.index)


class _FirstEpisodes:
    def __init__(self, count: int, advance: Callable[[], None], longest: int | None) -> None:
        self.longest = longest
        self.episodes: list[Episode] = []
        self._left, self._indices, self._advance = count, itertools.count(), advance

    def wanted(self) -> int:
        return self._left

    def take(self, count: int) -> Sequence[int]:
        self._left -= count
        return list(itertools.islice(self._indices, count))

    def keep(self, episode: Episode) -> None:
        self.episodes.append(episode)
        self._advance()
