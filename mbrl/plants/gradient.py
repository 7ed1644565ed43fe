"""A plant's own candidates: actors that learn through the model, on runs of its scenario."""

import math
from typing import ClassVar

import torch

from mbrl.algorithms.model_gradient import ModelGradient, TrainingRuns
from mbrl.algorithms.task import Task
from mbrl.config.offline import OfflineConfig
from mbrl.config.sizing import Choice
from mbrl.dynamics.actuators import Actuators
from mbrl.dynamics.downsampled import DownsampledModel
from mbrl.dynamics.windows import cycled
from mbrl.optim.device import seeded
from mbrl.plants.scenario import PlantScenario

_UPDATES, _MOST_UPDATES = 300, 1000  # each takes 40 periods on every member, so few are needed
_WINDOW = 40  # periods; two rise times, enough for an action's whole effect
_RUNS, _RUNS_AT_ONCE = 1024, 128


class GradientConfig(OfflineConfig, tag="gradient", frozen=True):
    batch_size: int = 32  # runs; each is a whole window on every member

    needs_rewards: ClassVar[bool] = False  # the model gives them

    @staticmethod
    def choices(run: OfflineConfig) -> dict[str, Choice]:
        reason = "exact gradients through the model need little"
        updates = run.gradient_updates or min(run.updates or _UPDATES, _MOST_UPDATES)
        sizes = {"updates": updates, "hidden": (32, 32), "learning_rate": 0.01}
        return {name: Choice(value, reason) for name, value in sizes.items()}

    def build(self, task: Task) -> ModelGradient:
        model, scenario = task.model, task.scenario
        assert model is not None and isinstance(scenario, PlantScenario)
        period = scenario.pace.period
        periods = math.ceil(scenario.steps / period)
        window = periods // math.ceil(periods / _WINDOW)
        times = torch.arange(periods - periods % window, device=model.device) * period
        with seeded(self.seed + 2, model.device):  # ranking and checking take the two seeds before
            downsampled, parts = DownsampledModel(model, period), []
            for starts in cycled(scenario.starts(model, self.seed + 2), _RUNS).split(_RUNS_AT_ONCE):
                start, actuators = scenario.draw(model, starts)
                now = start.observation[:, None, model.replayed]
                course = torch.cat([now, start.upcoming], 1)[:, times.clamp(max=start.upcoming.shape[1])]
                # One step clears the sensor noise from the start.
                clean = model.step(start, model.network.scales.action.mean).state.mean()
                parts.append((downsampled.point(clean), course, *actuators))
        points, replayed, gain, offset, delay = (torch.cat(part) for part in zip(*parts, strict=True))
        low, high = (bound.to(model.device) for bound in scenario.state_range)
        actuators, penalty = Actuators(gain, offset, delay / period), scenario.move_penalty / period
        return ModelGradient(task, downsampled, TrainingRuns(points, replayed, actuators, window, penalty, (low, high)))
