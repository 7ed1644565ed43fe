"""What a plant's log and model say about how to control it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mbrl.config.plant import PlantSettings
from mbrl.config.sizing import Choice
from mbrl.dynamics.model import Model
from mbrl.dynamics.response import Pace, pace, step_response
from mbrl.dynamics.scenario import MAX_STEPS, default_scenario
from mbrl.dynamics.trust import distrust
from mbrl.nets.features import FeatureSpec, Tracked
from mbrl.plants.dead_time import missed_dead_time
from mbrl.plants.reward import with_formula
from mbrl.plants.scenario import PlantScenario, logged_range
from mbrl.plants.targets import tracked_columns
from mbrl.policies.policy import Policy
from mbrl.selection.select import Judge
from mbrl_datasets.dataset import Dataset

_PERIODS_PER_DELAY = 3  # acting much more often than the dead time gains nothing
_DELAY_MARGIN = 1.3
_SETTLINGS_PER_RUN, _LEAST_PERIODS_PER_SETTLING = 4, 10
_LAGS_PER_SETTLING, _SHORTEST_HORIZON = 3, 10
_MOVE_PRICE = 0.1  # by default a full move costs this many deviations of the reward, for one period
_HISTORY = (1, 3, 9)  # periods; spans that triple cover a settling time with few inputs


@dataclass(frozen=True)
class Plant:
    model: Model  # with the reward's formula, where the log gives one away
    scenario: PlantScenario
    tracked: tuple[Tracked, ...]

    @property
    def choices(self) -> dict[str, Choice]:
        """What every learner's settings follow."""
        horizon = max(self.scenario.pace.settling / _LAGS_PER_SETTLING, _SHORTEST_HORIZON)
        return {
            "discount": Choice(1 - 1 / horizon, "looks ahead by the plant's main lag, a third of its settling time")
        }

    @property
    def features(self) -> FeatureSpec:
        """Of the plant's own candidates."""
        return FeatureSpec(self.scenario.pace.period, _HISTORY, self.tracked)

    def describe(self, dataset: Dataset, chosen: Policy, travel: float) -> tuple[dict[str, Any], str]:
        """Metrics and a few lines on running the chosen policy."""
        spaces, seconds = dataset.spaces, dataset.metadata.step_seconds
        settling, period = self.scenario.pace.settling, chosen.controller.period
        ranges = np.subtract(spaces.action_high, spaces.action_low)
        moves = np.delete(np.abs(np.diff(dataset.actions, axis=0)), dataset.episode_stops[:-1] - 1, 0).mean(0)
        logged_travel = float(np.mean(moves / np.where(ranges > 0, ranges, np.inf)))

        def span(steps: int) -> str:
            return f"{float(f'{steps * seconds:.4g}'):,.10g} s" if seconds else f"{steps:,} step{'s' * (steps > 1)}"

        metrics = {
            "settling_steps": settling,
            "control_period": period,
            "step_seconds": seconds,
            "discount": chosen.info.discount,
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


def treated_as_plant(model: Model, settings: PlantSettings) -> bool:
    return model.is_plant if settings.plant is None else settings.plant and not model.spaces.discrete_actions


def identify_plant(model: Model, dataset: Dataset | None, settings: PlantSettings) -> Plant | None:
    """None if the model is not of a plant. Only the dataset can show a formula or a dead time that the model lacks."""
    if not treated_as_plant(model, settings):
        return None
    response = step_response(model)
    settling, rise, period = pace(response)
    missed, tracked = np.zeros(model.spaces.action_size), tuple[Tracked, ...]()
    if dataset is not None:
        model, missed = with_formula(model, dataset), missed_dead_time(dataset, response, rise)
        tracked = tracked_columns(dataset, model.expression)
    period = settings.control_period or max(period, round(missed.min() / _PERIODS_PER_DELAY))
    steps = min(_SETTLINGS_PER_RUN * max(settling, _LEAST_PERIODS_PER_SETTLING * period), MAX_STEPS)
    endless = model.info.one_long_log or model.info.episode_steps > 2 * steps
    usual_penalty = _MOVE_PRICE * period * float(model.network.scales.reward.std)
    scenario = PlantScenario(
        steps if endless else model.info.episode_steps,
        endless,
        noise=True,
        pace=Pace(settling, rise, period),
        disturbance=settings.disturbance,
        delays=tuple(period / 2 + _DELAY_MARGIN * missed),
        move_penalty=usual_penalty if settings.move_penalty is None else settings.move_penalty,
        state_range=logged_range(model),
    )
    return Plant(model, scenario, tracked)


def make_judge(
    model: Model, dataset: Dataset | None, settings: PlantSettings, seed: int
) -> tuple[Judge | None, Plant | None]:
    """A plant is judged in its own scenario, and anything else on whole episodes. An untrusted model judges nothing."""
    if distrust(model):
        return None, None
    model = model.subset(range(model.members)).cpu()
    plant = identify_plant(model, dataset, settings)
    return Judge(plant.model, plant.scenario, seed) if plant else Judge(model, default_scenario(model), seed), plant
