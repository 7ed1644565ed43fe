"""How long an offline run will take, and how many updates fit a time limit."""

import logging
import time
from collections.abc import Sequence

import torch

from mbrl.config.offline import OfflineConfig
from mbrl.offline.trainee import Trainee
from mbrl.optim.accelerate import accelerate, thread_count
from mbrl.optim.work import count_work, rehearsal
from mbrl.runs.job import Job

logger = logging.getLogger(__name__)

DEFAULT_LIMIT_SECONDS = 15 * 60
RACE_SHARE = 0.3  # of its updates, after which a losing algorithm is dropped
_SECOND_CORE_GAIN = 1.3
_PROBE_SECONDS = 0.3
_FEWEST_UPDATES = 10


def usual_updates(trainees: Sequence[Trainee], racing: int, config: OfflineConfig) -> list[int] | None:
    """Say how long the trainees will take. Returns their updates if the default limit cuts them."""
    seconds, updates = total_seconds([reference_seconds(trainee) for trainee in trainees], racing), None
    if config.updates is None and seconds > DEFAULT_LIMIT_SECONDS:
        updates, seconds = scaled_updates(trainees, DEFAULT_LIMIT_SECONDS / seconds), DEFAULT_LIMIT_SECONDS
    _announce(trainees, updates, f"{duration(seconds)} on 2 CPU cores")
    return updates


def timed_updates(
    trainees: Sequence[Trainee], racing: int, config: OfflineConfig, job: Job, deadline: float
) -> list[int]:
    """The updates that end by `deadline` on the monotonic clock. A resumed run keeps its first answer."""
    checkpoint = job.checkpoint("budget")
    if not (state := checkpoint.load()):
        needed = total_seconds([measured_seconds(trainee) for trainee in trainees], racing)
        factor = 0.9 * (deadline - time.monotonic()) / needed
        factor = min(factor, 1.0) if config.updates else factor
        checkpoint.save(state := {"updates": scaled_updates(trainees, factor), "seconds": needed * factor})
    _announce(trainees, state["updates"], duration(state["seconds"]))
    return state["updates"]


def _announce(trainees: Sequence[Trainee], updates: list[int] | None, how_long: str) -> None:
    labels = [label for trainee in trainees for label in trainee.learner.labels]
    sizes = [
        f"{trainee.algo} {count:,} at {'×'.join(map(str, trainee.task.sizes.hidden))}"
        for trainee, count in zip(trainees, updates or [each.updates() for each in trainees], strict=True)
    ]
    logger.info(
        "Training %s will take about %s. Updates and hidden layers: %s.",
        f"{len(labels)} candidates" if len(labels) > 1 else labels[0],
        how_long,
        "; ".join(sizes),
    )


def reference_seconds(trainee: Trainee) -> float:
    """On two recent cores. Counted, not timed, so the same on every machine."""
    with rehearsal(trainee):
        trainee.prepare(0)
        work = count_work(trainee, trainee.update)
    return trainee.calls * work.seconds / (_SECOND_CORE_GAIN if thread_count(work) > 1 else 1)


def measured_seconds(trainee: Trainee) -> float:
    """On this machine, as it is loaded now."""
    with rehearsal(trainee):
        trainee.prepare(0)
        update = accelerate(trainee, trainee.update, trainee.calls, "auto", "off")
        update()
        started, calls = time.perf_counter(), 0
        while time.perf_counter() - started < _PROBE_SECONDS:
            calls += 1
            torch.stack([loss.sum() for loss in update().values()]).cpu()
    return trainee.calls * (time.perf_counter() - started) / calls


def total_seconds(seconds: Sequence[float], racing: int) -> float:
    """The last `racing` trainees race, and the dearer half is assumed to survive."""
    steady, racers = seconds[: len(seconds) - racing], sorted(seconds[len(seconds) - racing :])
    dropped = racers[: racing - survivors(racing)]
    return sum(steady) + sum(racers) - (1 - RACE_SHARE) * sum(dropped)


def survivors(racing: int) -> int:
    return max(1, racing // 2)


def scaled_updates(trainees: Sequence[Trainee], factor: float) -> list[int]:
    return [max(_FEWEST_UPDATES, int(trainee.updates() * factor)) for trainee in trainees]


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.1f} hours"
