"""The online loop. It owns the order of real steps and updates, and logging, tests and checkpoints."""

import dataclasses
import logging
import time
from typing import Any

import numpy as np
import torch

from mbrl.collection.episodes import Episode, EpisodeSpec
from mbrl.nets.weights import get_state, set_state
from mbrl.online.agent import Agent
from mbrl.online.milestones import Milestones
from mbrl.online.workers import Workers
from mbrl.runs.job import Job
from mbrl.version import __version__

logger = logging.getLogger(__name__)

_UPDATES_PER_TICK = 200
_CURVE_POINTS = 200


class OnlineLoop:
    def __init__(self, agent: Agent, workers: Workers, milestones: Milestones, spec: EpisodeSpec, job: Job) -> None:
        self.agent, self.workers, self.milestones = agent, workers, milestones
        self.config, self.schedule, self.experience = agent.config, agent.schedule, agent.experience
        self._spec, self._job = spec, job
        self.curves: dict[str, list[list[float]]] = {}  # points of (real steps, value)
        self.update_seconds = 0.0
        self._returns: dict[int, float] = {}  # so far, of the episodes in progress
        self._logged, workers.keep, workers.tick = -1, self.keep, self.tick
        self._checkpoint = job.checkpoint("online")
        if state := self._checkpoint.load():
            self._load_state(state)

    def run(self) -> None:
        agent, schedule, experience, milestones = self.agent, self.schedule, self.experience, self.milestones
        agent.absorb()
        with self._job.progress("Training", schedule.steps + schedule.sizes.updates, self._done) as advance:
            while not milestones.reached_target:
                done, owed = self._done, agent.owed
                if owed > 0:
                    self._learn(owed)
                elif milestones.test_is_due:
                    self._record(milestones.test())
                elif experience.steps < schedule.steps:
                    self._act()
                else:
                    return
                advance(self._done - done)
                self.tick()

    def keep(self, part: Episode) -> None:
        self.experience.add(part)
        self._returns[part.index] = self._returns.get(part.index, 0.0) + float(part.rewards.sum())
        if part.terminated or part.truncated:
            self._record({"episode_return": self._returns.pop(part.index)})

    def tick(self) -> None:
        self._checkpoint.offer(self._state)

    @property
    def _done(self) -> int:
        return self.experience.steps + self.agent.updates

    def _act(self) -> None:
        config, steps = self.config, self.experience.steps
        warmup = self.schedule.warmup_steps - steps
        self.milestones.keep_if_due()
        at_random = warmup > 0 and not self.milestones.starts_trained
        spec = dataclasses.replace(self.agent.exploring(self._spec), random_share=float(at_random))
        wanted = min(config.round_steps, warmup) if warmup > 0 else config.round_steps
        try:
            self.workers.gather(spec, wanted, self.schedule.steps - steps)
        except BaseException:
            self.workers.hand_over()
            if self.experience.steps:  # real steps are dear: the same command continues from here
                self._checkpoint.save(self._state())
            raise
        self.agent.absorb()

    def _learn(self, owed: int) -> None:
        agent = self.agent
        count, started = agent.prepare(min(owed, _UPDATES_PER_TICK)), time.perf_counter()
        values = agent.train(count)
        self.update_seconds += time.perf_counter() - started
        if (point := _CURVE_POINTS * agent.updates // max(self.schedule.sizes.updates, 1)) > self._logged:
            self._logged = point
            self._job.log(values, agent.updates)
            self._record(agent.gauges())

    def _record(self, values: dict[str, float]) -> None:
        self._job.log(values, self.experience.steps)
        for name, value in values.items():
            self.curves.setdefault(name, []).append([self.experience.steps, value])

    def _state(self) -> dict[str, Any]:
        self.workers.hand_over()
        agent = (f"agent.{part}" for part in (*self.agent.policy_parts, *self.agent.training_parts))
        return {
            "version": __version__,
            "experience": self.experience.state(),
            "episodes": self.workers.started,
            "curves": {name: np.array(points) for name, points in self.curves.items()},
            "learned": get_state(
                self, [*agent, *(f"milestones.{part}" for part in Milestones.PARTS), "update_seconds"]
            ),
            "random": torch.get_rng_state().numpy(),
        }

    def _load_state(self, state: dict[str, Any]) -> None:
        self.experience.load_state(state["experience"])
        self.workers.started = state["episodes"]
        self.curves = {name: points.tolist() for name, points in state["curves"].items()}
        if state.get("version") != __version__:  # the learner owes all its updates again
            logger.info(
                "Learning afresh from those %d real steps, since the learner has changed.", self.experience.steps
            )
            self.curves = {name: points for name, points in self.curves.items() if name == "episode_return"}
            return
        set_state(self, state["learned"])
        self.agent.resumed()
        torch.set_rng_state(torch.tensor(state["random"]))
        logger.info(
            "Resuming from an episode boundary, after %d real steps and %d updates. An episode that was in progress "
            "keeps its steps but does not continue, so the result differs from an unbroken run's.",
            self.experience.steps,
            self.agent.updates,
        )
