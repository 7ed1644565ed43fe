"""The learners of an offline run, each with what turns its members into policies."""

import importlib
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from mbrl.algorithms.learner import Learner
from mbrl.algorithms.task import Task
from mbrl.config.algorithms import TRAIN_OFFLINE
from mbrl.config.offline import AutoConfig, BCConfig, OfflineConfig
from mbrl.dynamics.model import Model
from mbrl.nets.actor_critic import frozen_copy
from mbrl.nets.controller import ActorController
from mbrl.nets.features import Features, FeatureSpec
from mbrl.offline.sizing import has_better_episodes, offline_sizes, reward_scaling
from mbrl.policies.policy import Policy, PolicyInfo
from mbrl.replay.logged import logged_transitions
from mbrl.replay.transitions import Sampler, Transitions
from mbrl.selection.select import ranking_members
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.errors import MbrlError

_BEST_FRACTIONS = (0.5, 0.25)


def algo_name(config: OfflineConfig) -> str:
    return str(config.__struct_config__.tag)


class Trainee(nn.Module):
    """A stack of candidates in training, and a snapshot of it from part of the way."""

    SNAPSHOT_SHARE = 0.7

    def __init__(self, algo: str, learner: Learner, task: Task, sample: Sampler | None = None) -> None:
        super().__init__()
        self.name = algo  # of its checkpoint and curves, so unique within a run
        self.algo, self.learner, self.task, self.sample = algo, learner, task, sample
        self.calls = math.ceil(task.sizes.updates / learner.updates_per_call)
        self.snapshot_call = int(self.SNAPSHOT_SHARE * self.calls)
        self.snapshot = nn.ModuleList(frozen_copy(net) for net in self._nets(early=False))
        self.features = task.features
        self.to(task.device)

    def update(self) -> dict[str, Tensor]:
        return self.learner.update(self.sample)  # type: ignore[arg-type]  # None for learners that never sample

    def prepare(self, calls_done: int) -> None:
        if calls_done == self.snapshot_call:
            self.snapshot.load_state_dict(nn.ModuleList(self._nets(early=False)).state_dict())
        self.learner.prepare(calls_done)

    def updates(self, early: bool = False) -> int:
        return (self.snapshot_call if early else self.calls) * self.learner.updates_per_call

    def controller(self, early: bool = False) -> ActorController:
        """All the candidates, stacked."""
        stack = ActorController(self.task.dataset.spaces, self.features, self._nets(early)[0])
        return stack.select(list(range(len(self.learner.labels))))

    def policy(self, member: int, early: bool, settings: OfflineConfig, summary: str) -> Policy:
        task, metadata = self.task, self.task.dataset.metadata
        info = PolicyInfo(
            algo=self.algo,
            summary=summary,
            settings=settings.as_dict(),
            data_hash=task.dataset.content_hash,
            env_id=metadata.env_id,
            env_args=metadata.env_args,
            step_seconds=metadata.step_seconds,
            reward_offset=task.reward_offset,
            reward_scale=task.reward_scale,
            discount=task.sizes.discount,
        )
        critics = [net.select(member) for net in self._nets(early)[1:]]
        return Policy(self.controller(early).select(member), info, *critics)

    def _nets(self, early: bool) -> list[Any]:
        live = (self.learner.actor_net, self.learner.critic_net)
        return list(self.snapshot) if early else [net for net in live if net is not None]


def rival_configs(config: OfflineConfig) -> list[OfflineConfig]:
    """The algorithms that a run trains, without the cloning baseline."""
    if not isinstance(config, AutoConfig):
        return [config]
    known = {name: kind for name, kind in TRAIN_OFFLINE.choices.items() if kind not in (AutoConfig, BCConfig)}
    if unknown := [name for name in config.algos if name not in known]:
        raise MbrlError(f"'{unknown[0]}' cannot race. Choose algos from: {', '.join(known)}.")
    return [known[name](**_shared_settings(config)) for name in dict.fromkeys(config.algos)]


def cloning_config(config: OfflineConfig, dataset: Dataset, fractions: tuple[float, ...] = ()) -> BCConfig:
    """The baseline, stacked with clones of the best episodes: those given, or the usual ones where that makes sense."""
    if not fractions and has_better_episodes(dataset):
        fractions = _BEST_FRACTIONS
    return BCConfig(**_shared_settings(config), best_fractions=tuple(dict.fromkeys((1.0, *fractions))))


def _shared_settings(config: OfflineConfig) -> dict[str, Any]:
    """Those that were changed. For the rest, each algorithm has its own defaults."""
    usual = type(config)()
    values = {name: getattr(config, name) for name in OfflineConfig.__struct_fields__}
    return {name: value for name, value in values.items() if value != getattr(usual, name)}


def build_trainee(
    config: OfflineConfig, dataset: Dataset, model: Model | None, device: torch.device, updates: int | None = None
) -> Trainee:
    features = Features(dataset.spaces, FeatureSpec())
    if config.scale_observations:
        features.observation_scale.fit(dataset.observations, config.observation_epsilon)
    sizes = offline_sizes(config, dataset, features.size, updates)
    task = Task(
        sizes=sizes,
        dataset=dataset,
        features=features,
        device=device,
        model=model,
        model_members=ranking_members(model) if model else (),
    )
    build: Callable[[OfflineConfig, Task], Learner] = importlib.import_module(
        f"mbrl.algorithms.{algo_name(config)}"
    ).build
    if isinstance(config, BCConfig):
        return Trainee("bc", build(config, task), task)
    assert dataset.rewards is not None
    if config.scale_rewards:
        offset, scale = reward_scaling(dataset, sizes.discount)
        task = replace(task, reward_offset=offset, reward_scale=scale)
    rewards = (dataset.rewards - task.reward_offset) * task.reward_scale
    learner = build(config, task)
    logged = logged_transitions(
        dataset, features.cpu(), rewards, sizes.discount, config.n_step, with_next_action=learner.needs_next_action
    )
    return Trainee(algo_name(config), learner, task, Transitions(logged, device).sample)
