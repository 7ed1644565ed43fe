"""Short model rollouts from logged states, and the replay that mixes them with the log, as in MBPO and MOPO."""

import copy
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mbrl.algorithms.sac_parts import SoftLearner
from mbrl.algorithms.task import Task
from mbrl.config.algorithms import RolloutConfig, candidates
from mbrl.nets.gaussian import SquashedActor, shared_noise, squashed_sample
from mbrl.optim.device import seeded
from mbrl.replay.transitions import Batch, Sampler, Transitions
from mbrl_datasets.errors import MbrlError

_MOST_VALUES = 1 << 31


class EnsembleStats(NamedTuple):
    """What the ensemble made of the simulated rows of a batch."""

    disagreement: Tensor  # [candidates, rows]; 1 is the 99th percentile of held-out logged rows
    next_features: Tensor  # [candidates, rows, ensemble members, features], without noise


class Simulator:
    """The members that training may use, in a learner's units. It is no module, so checkpoints leave it out."""

    def __init__(self, config: RolloutConfig, task: Task) -> None:
        assert task.model is not None
        if len(task.model_members) < 2:
            raise MbrlError(
                f"--algo {config.__struct_config__.tag} is held back by an ensemble's disagreement, but only "
                f"{len(task.model_members)} of this model's {task.model.members} members can be used for training. "
                "Fit one with 5 or more members, or leave out --dynamics."
            )
        self.config, self.task = config, task
        self.model = task.model.subset(task.model_members).to(task.device)
        self.features = copy.deepcopy(task.features).to(task.device)
        self.start_rows = np.flatnonzero(task.dataset.usable)

    @torch.no_grad()
    def roll(self, actor: SquashedActor, candidate: int) -> Iterator[tuple[Batch, EnsembleStats]]:
        """Each step's rows. A random member moves each row, with its noise, and terminated rows drop out."""
        config, task, model = self.config, self.task, self.model
        rows = self.start_rows[torch.randint(len(self.start_rows), (config.rollout_starts,)).numpy()]
        state = model.starts_from(task.dataset, rows, config.horizon)
        blank = state.observation.new_zeros
        features, memory = self.features(
            state.observation, blank(len(rows), task.sizes.actions), blank(len(rows), self.features.state_size)
        )
        for _ in range(config.horizon):
            mean, log_std = actor.gaussian(features, candidate)
            action, _ = squashed_sample(mean, log_std, shared_noise(mean))
            applied = self.features.action_scale.restore(action)
            expected, step = model.step(state, applied).state, model.step(state, applied, noise=True)
            assert step.reward is not None
            member = torch.randint(model.members, (1, len(action)), device=task.device)
            reward = (step.reward.gather(0, member)[0] - task.reward_offset) * task.reward_scale
            continues = torch.rand_like(reward) >= step.termination.gather(0, member)[0]
            state = step.state.pick(member[0])
            stacked = (part.expand(model.members, -1, -1) for part in (expected.observation, applied, memory))
            stats = EnsembleStats(model.member_std(expected), self.features(*stacked)[0].transpose(0, 1))
            next_features, memory = self.features(state.observation, applied, memory)
            yield Batch(features, action, reward, next_features, task.sizes.discount * continues), stats
            if not continues.any():
                return
            state, features, memory = state.rows(continues), next_features[continues], memory[continues]


class ModelBuffer(nn.Module):
    """A ring of recent simulated rows for each candidate."""

    table: Tensor
    written: Tensor

    def __init__(self, config: RolloutConfig, task: Task, count: int, keep_predictions: bool) -> None:
        super().__init__()
        self.config, self.simulator, sizes = config, Simulator(config, task), task.sizes
        self.real_rows = min(round(config.real_share * sizes.batch_size), sizes.batch_size - 1)
        self.simulated_rows = sizes.batch_size - self.real_rows
        self.kept_members = len(task.model_members) if keep_predictions else 0
        self.widths = [sizes.features, sizes.actions, 1, sizes.features, 1, 1, self.kept_members * sizes.features]
        rounds = min(config.rollout_rounds, -(-sizes.updates // config.rollout_every))
        self.capacity = rounds * config.rollout_starts * config.horizon
        if count * self.capacity * sum(self.widths) > _MOST_VALUES:
            raise MbrlError(
                f"Keeping {count * self.capacity:,} simulated rows would take over {4 * _MOST_VALUES >> 30} GiB. "
                "Lower rollout_starts, horizon or rollout_rounds."
            )
        self.register_buffer("table", torch.zeros(count, self.capacity, sum(self.widths)))
        self.register_buffer("written", torch.zeros(count, 1, dtype=torch.long))

    def refresh(self, actor: SquashedActor, calls_done: int) -> None:
        """Add a round of rollouts when one is due. Every candidate meets the same starts and noise."""
        if calls_done % self.config.rollout_every:
            return
        seed = int(torch.randint(2**62, (), device=self.table.device))
        for candidate, (table, written) in enumerate(zip(self.table, self.written, strict=True)):
            with seeded(seed, table.device):
                for batch, stats in self.simulator.roll(actor, candidate):
                    predictions = stats.next_features[:, : self.kept_members].flatten(1)
                    rows = torch.column_stack([Transitions.pack(batch), stats.disagreement, predictions])
                    table[(written + torch.arange(len(rows), device=rows.device)) % self.capacity] = rows
                    written += len(rows)

    def sample(self, logged: Sampler) -> tuple[Batch, EnsembleStats]:
        """[candidates, batch] rows: `real_rows` logged ones, then the simulated ones that the stats describes."""
        count, _, width = self.table.shape
        draws = torch.randint(2**62, (self.simulated_rows,), device=self.table.device)
        rows = draws % self.written.clamp(1, self.capacity)
        simulated = self.table.gather(1, rows[..., None].expand(-1, -1, width))
        simulated, disagreement, predictions = simulated.split_with_sizes([sum(self.widths[:5]), *self.widths[5:]], -1)
        if self.real_rows:
            real = Transitions.pack(logged(self.real_rows)._replace(next_action=None))
            simulated = torch.cat([real.expand(count, -1, -1), simulated], 1)
        features, action, reward, next_features, discount = simulated.split_with_sizes(self.widths[:5], -1)
        batch = Batch(features, action, reward[..., 0], next_features, discount[..., 0])
        return batch, EnsembleStats(
            disagreement[..., 0], predictions.unflatten(-1, (self.kept_members, self.widths[0]))
        )


class RolloutLearner(SoftLearner):
    """SAC on its own rollouts, with one stacked candidate per penalty."""

    penalty: Tensor
    decays_actor, max_temperature = True, 1.0

    def __init__(self, config: RolloutConfig, task: Task, keep_predictions: bool, penalty_unit: float = 1.0) -> None:
        penalties, algo = candidates(config.penalty, config.penalties), config.__struct_config__.tag
        super().__init__(config, task.sizes, [f"{algo} penalty={penalty:g}" for penalty in penalties])
        self.replay = ModelBuffer(config, task, len(penalties), keep_predictions)
        self.register_buffer("penalty", penalty_unit * torch.tensor(penalties)[:, None])

    def prepare(self, calls_done: int) -> None:
        self.replay.refresh(self.actor, calls_done)


def penalised_reward(reward: Tensor, uncertainty: Tensor, weight: Tensor) -> Tensor:
    """r − λ·U on the last rows, which are the simulated ones. Shapes: [*members, rows], weight [*members, 1]."""
    return reward - nn.functional.pad(weight * uncertainty, (reward.shape[-1] - uncertainty.shape[-1], 0))
