"""Behaviour cloning, of the whole log or of its best episodes."""

import numpy as np
import torch
from torch import Tensor

from mbrl.algorithms.learner import Learner
from mbrl.algorithms.task import Task
from mbrl.config.offline import BCConfig
from mbrl.nets.actor_critic import Actor
from mbrl.replay.logged import logged_actions
from mbrl.replay.transitions import Sampler


def cloning_loss(action: Tensor, logged_action: Tensor) -> Tensor:
    """mean (μ(s) − a)², one loss per member. Shapes: `[*members, batch, actions]`."""
    return (action - logged_action).square().mean((-2, -1))


def discrete_cloning_loss(logits: Tensor, logged_action: Tensor) -> Tensor:
    """−mean log π(a|s), one loss per member. Shapes: `[*members, batch, choices]` and [*members, batch, 1]."""
    return -logits.log_softmax(-1).gather(-1, logged_action.long()).mean((-2, -1))


def cloning_label(fraction: float) -> str:
    return "cloning" if fraction == 1 else f"cloning best {100 * fraction:g}%"


class BC(Learner):
    """Samples by itself, since it also learns from rows whose next observation is unknown."""

    rows: Tensor
    row_counts: Tensor

    def __init__(self, config: BCConfig, task: Task) -> None:
        super().__init__()
        self.sizes, dataset, fractions = task.sizes, task.dataset, config.varied_values
        self.labels = [cloning_label(fraction) for fraction in fractions]
        self.choices = dataset.spaces.discrete_actions
        body = self.sizes.part("actor_network", self.sizes.hidden)
        self.actor = Actor(self.sizes.features, self.choices or self.sizes.actions, body, (len(fractions),))
        self.loss = self.sizes.part("actor_loss", discrete_cloning_loss if self.choices else cloning_loss)
        self.optimiser = self.sizes.optimiser(self.actor)

        # With the best episodes first, each member draws from a prefix of one table.
        lengths, returns = dataset.episode_lengths, dataset.episode_returns
        order = np.arange(len(lengths)) if returns is None else np.argsort(-returns, kind="stable")
        rows = np.argsort(np.repeat(np.argsort(order), lengths), kind="stable")
        # Shares are of steps, since failures are short and would make up most of the episodes.
        stops = lengths[order].cumsum()
        counts = stops[np.searchsorted(stops, np.array(fractions) * len(dataset))].tolist()
        table = torch.cat([task.features.of_dataset(dataset)[0], logged_actions(dataset, task.features)], 1)
        self.register_buffer("rows", table[rows[: max(counts)]], persistent=False)
        self.register_buffer("row_counts", torch.tensor(counts)[:, None], persistent=False)

    def update(self, sample: Sampler) -> dict[str, Tensor]:
        draws = torch.randint(2**62, (self.sizes.batch_size,), device=self.rows.device) % self.row_counts
        batch = self.rows.index_select(0, draws.flatten()).unflatten(0, draws.shape)
        features, logged_action = batch[..., : self.sizes.features], batch[..., self.sizes.features :]
        loss = self.loss(self.actor.net(features) if self.choices else self.actor(features), logged_action)
        self.optimiser.minimise(loss)
        return {"cloning_loss": loss.detach()}
