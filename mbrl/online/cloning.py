"""AWAC's agent, which first clones the demonstrations. A tenth of them only measure that."""

import functools
from collections.abc import Callable

import numpy as np
import torch

from mbrl.algorithms.awac import AWAC
from mbrl.algorithms.bc import cloning_loss
from mbrl.config.online import OnlineAWACConfig
from mbrl.dynamics.holdout import hold_out
from mbrl.dynamics.windows import subsample
from mbrl.online.agent import AgentContext
from mbrl.online.off_policy import OffPolicyAgent
from mbrl.online.schedule import WARM_UPDATES, given
from mbrl.replay.hindsight import Hindsight
from mbrl.replay.transitions import Batch, Transitions
from mbrl_datasets.dataset import Dataset

_TEST_SHARE = 0.1
_TEST_ROWS = 2048


class AWACAgent(OffPolicyAgent):
    learner: AWAC

    def __init__(
        self, config: OnlineAWACConfig, context: AgentContext, goals: Callable[[Dataset], Hindsight] | None = None
    ) -> None:
        start = context.start
        updates = given(config.cloning_updates, 0 if start.policy else WARM_UPDATES // 2) if start.datasets else 0
        super().__init__(config, context, goals, cloning_updates=updates)
        self._datasets = list(start.datasets.values())

    def train(self, count: int) -> dict[str, float]:
        if self.updates >= self.schedule.stage_ends[0]:
            return super().train(count)
        (rows, test), actor = self._demonstrations, self.learner.actor
        for _ in range(count := self.within_stage(count)):
            losses = self.learner.clone(rows.sample)
        self.updates += count
        if test is not None:
            mean = actor(test.features).detach()
            losses["cloning_test_likelihood"] = actor.log_probability(mean, test.action).detach().mean(-1)
            losses["cloning_test_error"] = cloning_loss(mean, test.action)
        return self.checked(losses)

    @functools.cached_property
    def _demonstrations(self) -> tuple[Transitions, Batch | None]:
        """The rows to clone, and those held out."""
        dataset = self._datasets[-1]
        rows = Transitions(self.scales.transitions(dataset), self.device)
        held = hold_out(dataset, _TEST_SHARE, self.config.seed)[0][dataset.usable]
        if held.all() or not held.any():
            return rows, None
        test = rows.unpack(rows.table[subsample(np.flatnonzero(held), _TEST_ROWS).tolist()])
        rows.table = rows.table[torch.from_numpy(~held)]
        return rows, test
