"""How long an offline run will take, and what share of its updates fits a time limit."""

import time
from collections.abc import Callable, Sequence

import torch

from mbrl.config.offline import OfflineConfig
from mbrl.offline.recipe import RACE_SHARE
from mbrl.offline.trainee import Trainee
from mbrl.offline.training import survivors
from mbrl.optim.accelerate import accelerate, thread_count
from mbrl.optim.work import count_work, rehearsal
from mbrl.runs.job import Job

DEFAULT_LIMIT_SECONDS = 15 * 60
_SECOND_CORE_GAIN = 1.3
_PROBE_SECONDS = 0.3
_TRAINING_SHARE = 0.9  # of the time left; the rest is for selection


def affordable(trainees: Sequence[Trainee], config: OfflineConfig, job: Job, started: float) -> tuple[float, str]:
    """The share of the updates to make, and how long they will take. A resumed run keeps its first answer."""
    if not config.minutes:
        seconds = total_seconds(trainees, reference_seconds)
        share = min(1.0, DEFAULT_LIMIT_SECONDS / seconds) if config.updates is None and seconds else 1.0
        return share, f"{duration(share * seconds)} on 2 CPU cores"
    checkpoint = job.checkpoint("budget")
    if not (state := checkpoint.load()):
        seconds = total_seconds(trainees, measured_seconds)
        share = _TRAINING_SHARE * (started + 60 * config.minutes - time.monotonic()) / seconds
        checkpoint.save(state := {"share": min(share, 1.0) if config.updates else share, "seconds": seconds})
    return state["share"], duration(state["share"] * state["seconds"])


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


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.1f} hours"


def total_seconds(trainees: Sequence[Trainee], seconds: Callable[[Trainee], float]) -> float:
    """The dearer racers are assumed to survive."""
    racers = sorted(seconds(each) for each in trainees if each.spec.races)
    dropped = racers[: len(racers) - survivors(len(racers))]
    return (
        sum(seconds(each) for each in trainees if not each.spec.races) + sum(racers) - (1 - RACE_SHARE) * sum(dropped)
    )
