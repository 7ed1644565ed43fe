"""Runs whole episodes by number, each in the row that its number gives."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from mbrl.collection.collector import Collector
from mbrl.collection.episodes import Episode, EpisodeSpec
from mbrl.envs.batch import EnvBatch
from mbrl_datasets.errors import MbrlError

# Without a time limit, this many steps with no episode ending mean that none ever will.
ENDLESS_STEPS = 1_000_000


class Demand(Protocol):
    """Which episodes are wanted, and where they go."""

    @property
    def longest(self) -> int | None:
        """Steps after which an episode that starts now may be cut."""

    def wanted(self) -> int:
        """How many more episodes to start, beyond those taken."""

    def take(self, count: int) -> Sequence[int]: ...

    def keep(self, episode: Episode) -> None: ...


def run_numbered(
    spec: EpisodeSpec,
    envs: EnvBatch,
    take: Callable[[], Iterable[int]],
    keep: Callable[[Episode], None],
    longest: int | None,
    tick: Callable[[], None] = lambda: None,
) -> None:
    """Pass each episode to `keep` as it ends, or is cut at `longest` steps.

    `take` gives the numbers of further episodes, at the start and whenever episodes end. `tick` follows every step.
    """
    collector, waiting = Collector(spec, envs), defaultdict[int, deque[int]](deque)  # by row
    running = collector.running

    def fill(at_once: int) -> None:
        for index in take():
            waiting[index % envs.size].append(index)
        ready = [(queue[0], row) for row, queue in waiting.items() if queue and row not in running]
        for _, row in sorted(ready)[: at_once - len(running)]:
            collector.start(row, waiting[row].popleft())

    def run() -> None:
        at_once, steps_since_ending = envs.size, 0
        fill(at_once)
        while running:
            steps_since_ending += len(running)
            if ended := collector.step(list(running), longest):
                if at_once > 1 and envs.drew_from_globals:
                    # These episodes shared one stream of random numbers, so they run again, one at a time.
                    for index in (*(each.index for each in ended), *(each.index for each in running.values())):
                        waiting[index % envs.size].appendleft(index)
                    running.clear()
                    at_once, ended = 1, []
                for episode in ended:
                    keep(episode)
                fill(at_once)
                steps_since_ending = 0
            if steps_since_ending > ENDLESS_STEPS and not (longest or envs.time_limit):
                raise MbrlError(
                    f"No episode of {envs.source.name} ended in {ENDLESS_STEPS:,} steps. "
                    "Give it a time limit with --env-arg max_episode_steps=N."
                )
            tick()

    with spec.one_thread():
        envs.watched(run)


def run_task(spec: EpisodeSpec, indices: Iterable[int], longest: int | None = None) -> list[Episode]:
    """A worker's share of the episodes."""
    episodes: list[Episode] = []
    once = iter(indices)
    with spec.open() as envs:
        run_numbered(spec, envs, lambda: once, episodes.append, longest)
    return sorted(episodes, key=lambda episode: episode.index)
