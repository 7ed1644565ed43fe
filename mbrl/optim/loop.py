"""The update loop. It owns time, schedules, logging and checkpoints; learners own equations."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import nn

from mbrl.config.settings import Compile, Precision
from mbrl.nets.weights import get_state, set_state
from mbrl.optim.accelerate import Update, accelerate
from mbrl.optim.adam import Adam
from mbrl.optim.device import device_of
from mbrl.runs.files import slug
from mbrl.runs.job import Job
from mbrl_datasets.errors import MbrlError

_CURVE_POINTS = 100
_WORTH_KEEPING_SECONDS = 2.0
_CALLS_PER_TICK = 10  # how often rates move and checkpoints are offered


class Diverged(MbrlError):
    """A loss stopped being finite."""


@dataclass
class Loop:
    """Runs `update` a fixed number of times, in one stretch or several.

    Everything that `update` changes must be in `learner.state_dict()`, and all its randomness must come from
    torch's global generator. A resumed run then matches an unbroken one.
    """

    name: str
    learner: nn.Module
    update: Update
    calls: int
    job: Job
    accelerated: bool = True  # false for an update whose shapes or control flow vary
    precision: Precision = "fp32"
    compile: Compile = "auto"
    labels: Sequence[str] = ()  # of members that are candidates: each has its own curves, and may diverge alone
    updates_per_call: int = 1
    done: int = 0
    seconds: float = 0.0
    curves: dict[str, list[Any]] = field(default_factory=dict)  # "call", and each loss as a list over members

    def __post_init__(self) -> None:
        self._device = device_of(self.learner)
        self._checkpoint = self.job.checkpoint(slug(self.name))
        self._decaying = [part for part in self.learner.modules() if isinstance(part, Adam) and part.decays]
        self._random = self._generator.get_state()
        self.diverged: dict[str, str] = {}  # why, by label
        if state := self._checkpoint.load():
            self._random = torch.tensor(state.pop("random"))
            set_state(self, state)
        if self.accelerated and self.done < self.calls:
            self.update = accelerate(self.learner, self.update, self.calls, self.precision, self.compile)

    def run(self, until: int | None = None, before: Callable[[int], None] | None = None) -> None:
        """Continue up to call `until`. `before(done)` runs ahead of each call, for work that cannot be captured."""
        until = self.calls if until is None else min(until, self.calls)
        log_every = max(self.calls // _CURVE_POINTS, _CALLS_PER_TICK)
        # The loop keeps its own place in the random stream, so that several can take turns.
        self._generator.set_state(self._random)
        seconds_before = self.seconds
        with self.job.progress(self.name, self.calls, done=self.done) as advance:
            while self.done < until and len(self.diverged) < max(len(self.labels), 1):
                started, first = time.perf_counter(), self.done
                tick = first - first % _CALLS_PER_TICK
                for optimiser in self._decaying:
                    optimiser.learning_rate.fill_(optimiser.peak_rate * (1 + math.cos(math.pi * tick / self.calls)) / 2)
                for call in range(first, min(tick + _CALLS_PER_TICK, until)):
                    if before:
                        before(call)
                    losses = self.update()
                self.done = call + 1
                if self.done // log_every > first // log_every or self.done == self.calls:
                    self._record(losses)
                self.seconds += time.perf_counter() - started
                advance(self.done - first)
                self._checkpoint.offer(self._state)
        self._random = self._generator.get_state()
        if self.seconds - seconds_before > _WORTH_KEEPING_SECONDS:
            self._checkpoint.save(self._state())

    def failure(self, label: str) -> Diverged:
        return Diverged(
            f"Training of {label} stopped, so nothing was saved: {self.diverged[label]}. "
            "Lower learning_rate, or look for extreme values with `mbrl inspect`."
        )

    def _record(self, losses: dict[str, torch.Tensor]) -> None:
        updates, names, logged = self.done * self.updates_per_call, self.labels or [self.name], {}
        for loss_name, loss in losses.items():
            values = np.ravel(loss.tolist())
            values = values if len(values) == len(self.labels) else np.full(len(names), values.mean())
            for name, value in zip(names, values.tolist(), strict=True):
                if math.isfinite(value):
                    logged[f"{slug(name)}/{loss_name}"] = value
                else:
                    self.diverged.setdefault(name, f"it diverged, with {loss_name} {value} after {updates:,} updates")
            self.curves.setdefault(loss_name, []).append(values.tolist())
        if self.diverged and not self.labels:
            raise self.failure(self.name)
        self.curves.setdefault("call", []).append(self.done)
        self.job.log(logged, updates)

    @property
    def _generator(self) -> torch.Generator:
        on_gpu = self._device.type == "cuda"
        return torch.cuda.default_generators[self._device.index] if on_gpu else torch.default_generator

    def _state(self) -> dict[str, Any]:
        own = get_state(self, ("learner", "done", "seconds", "curves", "diverged"))
        return own | {"random": self._generator.get_state().numpy()}
