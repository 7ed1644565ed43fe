"""Actors that learn by backpropagation through an ensemble: one without history, and one with."""

from typing import NamedTuple

import torch
from torch import Tensor

from mbrl.algorithms.learner import Learner
from mbrl.algorithms.task import Task
from mbrl.dynamics.actuators import Actuators, pushed
from mbrl.dynamics.downsampled import DownsampledModel
from mbrl.nets.actor_critic import Actor
from mbrl.replay.transitions import Sampler

_CANDIDATES = 2
_SATURATION_WEIGHT = 0.03
_SATURATION = 3.0  # outputs beyond this leave tanh without a gradient
_MAX_NORM = 0.1


class TrainingRuns(NamedTuple):
    """Runs to practise on, and the price of what the reward does not see."""

    points: Tensor  # [runs, size], where each starts
    replayed: Tensor  # [runs, periods, columns]: context and set-points
    actuators: Actuators  # with delays in periods
    window: int  # periods in one update. It divides the runs' length.
    move_penalty: float  # per step, for moving every actuator across its range once a period
    state_range: tuple[Tensor, Tensor]


def model_gradient_loss(reward: Tensor, move: Tensor, excess: Tensor, move_penalty: float) -> Tensor:
    """L = mean(−r + λ·|Δa| + Σ excess²), one loss per member.

    Shapes: reward [members, rows]; move [members, rows, actions], in shares of each range; excess [members, rows, ·].
    """
    return (move_penalty * move.abs().mean(-1) + excess.square().sum(-1) - reward).mean(-1)


class Window(NamedTuple):
    """Each is [periods, model members, candidates · batch, ·]."""

    reward: Tensor
    output: Tensor  # the actor's, before tanh
    move: Tensor
    state: Tensor


class ModelGradient(Learner):
    """Each update takes every row one window further along its run, so that long runs cost no more than short ones.

    Tensors are [model members, candidates · batch, ·]. Both candidates meet the same runs.
    """

    is_accelerable = False  # not every model family can be captured
    sees: Tensor
    run: Tensor
    clock: Tensor
    point: Tensor
    sensor: Tensor  # the noise in its next reading
    memory: Tensor
    queue: Tensor  # the latest actions, along the last axis

    def __init__(self, task: Task, model: DownsampledModel, runs: TrainingRuns) -> None:
        super().__init__()
        sizes = task.sizes
        # Outside the module tree, since they never change and so need no checkpoint.
        self._fixed, self._runs = (model, task.features), runs
        self.labels = ["gradient", "gradient with history"]
        self.actor = Actor(sizes.features, sizes.actions, sizes.hidden, (_CANDIDATES,))
        self.optimiser = sizes.optimiser(self.actor)
        sees = torch.ones(_CANDIDATES, 1, sizes.features)
        sees[0, :, sizes.features - task.features.history_size :] = 0
        with torch.no_grad():  # weights that start at zero and get no gradient stay there
            self.actor_net.layers[0][0].mul_(sees.mT)
        rows = (model.model.members, _CANDIDATES * sizes.batch_size)
        self.register_buffer("sees", sees)
        self.register_buffer("run", torch.zeros(sizes.batch_size, dtype=torch.long))
        self.register_buffer("clock", torch.full((sizes.batch_size,), runs.replayed.shape[1]))
        self.register_buffer("point", torch.zeros(*rows, runs.points.shape[1]))
        self.register_buffer("sensor", torch.zeros_like(self.point))
        self.register_buffer("memory", torch.zeros(*rows, task.features.memory_size))
        self.register_buffer("queue", torch.zeros(*rows, sizes.actions, runs.actuators.queue_length))

    def update(self, sample: Sampler) -> dict[str, Tensor]:
        network, runs = self._fixed[0].model.network, self._runs
        reward, output, move, state = (_by_candidate(part.flatten(0, 1)) for part in self._advance(self._restart()))
        outside = (state - state.clamp(*runs.state_range)) * network.scales.observation.inverse_std[network.states]
        saturated = _SATURATION_WEIGHT * (output.abs() - _SATURATION).relu()
        unit = float(network.scales.reward.inverse_std)
        excess = torch.cat([outside, saturated], -1)
        loss = model_gradient_loss(unit * reward[..., 0], move, excess, unit * runs.move_penalty)
        self.optimiser.minimise(loss, _MAX_NORM)
        return {"actor_loss": loss.detach(), "reward": reward.detach().mean((1, 2))}

    def _restart(self) -> Tensor:
        """Give a new run to each row that has finished its own, and say which did."""
        runs = self._runs
        count, periods = runs.replayed.shape[:2]
        is_new = self.clock >= periods
        # At first all rows are new, and they join at different times so that they do not all restart together.
        joins = torch.randint_like(self.clock, periods // runs.window) * runs.window * is_new.all()
        self.run.copy_(torch.where(is_new, torch.randint_like(self.run, count), self.run))
        self.clock.copy_(torch.where(is_new, joins, self.clock))
        return is_new.repeat(_CANDIDATES)[:, None]

    def _advance(self, is_new: Tensor) -> Window:
        (model, features), runs = self._fixed, self._runs
        bounds, run, members = features.action_scale, self.run.repeat(_CANDIDATES), model.model.members
        times = self.clock.repeat(_CANDIDATES) + torch.arange(runs.window, device=run.device)[:, None]
        course = runs.replayed[run, times][:, None].expand(-1, members, -1, -1)
        actuators = runs.actuators.rows(run)

        point = torch.where(is_new, runs.points[run], self.point)
        sensor = self.sensor * ~is_new
        steps: list[tuple[Tensor, ...]] = []
        for replayed in course:
            reading = model.observation(point + sensor, replayed)
            if not steps:
                memory = torch.where(is_new, features.first_memory(reading), self.memory)
            output = self.actor.net(_by_candidate(features.describe(reading, memory)) * self.sees)
            output = output.unflatten(1, (members, -1)).transpose(0, 1).flatten(1, 2)
            action = torch.addcmul(bounds.centre, output.tanh(), bounds.radius)
            if not steps:
                queue = torch.where(is_new[..., None], action[..., None], self.queue)
            felt = actuators.felt(queue := pushed(queue, action), bounds)
            observation = model.observation(point, replayed)
            process, sensor = model.noise(point, observation, felt, _CANDIDATES)
            point, reward = model(point, observation, felt)
            point, memory = point + process, features.remember(reading, action, memory)
            steps.append((reward[..., None], output, queue[..., -2:], point))

        for kept, latest in ((self.point, point), (self.sensor, sensor), (self.memory, memory), (self.queue, queue)):
            kept.copy_(latest.detach())
        self.clock += runs.window
        rewards, outputs, pairs, points = (torch.stack(part) for part in zip(*steps, strict=True))
        return Window(
            rewards, outputs, (bounds(pairs[..., 1]) - bounds(pairs[..., 0])) / 2, points[..., : model.states]
        )


def _by_candidate(rows: Tensor) -> Tensor:
    """[any, candidates · batch, size] to [candidates, any · batch, size]."""
    return rows.unflatten(1, (_CANDIDATES, -1)).transpose(0, 1).flatten(1, 2)
