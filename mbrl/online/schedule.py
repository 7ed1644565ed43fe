"""Fills in the settings that follow the task, and turns them into a schedule."""

from dataclasses import dataclass

import numpy as np

from mbrl.algorithms.task import Sizes
from mbrl.config.online import OnlineConfig, ReplayConfig
from mbrl.config.sizing import blend, breadth, hidden_layers, ramp
from mbrl.nets.features import Features, goal_features
from mbrl.online.starts import WarmStart
from mbrl_datasets.metadata import Spaces

# Pairs are for the narrowest tasks, and for wide ones.
_MOST_UPDATES_PER_STEP = (10, 16)  # more overfits the critic to a few steps
_FINE_TUNING_UPDATES = 4  # per step; more would carry a trained actor away before new steps can correct it
# Updates in a run, beyond which updates_per_step falls. Without a simulator, a narrow task has no use for many.
_UPDATE_BUDGET, _UNSIMULATED_BUDGET = 80_000, 6000
_UNSIMULATED_COLUMNS = (4, 10)  # Pendulum, and the smallest task that used the whole budget
_LEAST_RATIO, _LEAST_UNSIMULATED_RATIO = (0.5, 1), 0.25  # however long the run
_WIDTHS, _ROBOT_COLUMNS = (64, 256), (14, 23)  # Hopper learns at the first, and HalfCheetah needs the second
_LONG_RUN = (25_000, 400_000)  # steps over which any task grows into the wider networks
_WARMUP_SHARE, _WARMUP_STEPS = 0.1, (100, 5000)  # random steps, enough to fit the scales and a first simulator
WARM_UPDATES = 3000  # on a dataset or in a given model, before the policy acts
_RATE_TIMES_WIDTH = 0.128  # Adam moves a layer's output in proportion to its width; 1e-3 at 128
_LOOKS_PER_EPISODE, _USUAL_EPISODE = 4, 1000  # values look a quarter of an episode ahead
_DISCOUNT_GAPS = (0.01, 0.05)  # the usual 0.99 to 0.95


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """Random steps, a first stretch of updates, then a steady ratio of updates to real steps."""

    steps: int
    warmup_steps: int
    # The update counts at which the stages end: cloning, the critic alone, and learning before the policy acts.
    stage_ends: tuple[int, int, int]
    updates_per_step: float
    sizes: Sizes

    def updates_due(self, steps: int) -> int:
        """How many updates belong before real step `steps` + 1."""
        if steps < self.warmup_steps:
            return 0
        return self.stage_ends[-1] + int(self.updates_per_step * (steps - self.warmup_steps))


def make_schedule(
    config: ReplayConfig, spaces: Spaces, time_limit: int | None, start: WarmStart, cloning_updates: int = 0
) -> Schedule:
    assert config.steps is not None
    steps, columns = config.steps, spaces.observation_size + spaces.action_size
    robot = ramp(columns, *_ROBOT_COLUMNS)
    most = blend(*_MOST_UPDATES_PER_STEP, breadth(columns)) if start.policy is None else _FINE_TUNING_UPDATES
    share = 1 if start.policy or config.simulates else ramp(columns, *_UNSIMULATED_COLUMNS)
    least = blend(_LEAST_UNSIMULATED_RATIO, blend(*_LEAST_RATIO, robot), share)
    ratio = float(np.clip(blend(_UNSIMULATED_BUDGET, _UPDATE_BUDGET, share) / steps, least, most))
    if goal_features(spaces).goals:  # each episode shows one goal, so these need steps more than updates
        ratio /= 2
    ratio = config.updates_per_step or ratio
    usual_warmup = 0 if start.datasets else int(np.clip(_WARMUP_SHARE * steps, *_WARMUP_STEPS))
    warmup = min(max(given(config.random_steps, usual_warmup), 0 if start.datasets else 1), steps)
    critic = given(config.critic_updates, WARM_UPDATES // 3 if start.policy or cloning_updates else 0)
    is_warm = bool(start.datasets) or start.model is not None
    offline = given(config.offline_updates, 0 if start.policy else round(ratio * warmup) + is_warm * WARM_UPDATES)
    stage_ends = (cloning_updates, cloning_updates + critic, cloning_updates + critic + offline)
    hidden = hidden_layers(blend(*_WIDTHS, max(robot, ramp(steps, *_LONG_RUN))))
    updates = stage_ends[-1] + int(ratio * (steps - warmup))
    sizes = make_sizes(config, spaces, time_limit, start, hidden, updates, config.tau)
    return Schedule(steps=steps, warmup_steps=warmup, stage_ends=stage_ends, updates_per_step=ratio, sizes=sizes)


def make_sizes(
    config: OnlineConfig,
    spaces: Spaces,
    time_limit: int | None,
    start: WarmStart,
    usual_hidden: tuple[int, ...],
    updates: int,
    tau: float = 1.0,
) -> Sizes:
    hidden, policy = config.hidden or usual_hidden, start.policy
    if start.actor is not None:
        hidden = start.actor.spec.sizes[1:-1] or hidden  # a user's own network does not say
    discount = config.discount if config.discount is not None or policy is None else policy.info.discount
    features = goal_features(spaces)
    looks = 1 if features.goals else _LOOKS_PER_EPISODE  # a goal's reward waits at the episode's end
    usual_discount = 1 - float(np.clip(looks / (time_limit or _USUAL_EPISODE), *_DISCOUNT_GAPS))
    return Sizes(
        features=Features(spaces, features).size if start.actor is None else start.actor.spec.sizes[0],
        actions=spaces.action_size,
        hidden=hidden,
        batch_size=config.batch_size,
        learning_rate=config.learning_rate or _RATE_TIMES_WIDTH / max(*hidden, _WIDTHS[0]),
        rate_decay=config.rate_decay,
        discount=usual_discount if discount is None else discount,
        tau=tau,
        updates=updates,
        parts=config.parts,
    )


def given(value: int | None, otherwise: int) -> int:
    return otherwise if value is None else value
