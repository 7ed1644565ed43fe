"""The settings that follow the data. Nothing here depends on the clock."""

import math
from collections.abc import Mapping

import msgspec
import numpy as np

from mbrl.algorithms.task import Sizes
from mbrl.config.offline import OfflineConfig
from mbrl.config.sizing import Choice, blend, breadth, hidden_layers, ramp
from mbrl_datasets.dataset import Dataset

# Pairs are for the narrowest tasks, and for wide ones.
_WIDTHS = (64, 128)  # the smallest that reach the best scores on Pendulum and on locomotion
_WIDENING_ROWS = (250_000, 1_000_000)  # over which a wide task's layers double, to the published size
_CLONE_DEPTHS = (2, 3)  # a clone of an expert robot must be exact, and its updates are cheap
_SHORT_RUN = 1200  # updates; enough for Pendulum, and the length at which the highest rates apply
_ROWS_PER_UPDATE, _ROWS_PER_CLONE_UPDATE = 16, 10  # 16 and 26 passes over the log
_WIDE_UPDATES = (3000, 100_000)  # fewer cannot carry values along a robot's episode, and more take too long
_CALMING = 0.3  # rates fall with this power of the run's length, which meets the published ones near a million updates
_MOST_RATE, _RATE_TIMES_WIDTH = 5e-3, 0.32  # Adam moves a layer's output in proportion to its width
_MOST_TAU = 0.05  # lets a short run's targets look a whole horizon ahead
_LOOKS_PER_EPISODE, _HORIZONS = 4, (50, 100)  # the usual discounts, 0.98 to 0.99
# A run of a few thousand updates is over before Adam's usual moving averages have caught up.
_SHORT_BETAS, _USUAL_BETAS, _BETA_UPDATES = (0.8, 0.99), (0.9, 0.999), (3000, 8000)
_FEWEST_UPDATES = 10  # whatever the time limit
_EPISODES_TO_FILTER = 40  # so that the best quarter still holds ten
_COMPARED_EPISODES = 1000


def usual_size(config: OfflineConfig, dataset: Dataset) -> dict[str, Choice]:
    rows, columns = len(dataset), dataset.spaces.observation_size + dataset.spaces.action_size
    wide, clones, reason = breadth(columns), not config.needs_rewards, f"for {columns} columns and {rows:,} rows"
    width = blend(_WIDTHS[0], _WIDTHS[1] * 2 ** ramp(rows, *_WIDENING_ROWS), wide)
    passes = np.clip(rows / (_ROWS_PER_CLONE_UPDATE if clones else _ROWS_PER_UPDATE), *_WIDE_UPDATES)
    horizon = float(np.clip(dataset.episode_lengths.max() / _LOOKS_PER_EPISODE, *_HORIZONS))
    return {
        "updates": Choice(round(blend(_SHORT_RUN * config.effort, passes, wide)), reason),
        "hidden": Choice(hidden_layers(width, blend(*_CLONE_DEPTHS, wide) if clones else 2), reason),
        "discount": Choice(1 - 1 / horizon, "looks a quarter of an episode ahead, within 0.98 to 0.99"),
    }


def usual_rates(config: OfflineConfig, updates: int, hidden: tuple[int, ...]) -> dict[str, Choice]:
    """Longer runs can afford calmer rates. Cloning has no moving target to upset, so it takes bolder ones."""
    calm = min(1.0, (_SHORT_RUN / updates) ** _CALMING)
    rate = min(_MOST_RATE, _RATE_TIMES_WIDTH / max(hidden)) * (calm if config.needs_rewards else 2 * calm**0.5)
    return {
        "learning_rate": Choice(rate, "lower for wider layers and longer runs"),
        "tau": Choice(_MOST_TAU * calm, "lower for longer runs"),
    }


def fill(
    config: OfflineConfig, dataset: Dataset, features: int, suited: Mapping[str, Choice], share: float = 1.0
) -> tuple[OfflineConfig, Sizes, dict[str, str]]:
    """The config with nothing left to follow the data, its sizes, and why each value was chosen.

    `suited` values go before the usual ones, and time allows `share` of the updates.
    """
    values, reasons = msgspec.structs.asdict(config), {}

    def take(choices: Mapping[str, Choice]) -> None:
        for name, choice in choices.items():
            if values[name] is None:
                values[name], reasons[name] = choice

    take(usual_size(config, dataset) | dict(suited))
    if share != 1:
        values["updates"] = max(_FEWEST_UPDATES, int(values["updates"] * share))
        reasons["updates"] = "to fit the time limit"
    take(usual_rates(config, values["updates"], values["hidden"]))
    length = ramp(values["updates"], *_BETA_UPDATES) if config.rate_decay else 1
    first, second = (round(blend(*ends, length), 6) for ends in zip(_SHORT_BETAS, _USUAL_BETAS, strict=True))
    shared = ("hidden", "batch_size", "learning_rate", "rate_decay", "discount", "tau", "updates")
    sizes = Sizes(
        features=features,
        actions=dataset.spaces.action_size,
        betas=(first, second),
        parts=config.parts,
        **{name: values[name] for name in shared},
    )
    take(config.following(sizes))
    return type(config)(**values), sizes, {name: why for name, why in reasons.items() if name not in config.unused}


def has_better_episodes(dataset: Dataset) -> bool:
    """Whether high returns show better control. If episodes with like starts score alike, they show lucky starts."""
    if dataset.episode_returns is None or len(dataset.episode_starts) < _EPISODES_TO_FILTER:
        return False
    sample = slice(None, None, math.ceil(len(dataset.episode_starts) / _COMPARED_EPISODES))
    returns, starts = (
        dataset.episode_returns[sample],
        dataset.observations[dataset.episode_starts[sample]].astype(float),
    )
    starts = (starts - starts.mean(0)) / (starts.std(0) + 1e-30)
    distances = np.square(starts).sum(1) - 2 * starts @ starts.T  # less a term that is constant along each row
    np.fill_diagonal(distances, np.inf)
    # Unrelated returns differ by twice their variance.
    return bool(np.square(returns - returns[distances.argmin(1)]).mean() > returns.var())
