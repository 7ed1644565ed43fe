"""An off-policy learner's replay, kept in step with the experience and its scales."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from mbrl.algorithms.learner import Learner
from mbrl.config.online import ReplayConfig
from mbrl.online.experience import Experience
from mbrl.online.scales import Scales
from mbrl.online.schedule import Schedule
from mbrl.replay.blending import Blender
from mbrl.replay.buffer import ReplayBuffer
from mbrl.replay.hindsight import Hindsight
from mbrl.replay.logged import continuing_rows
from mbrl.replay.priorities import Priorities
from mbrl.replay.transitions import Batch
from mbrl_datasets.dataset import Dataset

LOGGED, REAL, SIMULATED, RELABELLED = range(4)  # the rings

_RELABELLED_ROWS = 1 << 15
_UNIT_EPISODES = 256  # relabelled ones, whose rewards set the units
_REUSE = 2  # draws of a relabelled row, on average


class OnlineReplay(nn.Module):
    """Its tensors are those that sampling changes. The rows are left out, since the experience gives them back."""

    def __init__(
        self,
        config: ReplayConfig,
        schedule: Schedule,
        experience: Experience,
        scales: Scales,
        device: torch.device,
        goals: Callable[[Dataset], Hindsight] | None = None,
        goals_per_step: float = 0.0,
        simulated: int = 0,
    ) -> None:
        """`simulated` is the number of such rows to keep."""
        super().__init__()
        self.config, self.schedule, self.experience, self.scales = config, schedule, experience, scales
        capacities = [
            experience.logged,
            min(schedule.steps, config.replay_size),
            simulated,
            _RELABELLED_ROWS * bool(goals),
        ]
        self.priorities = None
        if config.prioritised:
            self.priorities = Priorities(capacities, config.priority_alpha, config.priority_beta)
        self.buffer = ReplayBuffer(self.example(), capacities, device, self.priorities)
        self.blender = None
        if config.continuous_transition:
            self.blender = Blender(self.buffer, schedule.sizes.hidden, config.blend_tolerance)
        self.to(device)
        self._goals, self._relabelled_share = goals, 1 - 1 / (1 + goals_per_step)
        self._hindsight: Hindsight | None = None
        self._window = config.n_step + config.continuous_transition  # rows that one draw may read
        self._stored_rows = self._open_from = 0

    def example(self) -> Batch:
        """One row, for its shapes."""
        vector, action = torch.zeros(1, self.scales.features.size), torch.zeros(1, self.schedule.sizes.actions)
        return Batch(vector, action, torch.zeros(1), vector, torch.zeros(1))

    def sample(self, count: int) -> Batch:
        return self.buffer.sample(count) if self.blender is None else self.blender.sample(count)

    def absorb(self, learner: Learner) -> None:
        experience, stored = self.experience, self._stored_rows
        fresh = experience.dataset(stored) if 0 < stored < experience.rows else None
        if self.scales.are_outdated(experience.rows, fresh):
            self.rebuild(learner)
        elif fresh:
            # The newest windows were cut short, and features with a memory need their episode's start.
            back = 0 if self.scales.features.state_size else stored - self._window + 1
            self._store(max(back, self._open_from))
        elif not stored:  # just resumed
            self._store_all()

    def rebuild(self, learner: Learner) -> None:
        """Fit the scales again, and rewrite every row."""
        dataset, relabelled = self.experience.dataset(), None
        if self._goals:
            self._hindsight = None  # what ends an episode may show only now
            relabelled = self._relabelled(_UNIT_EPISODES, round(1 / (1 - self.scales.rewards.discount)))
        self.scales.fit(dataset, learner, relabelled)
        self._store_all()

    def prepare(self, updates: int, simulated_share: float) -> float:
        """Set each ring's share of the next updates. Returns the simulated share, as far as there are such rows."""
        buffer, relabelled = self.buffer, 0.0
        if self._goals:
            relabelled = self._relabelled_share
            count = min(updates * self.config.batch_size // _REUSE, _RELABELLED_ROWS) // self._window + 1
            self._add(RELABELLED, self._relabelled(count, self._window))
        logged, real = buffer.size(LOGGED), buffer.size(REAL)
        # A handful of new steps must not fill half of every batch.
        online = max(real / (real + logged), self.config.online_share * min(real / 1000, 1))
        simulated_share *= bool(buffer.size(SIMULATED))
        own = (1 - simulated_share) * (1 - relabelled)
        buffer.mix([own * (1 - online), own * online, simulated_share, (1 - simulated_share) * relabelled])
        return simulated_share

    def _relabelled(self, count: int, length: int) -> Dataset:
        assert self._goals is not None
        experience, dataset = self.experience, self.experience.dataset()
        self._hindsight = self._hindsight or self._goals(dataset)
        forgotten = max(0, experience.steps - self.config.replay_size)
        rows = torch.randint(experience.rows - forgotten, (count,)).numpy()
        return self._hindsight.relabelled(dataset, np.where(rows < experience.logged, rows, rows + forgotten), length)

    def _store_all(self) -> None:
        experience = self.experience
        if experience.logged:
            self._add(LOGGED, experience.dataset(0, experience.logged), first=0)
        self._stored_rows = self._open_from = experience.logged
        self.buffer.clear(SIMULATED)
        self.buffer.clear(RELABELLED)
        if experience.steps:
            self._store(experience.logged)

    def _store(self, first: int) -> None:
        self._add(REAL, self.experience.dataset(first), first - self.experience.logged)
        self._stored_rows, self._open_from = self.experience.rows, self.experience.open_from

    def _add(self, ring: int, dataset: Dataset, first: int | None = None) -> None:
        continues = None if self.blender is None else torch.from_numpy(continuing_rows(dataset)[dataset.usable])
        self.buffer.add(ring, self.scales.transitions(dataset, self.config.n_step), first, continues)
