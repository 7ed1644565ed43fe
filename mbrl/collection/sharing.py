"""Shares numbered episodes among workers, and takes each back exactly once."""

import math
import time
from collections.abc import Callable, Sequence
from concurrent import futures
from typing import Protocol

from mbrl.collection.episodes import Episode, EpisodeSpec, Runner, run_task
from mbrl.collection.forks import run_forked
from mbrl.envs.batch import EnvBatch
from mbrl.runs.executor import Executor

# Long enough to hide the cost of sending a task, and short enough that a stop or a dead worker loses little.
TASK_SECONDS = 1.0
_POLL_SECONDS = 0.25


class Demand(Protocol):
    """Which episodes are wanted, and where they go."""

    @property
    def longest(self) -> int | None:
        """Steps after which an episode that starts now may be cut."""

    def wanted(self) -> int:
        """How many more episodes to start, beyond those taken."""

    def take(self, count: int) -> Sequence[int]: ...

    def keep(self, episode: Episode) -> None: ...


def run_episodes(
    demand: Demand, spec: EpisodeSpec, envs: EnvBatch, executor: Executor, tick: Callable[[], None], forks: int = 0
) -> None:
    """Run episodes until none is wanted. `tick` is called several times a second."""
    if not executor.is_remote:
        left = iter(run_forked(demand, spec, envs, forks, tick) if forks else ())
        Runner(spec, envs, lambda: [*left, *demand.take(demand.wanted())], demand.keep, demand.longest).run(tick)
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
