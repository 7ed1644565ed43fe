"""Losses, and the fixed-shape updates that minimise them."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from mbrl.dynamics.core import LATENT_LIMIT, Core
from mbrl.dynamics.model import Model
from mbrl.dynamics.network import Network
from mbrl.dynamics.schedule import FitSchedule
from mbrl.dynamics.windows import Mask, Rows, action_columns, episode_of, room
from mbrl.optim.adam import Adam
from mbrl.replay.transitions import draw
from mbrl_datasets.dataset import Dataset

_ROLLOUT_HUBER = 0.3  # errors over a rollout are relative to a larger baseline than those of one step
_BETAS = (0.95, 0.99)


def state_loss(predicted: Tensor, target: Tensor, threshold: float = 1.0) -> Tensor:
    """Huber, so that contacts and glitches do not dominate. One value for each element."""
    return functional.smooth_l1_loss(predicted, target, reduction="none", beta=threshold)


def outcome_loss(reward: Tensor, logit: Tensor, true_reward: Tensor, terminal: Tensor) -> tuple[Tensor, Tensor]:
    """Squared error and cross-entropy, whose minima are means. Huber would ignore a rare reward."""
    return (reward - true_reward).square(), functional.binary_cross_entropy_with_logits(
        logit, terminal, reduction="none"
    )


def laplace_loss(log_scale: Tensor, size: Tensor) -> Tensor:
    """Least where the scale is the mean absolute residual. Outliers sway it less than a Gaussian's."""
    return size * (-log_scale).exp() + log_scale


def standardised(network: Core, dataset: Dataset, rows: Rows | slice) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Observations, actions, changes of the state and rewards, on the network's device."""
    scales, device = network.scales, network.states.device
    now, following = (
        torch.from_numpy(part[rows]).to(device) for part in (dataset.observations, dataset.next_observations)
    )
    rewards = torch.zeros(len(now)) if dataset.rewards is None else torch.from_numpy(dataset.rewards[rows])
    return (
        scales.observation(now),
        scales.encode(action_columns(dataset, rows).to(device)),
        (following - now)[:, network.states] * network.state_scale,
        scales.reward(rewards.to(device)),
    )


def one_step_table(network: Network, dataset: Dataset, rows: Rows) -> Tensor:
    """The family's inputs, then the outputs that it should give."""
    seen, acted, change, reward = standardised(network, dataset, rows)
    target = torch.where(network.rate > 0, (change - network.drift) / network.rate, 0)
    parts = [seen[:, network.states], network.drive(seen, acted, []), target, reward]
    return torch.column_stack(parts[: 3 + network.ports.reward])


class Objective(nn.Module):
    """Each member draws its own batches."""

    def __init__(self, trained: nn.Module, members: int, schedule: FitSchedule) -> None:
        super().__init__()
        self.trained, self.shape = trained, (members, schedule.batch_size)
        self.optimiser = Adam(
            trained.parameters(), schedule.learning_rate, decays=True, weight_decay=schedule.weight_decay, betas=_BETAS
        )

    def update(self) -> dict[str, Tensor]:
        raise NotImplementedError


class OneStepObjective(Objective):
    trained: Network

    def load(self, dataset: Dataset, allowed: Mask) -> None:
        self.table = one_step_table(self.trained, dataset, np.flatnonzero(allowed & dataset.has_next))

    def update(self) -> dict[str, Tensor]:
        family, ports = self.trained.family, self.trained.ports
        inputs, target = draw(self.table, *self.shape).split_with_sizes([ports.inputs, ports.outputs], -1)
        outputs = family(inputs)
        if ports.reward:
            errors = state_loss(outputs[..., :-1], target[..., :-1]).sum(-1) + (outputs - target)[..., -1].square()
        else:
            errors = state_loss(outputs, target).sum(-1)
        loss, penalty = errors.mean(-1), family.penalty(inputs)
        self.optimiser.minimise(loss if penalty is None else loss + penalty)
        return {"loss": loss.detach()}


class RolloutObjective(Objective):
    """Simulates ahead from a logged window. Errors at each horizon are relative to those of "nothing changes".

    Strides of several rows reach a slow plant's settling at little cost.
    """

    trained: Network

    def __init__(self, network: Network, members: int, schedule: FitSchedule) -> None:
        super().__init__(network, members, schedule)
        self.strides, device = list(schedule.strides), network.rate.device
        lengths = torch.tensor(self.strides, device=device)
        self.ends = lengths.cumsum(0) - 1
        self.begins, self.offsets = self.ends + 1 - lengths, torch.arange(sum(self.strides), device=device)
        self.means = ((self.begins[:, None] <= self.offsets) & (self.offsets <= self.ends[:, None])) / lengths[:, None]
        self.ages = torch.arange(-network.spec.history, 0, device=device)

    def load(self, dataset: Dataset, allowed: Mask) -> None:
        network, device = self.trained, self.trained.rate.device
        self.seen, self.acted, change, self.reward = standardised(network, dataset, slice(None))
        self.following = self.seen[:, network.states] + change
        available = room(dataset, allowed)
        rows = np.flatnonzero(available)
        first = dataset.episode_starts[episode_of(dataset, rows)]
        self.starts = torch.from_numpy(np.column_stack([rows, first, available[rows]])).to(device)
        row, _, left = self.starts[:: max(1, len(rows) // 512)].split(1, -1)
        known = (self.ends < left)[..., None]
        moved = self.following[row + torch.minimum(self.ends, left - 1)] - self.seen[row][..., network.states]
        baseline = ((moved.square() * known).sum(0) / known.sum(0).clamp(min=1)).cummax(0).values.sqrt()
        self.weight = torch.where(baseline > 0, 1 / baseline, 0)

    def update(self) -> dict[str, Tensor]:
        network, history, span = self.trained, self.trained.spec.history, len(self.offsets)
        row, first, left = draw(self.starts, *self.shape).split(1, -1)
        past, ahead, known = row + self.ages, row + torch.minimum(self.offsets, left - 1), self.ends < left
        rows = torch.cat([torch.maximum(past, first), ahead], -1)
        seen, acted = functional.embedding(rows, self.seen), functional.embedding(rows, self.acted)
        acted[..., :history, :] *= (past >= first)[..., None]
        earlier = [acted[..., history - age : history - age + span, :] for age in network.spec.delays]
        drives = network.drive(seen[..., history:, :], acted[..., history:, :], earlier)
        drives = drives if span == len(self.strides) else self.means @ drives
        latent = network.estimate(seen[..., : history + 1, :], acted[..., :history, :])
        penalty = network.family.penalty(torch.cat([latent, drives[..., 0, :]], -1))
        latents, rewards = [], []
        for drive, stride in zip(drives.unbind(-2), self.strides, strict=True):
            change, reward = network(latent, drive)
            latent = latent.add(change, alpha=stride).clamp(-LATENT_LIMIT, LATENT_LIMIT)
            latents.append(latent)
            rewards += [] if reward is None else [reward]
        predicted = torch.stack(latents, -2)[..., : network.state_size]
        logged = self.following[ahead[..., self.ends]]
        errors = state_loss(predicted * self.weight, logged * self.weight, _ROLLOUT_HUBER).sum(-1)
        if rewards:
            errors = errors + (torch.stack(rewards, -1) - self.reward[ahead[..., self.begins]]).square()
        loss = (errors * known).sum((1, 2)) / known.sum((1, 2))
        self.optimiser.minimise(loss if penalty is None else loss + penalty, max_norm=1.0)
        return {"loss": loss.detach()}


class OutcomeObjective(Objective):
    """Fits the head. A quarter of each batch is rare rows, weighted so that probabilities and means stay true."""

    def __init__(self, model: Model, schedule: FitSchedule) -> None:
        assert model.head is not None
        super().__init__(model.head.net, model.members, schedule)
        self._parts = (model.network, model.head)  # in a tuple, so that they stay out of this module's state
        self.weights = (
            float(model.spec.reward in ("head", "trees")),
            10.0 * (model.spec.terminates and not model.spec.limits),
        )

    def load(self, dataset: Dataset, allowed: Mask) -> None:
        network, head = self._parts
        rows = np.flatnonzero(allowed & (dataset.has_next if head.reads_next else dataset.usable))
        seen, acted, change, reward = standardised(network, dataset, rows)
        terminal = torch.from_numpy(dataset.terminals[rows]).to(seen)
        # The rows just before a termination show where the boundary is.
        near_end = sum(terminal.roll(-ahead) for ahead in range(4))
        rare = (near_end > 0) | (reward.abs() > 4)
        rare = rare if rare.any() else ~rare
        self.rare_size = max(1, self.shape[1] // 4)
        share = self.rare_size / self.shape[1]
        weight = 1 / (1 - share + share * rare / rare.float().mean())
        inputs = head.inputs(seen, acted, seen[:, network.states] + change)
        self.table = torch.column_stack([inputs, reward, terminal, weight])
        self.rare = self.table[rare]

    def update(self) -> dict[str, Tensor]:
        members, size = self.shape
        batch = torch.cat(
            [draw(self.table, members, size - self.rare_size), draw(self.rare, members, self.rare_size)], 1
        )
        reward, terminal, weight = batch[..., -3:].unbind(-1)
        predicted, logit = self.trained(batch[..., :-3]).unbind(-1)
        errors = outcome_loss(predicted, logit, reward, terminal)
        reward_loss, termination_loss = ((error * weight).mean(-1) for error in errors)
        self.optimiser.minimise(self.weights[0] * reward_loss + self.weights[1] * termination_loss)
        return {"reward": reward_loss.detach(), "termination": termination_loss.detach()}


class NoiseObjective(Objective):
    """Fits the logarithm of each residual's size."""

    def load(self, inputs: Tensor, sizes: Tensor) -> None:
        self.table, self.widths = torch.cat([inputs, sizes], 1), [inputs.shape[1], sizes.shape[1]]

    def update(self) -> dict[str, Tensor]:
        inputs, sizes = draw(self.table, self.shape[1]).split_with_sizes(self.widths, -1)
        loss = laplace_loss(self.trained(inputs), sizes).mean()
        self.optimiser.minimise(loss)
        return {"loss": loss.detach()}
