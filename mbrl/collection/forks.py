"""Runs episodes on the spare cores, in forked copies of this process, which start in milliseconds.

A fork is only a shortcut. Whatever goes wrong in one, its episodes go back to the caller, which meets the same fault
and names it.
"""

import contextlib
import gc
import math
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NoReturn

from mbrl.collection.episodes import Episode, EpisodeSpec
from mbrl.collection.runner import Demand, run_numbered
from mbrl.envs.batch import EnvBatch
from mbrl.envs.source import runs_own_code
from mbrl.runs.cores import usable_cores

_STEPS_PER_FORK = 4000  # even the cheapest environment then repays the start
_MOST_FORKS = 16
_POLL_SECONDS = 0.25
# Their environments hold no thread, device or connection that a fork would break. Of others we cannot know.
_PLAIN_PACKAGES = (
    *(f"gymnasium.envs.{family}." for family in ("classic_control", "toy_text", "box2d", "mujoco")),
    "mbrl.envs.",
    "mpe2.",
)


def fork_count(spec: EpisodeSpec, envs: EnvBatch, episodes: int, steps: int) -> int:
    """How many forks are safe for this much work, and worth their start."""
    inner: Any = getattr(envs.first, "inner", envs.first.unwrapped)
    controller = getattr(spec.policy, "controller", None)
    is_safe = (
        sys.platform == "linux"
        and threading.current_thread() is threading.main_thread()
        and envs.size > 1
        and envs.source.id is not None
        and not runs_own_code(envs.source.id)
        and type(inner).__module__.startswith(_PLAIN_PACKAGES)
        and envs.first.render_mode is None
        and getattr(controller, "kind", None) != "planner"
    )
    count = min(usable_cores(), _MOST_FORKS, episodes, steps // _STEPS_PER_FORK) if is_safe else 0
    return count if count > 1 else 0


def run_forked(demand: Demand, spec: EpisodeSpec, envs: EnvBatch, count: int, tick: Callable[[], None]) -> list[int]:
    """Meet the demand as far as the forks can. Returns the episodes that were taken but not finished."""
    held: dict[Connection, set[int]] = {}
    processes, lost = [], set[int]()
    try:
        with spec.one_thread():  # a thread pool does not survive a fork
            for _ in range(count):
                ours, theirs = Pipe()
                with theirs, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                    if (process := _fork()) == 0:
                        _serve(theirs, spec, envs, demand.longest)
                if process:
                    processes.append(process)
                    held[ours] = set()
        while held:
            ready = wait(list(held), _POLL_SECONDS)
            for pipe in [pipe for pipe in held if pipe in ready]:
                if not _exchange(pipe, held, demand, envs.size):
                    lost |= held.pop(pipe)
            if lost:
                break
            tick()
    finally:
        for process in processes:
            with contextlib.suppress(OSError):  # the caller may have the system reap its children
                os.kill(process, signal.SIGKILL)
                os.waitpid(process, 0)
    return sorted(lost.union(*held.values()))


def _fork() -> int | None:
    try:
        return os.fork()
    except OSError:  # a limit on processes or memory
        return None


def _exchange(pipe: Connection, held: dict[Connection, set[int]], demand: Demand, rows: int) -> bool:
    """Take a fork's finished episodes and give it its share of those wanted. Returns whether it works on."""
    try:
        episodes: list[Episode] = pipe.recv()
    except (EOFError, OSError):
        return False
    for episode in episodes:
        held[pipe].remove(episode.index)
        demand.keep(episode)
    wanted = demand.wanted()
    share = min(math.ceil((wanted + sum(map(len, held.values()))) / len(held)), 2 * rows)
    indices = demand.take(max(0, min(wanted, share - len(held[pipe]))))
    held[pipe].update(indices)
    try:
        pipe.send(indices)
    except OSError:
        return False
    return bool(held[pipe])


def _serve(pipe: Connection, spec: EpisodeSpec, envs: EnvBatch, longest: int | None) -> NoReturn:
    finished: list[Episode] = []

    def take() -> Sequence[int]:
        pipe.send(finished)
        finished.clear()
        return pipe.recv()

    def check_parent() -> None:
        if os.getppid() != parent:
            raise SystemExit

    try:
        parent = os.getppid()
        gc.freeze()  # a collection would copy every inherited page
        for number in (signal.SIGINT, signal.SIGTERM):  # the parent decides when to stop
            signal.signal(number, signal.SIG_IGN)
        # An inherited lock on the output must not outlive a killed parent.
        os.closerange(3, pipe.fileno())
        os.closerange(pipe.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
        sys.stdout = sys.stderr = os.fdopen(2, "w")  # a progress bar's thread may have held the old ones
        run_numbered(spec, envs, take, finished.append, longest, check_parent)
    finally:
        os._exit(0)
