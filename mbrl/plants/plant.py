"""What an offline run adds for a plant: actors that learn through the model, and a discount that fits its pace."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
import torch

from mbrl.algorithms.model_gradient import ModelGradient, TrainingRuns
from mbrl.algorithms.task import Task
from mbrl.config.offline import BCConfig, OfflineConfig
from mbrl.dynamics.actuators import Actuators
from mbrl.dynamics.downsampled import DownsampledModel
from mbrl.dynamics.model import Model
from mbrl.nets.features import Features, FeatureSpec
from mbrl.offline.sizing import offline_sizes
from mbrl.offline.trainee import Trainee
from mbrl.optim.device import seeded
from mbrl.plants.reward import adopt_formula
from mbrl.plants.scenario import PlantScenario
from mbrl.plants.targets import tracked_columns
from mbrl.selection.select import ranking_members
from mbrl_datasets.dataset import Dataset

_HISTORY = (1, 3, 9)
_UPDATES, _MOST_UPDATES = 300, 1000
_WINDOW = 40  # periods
_RUNS, _RUNS_AT_ONCE = 1024, 128
_SIZES: dict[str, Any] = {"hidden": (32, 32), "batch_size": 32, "learning_rate": 0.01, "betas": (0.8, 0.99)}


class GradientConfig(OfflineConfig, tag="gradient", frozen=True):
    """Stands for the actors that learn through the model, among a run's algorithms."""


@dataclass(frozen=True)
class Plant:
    dataset: Dataset
    model: Model  # the run's own copy, whose reward may be replaced
    scenario: PlantScenario
    config: OfflineConfig

    def __post_init__(self) -> None:
        adopt_formula(self.model, self.dataset)

    @property
    def discount(self) -> float:
        """Values look ahead by the plant's main lag, a third of its settling time."""
        return (
            1 - 1 / max(self.scenario.pace.settling / 3, 10) if self.config.discount is None else self.config.discount
        )

    def rivals(self, configs: Sequence[OfflineConfig]) -> list[OfflineConfig]:
        """A run's algorithms, baseline first. When they compete, the plant's own comes second."""
        paced = [msgspec.structs.replace(config, discount=self.discount) for config in configs]
        competes = self.config.has_candidates and not isinstance(self.config, BCConfig)
        return [paced[0], GradientConfig(), *paced[1:]] if competes else paced

    def trainee(self, updates: int | None = None) -> Trainee:
        dataset, (held, practice) = self.dataset, self._practice
        spec = FeatureSpec(self.scenario.pace.period, _HISTORY, tracked_columns(dataset, self.model.expression))
        features = Features(dataset.spaces, spec)
        features.observation_scale.fit(dataset.observations)
        updates = updates or self.config.gradient_updates or min(self.config.updates or _UPDATES, _MOST_UPDATES)
        sizes = offline_sizes(self.config, dataset, features.size, updates)
        task = Task(
            sizes=replace(sizes, discount=self.discount, **_SIZES),
            dataset=dataset,
            features=features,
            device=self.model.device,
        )
        return Trainee("gradient", ModelGradient(task, held, practice), task)

    @functools.cached_property
    def _practice(self) -> tuple[DownsampledModel, TrainingRuns]:
        scenario, period = self.scenario, self.scenario.pace.period
        model = self.model.subset(ranking_members(self.model))
        periods = math.ceil(scenario.steps / period)
        window = periods // math.ceil(periods / _WINDOW)
        times = torch.arange(periods - periods % window, device=model.device) * period
        with seeded(self.config.seed + 2, model.device):  # ranking and checking take the two seeds before
            held, parts = DownsampledModel(model, period), []
            for _ in range(_RUNS // _RUNS_AT_ONCE):
                start, actuators = scenario.draw(model, _RUNS_AT_ONCE)
                now = start.observation[:, None, model.replayed]
                course = torch.cat([now, start.upcoming], 1)[:, times.clamp(max=start.upcoming.shape[1])]
                # One step clears the sensor noise from the start.
                clean = model.step(start, model.network.scales.action.mean).state.mean()
                parts.append((held.point(clean), course, *actuators))
        points, replayed, gain, offset, delay = (torch.cat(part) for part in zip(*parts, strict=True))
        actuators, penalty = Actuators(gain, offset, delay / period), scenario.move_penalty / period
        return held, TrainingRuns(points, replayed, actuators, window, penalty, scenario.state_range)

    def describe(self, chosen: Trainee, travel: float) -> tuple[dict[str, Any], str]:
        """Metrics and a few lines on running the chosen policy."""
        dataset, spaces, seconds = self.dataset, self.dataset.spaces, self.dataset.metadata.step_seconds
        settling, period = self.scenario.pace.settling, chosen.features.spec.period
        ranges = np.subtract(spaces.action_high, spaces.action_low)
        moves = np.delete(np.abs(np.diff(dataset.actions, axis=0)), dataset.episode_stops[:-1] - 1, 0).mean(0)
        logged_travel = float(np.mean(moves / np.where(ranges > 0, ranges, np.inf)))

        def span(steps: int) -> str:
            return f"{float(f'{steps * seconds:.4g}'):,.10g} s" if seconds else f"{steps:,} step{'s' * (steps > 1)}"

        metrics = {
            "settling_steps": settling,
            "control_period": period,
            "step_seconds": seconds,
            "discount": chosen.task.sizes.discount,
            "move_penalty": self.scenario.move_penalty,
            "logged_reward_per_step": None if dataset.rewards is None else float(dataset.rewards.mean(dtype=float)),
            "logged_actuator_travel": logged_travel,
        }
        holding = f" It reads the sensors every {span(period)} and holds its action in between." if period > 1 else ""
        return metrics, (
            f"The plant settles in about {span(settling)}. Call the policy every {span(1)} with "
            f"{', '.join(spaces.observation_names)}; it returns {', '.join(spaces.action_names)}.{holding}\n"
            f"Actuator travel is {travel:.2%} of the range per step, against {logged_travel:.2%} in the log. "
            f"For less, raise move_penalty from {float(f'{self.scenario.move_penalty:.2g}'):g}."
        )
