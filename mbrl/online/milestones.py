"""Tests along a run, and the policies kept from it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from mbrl.collection.episodes import EpisodeSpec, outcomes
from mbrl.collection.sharing import run_test
from mbrl.envs.source import EnvSource
from mbrl.online.agent import Agent
from mbrl.runs.executor import Executor

_TEST_SEEDS = 2**31  # above every seed that training episodes draw
_WATCHING_TESTS, _DECIDING_TESTS = 5, 10  # in a run
_LEAST_PATIENCE = 1000
_CONFIRMING = 5  # fresh episodes for each one of a test that reached the target


class Milestones:
    PARTS = ("tests", "kept", "best_snapshot", "_kept_part")  # of a checkpoint

    def __init__(
        self, agent: Agent, variants: Sequence[EnvSource], spec: EpisodeSpec, executor: Executor, starts_trained: bool
    ) -> None:
        self._agent, self._variants, self._spec, self._executor = agent, variants, spec, executor
        self._config, self._experience, self.starts_trained = agent.config, agent.experience, starts_trained
        self._decides = self._config.keep_best or self._config.target_return is not None
        self.tests: list[dict[str, Any]] = []
        self.kept: dict[str, tuple[int, dict[str, Any]]] = {}  # real steps and the agent's snapshot, by folder name
        self.best_snapshot: dict[str, Any] | None = None
        self._kept_part = 0

    @property
    def best(self) -> dict[str, Any]:
        """The test that reached the target, or else the highest, and of equal ones the latest."""
        if self.reached_target:
            return self.tests[-1]
        return max(reversed(self.tests), key=lambda test: test["mean_return"])

    @property
    def reached_target(self) -> bool:
        confirmation = self.tests[-1].get("confirmation") if self.tests else None
        return confirmation is not None and confirmation["mean_return"] >= self._config.target_return

    @property
    def test_is_due(self) -> bool:
        schedule, steps = self._agent.schedule, self._experience.steps
        if self._config.eval_episodes and self.starts_trained and self._config.keep_best and not self.tests:
            return True  # fine-tuning must beat its start
        if not self._config.eval_episodes or steps < schedule.warmup_steps:
            return False
        every = self._config.eval_every or max(
            1, schedule.steps // (_DECIDING_TESTS if self._decides else _WATCHING_TESTS)
        )
        last = self.tests[-1]["steps"] if self.tests else 0
        return steps // every > last // every or last < steps == schedule.steps

    def test(self) -> dict[str, float]:
        """Noise-free episodes in each variant, from the same starts every time. Nothing is learned from them."""
        count, target = self._config.eval_episodes or 0, self._config.target_return
        test: dict[str, Any] = {"steps": self._experience.steps, **self._run(count, _TEST_SEEDS)}
        if target is not None and test["mean_return"] >= target:  # a few starts can all be easy ones
            test["confirmation"] = self._run(
                _CONFIRMING * count, _TEST_SEEDS + count * (1 + _CONFIRMING * len(self.tests))
            )
        self.tests.append(test)
        if self._config.keep_best and self.best is test:
            self.best_snapshot = self._agent.snapshot()
        rates = [variant["success_rate"] for variant in test["variants"] if "success_rate" in variant]
        return {"test_return": test["mean_return"]} | ({"test_success_rate": float(np.mean(rates))} if rates else {})

    @property
    def steps(self) -> int:
        """Real steps that the tests took."""
        runs = [*self.tests, *(test["confirmation"] for test in self.tests if "confirmation" in test)]
        return sum(variant["steps"] for run in runs for variant in run["variants"])

    def _run(self, count: int, seed: int) -> dict[str, Any]:
        policy = self._agent.policy()
        variants: list[dict[str, Any]] = []
        for source in self._variants:
            spec = dataclasses.replace(
                self._spec, source=source, policy=policy, seed=seed, envs=min(count, 32), is_test=True
            )
            with spec.open() as envs:
                episodes = run_test(spec, envs, count, self._executor, longest=envs.time_limit or self._patience)
            variants.append({"env_args": source.args, "steps": sum(map(len, episodes)), **outcomes(episodes)})
        return {"mean_return": float(np.mean([variant["mean_return"] for variant in variants])), "variants": variants}

    @property
    def _patience(self) -> int:
        """Steps after which a test episode with no time limit is cut, since a noise-free policy can circle for ever."""
        steps = self._experience.steps
        return max(_LEAST_PATIENCE, min(10 * steps // max(self._experience.episodes, 1), steps))

    def keep_if_due(self) -> None:
        """Called before each round of real steps."""
        agent, steps = self._agent, self._experience.steps
        if not agent.updates:
            return
        if not steps and not self.starts_trained:
            self.kept["offline"] = 0, agent.snapshot()  # as the datasets alone left it
        part = steps * (self._config.keep_policies + 1) // agent.schedule.steps
        if part > self._kept_part:
            self.kept[f"step_{steps}"], self._kept_part = (steps, agent.snapshot()), part
