"""AWAC's cloning stage: maximum likelihood on demonstrations, a tenth of which only measure it."""

import numpy as np
import torch
from torch import Tensor

from mbrl.algorithms.awac import AWAC
from mbrl.algorithms.bc import cloning_loss
from mbrl.dynamics.holdout import hold_out
from mbrl.dynamics.windows import subsample
from mbrl.replay.transitions import Batch, Transitions
from mbrl_datasets.dataset import Dataset

_TEST_SHARE = 0.1
_TEST_ROWS = 2048


class Cloning:
    def __init__(self, learner: AWAC, demonstrations: Dataset, rows: Batch, seed: int, device: torch.device) -> None:
        """`rows` are the demonstrations' usable ones."""
        self._learner, self._rows = learner, Transitions(rows, device)
        held = hold_out(demonstrations, _TEST_SHARE, seed)[0][demonstrations.usable]
        table, splits = self._rows.table, held.any() and not held.all()
        self._test = self._rows.unpack(table[subsample(np.flatnonzero(held), _TEST_ROWS).tolist()]) if splits else None
        self._rows.table = table[torch.from_numpy(~held)] if splits else table

    def update(self) -> dict[str, Tensor]:
        return self._learner.clone(self._rows.sample)

    @torch.no_grad()
    def test(self) -> dict[str, Tensor]:
        if self._test is None:
            return {}
        actor = self._learner.actor
        mean, action = actor(self._test.features), self._test.action
        return {
            "cloning_test_likelihood": actor.log_probability(mean, action).mean(-1),
            "cloning_test_error": cloning_loss(mean, action),
        }
