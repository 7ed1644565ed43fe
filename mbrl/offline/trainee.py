"""A learner of an offline run, with its data and what turns its members into policies."""

import copy
import math
from typing import Any

from torch import Tensor, nn

from mbrl.algorithms.task import Task
from mbrl.dynamics.trust import ranking_members
from mbrl.nets.features import Features
from mbrl.offline.recipe import LearnerSpec
from mbrl.optim.device import resolve_device, seeded
from mbrl.policies.policy import Policy, PolicyInfo
from mbrl.replay.logged import logged_transitions
from mbrl.replay.rewards import RewardScaler
from mbrl.replay.transitions import Transitions
from mbrl.selection.select import Judge
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.metadata import system_of

_SNAPSHOT_SHARE = 0.7  # of the updates; value learners can get worse after about this


class Trainee(nn.Module):
    """A stack of candidates in training, and a snapshot of each from part of the way."""

    def __init__(self, spec: LearnerSpec, dataset: Dataset, judge: Judge | None) -> None:
        super().__init__()
        config, device = spec.config, resolve_device(spec.config.device)
        self.spec, self.features = spec, Features(dataset.spaces, spec.features)
        if config.scale_observations:
            self.features.observation_scale.fit(dataset.observations, config.observation_epsilon)
        rewards = RewardScaler(spec.sizes.discount)
        if config.needs_rewards and config.scale_rewards:
            rewards = rewards.fitted_to_rewards(dataset)
        model = judge.model.subset(ranking_members(judge.model)).to(device) if judge else None
        self.task = Task(spec.sizes, dataset, self.features, device, rewards, model, judge.scenario if judge else None)
        with seeded(config.seed, device):
            self.learner = learner = config.build(self.task)
        learner.labels = learner.labels or [config.title]
        learner.check(config.title)
        spec.sizes.check_parts_taken(config.title)
        self._sample: Any = None  # a learner that needs no rewards samples by itself
        if config.needs_rewards:
            window = (rewards.of_dataset(dataset), rewards.discount, config.n_step)
            logged = logged_transitions(dataset, self.features, *window, with_next_action=learner.needs_next_action)
            self._sample = Transitions(logged, device).sample
        self.calls = math.ceil(spec.sizes.updates / learner.updates_per_call)
        self.snapshot_call = int(_SNAPSHOT_SHARE * self.calls)
        self.snapshot = self._copies()
        self.to(device)

    def update(self) -> dict[str, Tensor]:
        return self.learner.update(self._sample)

    def prepare(self, calls_done: int) -> None:
        if calls_done == self.snapshot_call:
            self.snapshot.load_state_dict(self._copies().state_dict())
        self.learner.prepare(calls_done)

    def policies(self, early: bool = False) -> dict[str, Policy]:
        """Each candidate by its label, on the CPU."""
        task, metadata = self.task, self.task.dataset.metadata
        info = PolicyInfo(
            algo=self.spec.name,
            settings=self.spec.settings,
            **system_of(metadata),
            data_hash=task.dataset.content_hash,
            reward_offset=task.rewards.offset,
            reward_scale=task.rewards.scale,
            discount=task.rewards.discount,
        )
        members: Any = copy.deepcopy(self.snapshot) if early else self._copies()
        pairs = zip(self.learner.labels, members, strict=True)
        return {label: Policy(controller, info, *critic) for label, (controller, *critic) in pairs}

    def _copies(self) -> nn.ModuleList:
        """Each candidate's controller, and its critics if it has any."""
        learner, spaces, features = self.learner, self.task.dataset.spaces, copy.deepcopy(self.features)
        critic = learner.critic_net
        copies = nn.ModuleList()
        for member in range(len(learner.labels)):
            critics = [critic.select(member % critic.spec.members[-1])] if critic else []  # one may serve them all
            copies.append(nn.ModuleList([learner.controller(member, spaces, features), *critics]))
        return copy.deepcopy(copies).requires_grad_(False)
