"""Short model rollouts from logged states, and the replay that mixes them with the log, as in MBPO and MOPO."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mbrl.algorithms.sac_parts import SoftLearner
from mbrl.algorithms.task import Task
from mbrl.config.algorithms import RolloutConfig
from mbrl.dynamics.rollout import rollout
from mbrl.dynamics.state import State
from mbrl.nets.gaussian import SquashedActor, shared_noise, squashed_sample
from mbrl.optim.device import seeded
from mbrl.replay.transitions import Batch, Sampler, Transitions
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.limits import require_room

_BYTES_PER_VALUE = 12  # a float32, and its copies in a checkpoint and a rehearsal


class EnsembleStats(NamedTuple):
    """What the ensemble made of the simulated rows of a batch."""

    disagreement: Tensor  # [candidates, rows]; 1 is the 99th percentile of held-out logged rows
    next_features: Tensor  # [candidates, rows, ensemble members, features], without noise


class ModelBuffer(nn.Module):
    """A ring of recent simulated rows for each candidate."""

    table: Tensor
    written: Tensor

    def __init__(self, config: RolloutConfig, task: Task, count: int, keep_predictions: bool) -> None:
        super().__init__()
        assert task.model is not None
        if task.model.members < 2:
            raise MbrlError(
                f"--algo {config.title} is held back by an ensemble's disagreement, but this model has one member. "
                "Fit one with 5 or more members, or leave out --dynamics."
            )
        # The task is no module, so checkpoints leave its model out.
        self.config, self.task, sizes = config, task, task.sizes
        self._start_rows = np.flatnonzero(task.dataset.usable)
        self.real_rows = min(round(config.real_share * sizes.batch_size), sizes.batch_size - 1)
        self.simulated_rows = sizes.batch_size - self.real_rows
        self.kept_members = task.model.members if keep_predictions else 0
        self.widths = [sizes.features, sizes.actions, 1, sizes.features, 1, 1, self.kept_members * sizes.features]
        rounds = min(config.rollout_rounds, -(-sizes.updates // config.rollout_every))
        self.capacity = rounds * config.rollout_starts * config.horizon
        remedy = "Lower rollout_starts, horizon or rollout_rounds."
        require_room(_BYTES_PER_VALUE * count * self.capacity * sum(self.widths), "The simulated rows", remedy)
        self.register_buffer("table", torch.zeros(count, self.capacity, sum(self.widths)))
        self.register_buffer("written", torch.zeros(count, 1, dtype=torch.long))

    def refresh(self, actor: SquashedActor, calls_done: int) -> None:
        """Add a round of rollouts when one is due. Every candidate meets the same starts and noise."""
        if calls_done % self.config.rollout_every:
            return
        seed = int(torch.randint(2**62, (), device=self.table.device))
        for candidate, (table, written) in enumerate(zip(self.table, self.written, strict=True)):
            with seeded(seed, table.device):
                for batch, stats in self._roll(actor, candidate):
                    predictions = stats.next_features[:, : self.kept_members].flatten(1)
                    rows = torch.column_stack([Transitions.pack(batch), stats.disagreement, predictions])
                    table[(written + torch.arange(len(rows), device=rows.device)) % self.capacity] = rows
                    written += len(rows)

    @torch.no_grad()
    def _roll(self, actor: SquashedActor, candidate: int) -> Iterator[tuple[Batch, EnsembleStats]]:
        """Each step's rows. A random member moves each row, with its noise, and terminated rows drop out."""
        config, task, model, describe = self.config, self.task, self.task.model, self.task.features
        assert model is not None
        rows = self._start_rows[torch.randint(len(self._start_rows), (config.rollout_starts,)).numpy()]
        start = model.starts_from(task.dataset, rows, config.horizon)
        blank, alive = start.observation.new_zeros, torch.ones(len(rows), dtype=torch.bool, device=task.device)
        features, memory = describe(
            start.observation, blank(1, task.sizes.actions), blank(len(rows), describe.state_size)
        )

        def act(_: State) -> Tensor:
            mean, log_std = actor.gaussian(features, candidate)
            return describe.action_scale.restore(squashed_sample(mean, log_std, shared_noise(mean))[0])

        for step in rollout(model, start, act, config.horizon, follow="random", noise=True):
            expected = model.step(step.state, step.action).state
            by_member = describe(expected.observation, step.action, memory)[0].transpose(0, 1)
            next_features, memory = describe(step.following.observation, step.action, memory)
            ends = torch.rand_like(step.reward) < step.termination
            reward, discount = task.rewards.apply(step.reward, ends), task.sizes.discount * ~ends
            batch = (features, describe.action_scale(step.action), reward, next_features, discount)
            stats = EnsembleStats(model.member_std(expected)[alive], by_member[alive])
            yield Batch.of(part[alive] for part in batch), stats
            features, alive = next_features, alive & ~ends
            if not alive.any():
                return

    def sample(self, logged: Sampler) -> tuple[Batch, EnsembleStats]:
        """[candidates, batch] rows: `real_rows` logged ones, then the simulated ones that the statistics describe."""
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
    penalises_values = False  # it then needs every member's prediction

    def __init__(self, config: RolloutConfig, task: Task) -> None:
        penalties = config.varied_values
        super().__init__(config, task.sizes, [f"{config.title} penalty={penalty:g}" for penalty in penalties])
        self.replay = ModelBuffer(config, task, len(penalties), self.penalises_values)
        # Disagreement has no unit, so a penalty on it counts deviations of the reward.
        unit = (
            1.0
            if self.penalises_values
            else float(task.dataset.arrays["rewards"].std(dtype=float)) * task.rewards.scale
        )
        self.register_buffer("penalty", unit * torch.tensor(penalties)[:, None])

    def prepare(self, calls_done: int) -> None:
        self.replay.refresh(self.actor, calls_done)


def penalised_reward(reward: Tensor, uncertainty: Tensor, weight: Tensor) -> Tensor:
    """r − λ·U on the last rows, which are the simulated ones. Shapes: [*members, rows], weight [*members, 1]."""
    return reward - nn.functional.pad(weight * uncertainty, (reward.shape[-1] - uncertainty.shape[-1], 0))
