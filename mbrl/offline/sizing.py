"""The settings that follow the data. Nothing here depends on the clock."""

import math

import numpy as np

from mbrl.algorithms.task import Sizes
from mbrl.config.offline import BCConfig, OfflineConfig
from mbrl_datasets.dataset import Dataset

_SMALL = 6  # feature and action columns
_EPISODES_TO_FILTER = 40
_SHORT_RUN = 1200  # updates, at which the highest rates apply


def offline_sizes(config: OfflineConfig, dataset: Dataset, features: int, updates: int | None = None) -> Sizes:
    """`updates` overrides the config's, when a time limit cuts the run."""
    rows, clones = len(dataset), isinstance(config, BCConfig)
    hidden: tuple[int, ...]
    if features + dataset.spaces.action_size <= _SMALL:
        hidden, usual_updates = (64, 64), round(_SHORT_RUN * config.effort)
    else:
        width = 128 if rows < 500_000 else 256
        hidden = (width,) * (3 if clones else 2)
        usual_updates = int(np.clip(rows / (10 if clones else 16), 3000, 100_000))
    hidden, updates = config.hidden or hidden, updates or config.updates or usual_updates
    # Longer runs can afford calmer rates. Cloning has no moving target to upset.
    calm = min(1.0, (_SHORT_RUN / updates) ** 0.3)
    learning_rate = min(5e-3, 0.32 / max(hidden)) * (2 * calm**0.5 if clones else calm)
    # Values look a quarter of an episode ahead, within the usual limits.
    horizon = float(np.clip(dataset.episode_lengths.max() / 4, 50, 100))
    return Sizes(
        features=features,
        actions=dataset.spaces.action_size,
        hidden=hidden,
        batch_size=config.batch_size,
        learning_rate=config.learning_rate or learning_rate,
        rate_decay=config.rate_decay,
        discount=1 - 1 / horizon if config.discount is None else config.discount,
        tau=config.tau or 0.05 * calm,
        updates=updates,
        # A run of a few thousand updates is over before the usual moving averages have caught up.
        betas=(0.8, 0.99) if config.rate_decay and updates < 5000 else (0.9, 0.999),
    )


def has_better_episodes(dataset: Dataset) -> bool:
    """Whether high returns show better control. If episodes with like starts score alike, they show lucky starts."""
    if dataset.episode_returns is None or len(dataset.episode_starts) < _EPISODES_TO_FILTER:
        return False
    sample = slice(None, None, math.ceil(len(dataset.episode_starts) / 1000))
    returns, starts = (
        dataset.episode_returns[sample],
        dataset.observations[dataset.episode_starts[sample]].astype(float),
    )
    starts = (starts - starts.mean(0)) / (starts.std(0) + 1e-30)
    distances = np.square(starts).sum(1) - 2 * starts @ starts.T  # less a term that is constant along each row
    np.fill_diagonal(distances, np.inf)
    # Unrelated returns differ by twice their variance.
    return bool(np.square(returns - returns[distances.argmin(1)]).mean() > returns.var())


def reward_scaling(dataset: Dataset, discount: float) -> tuple[float, float]:
    """An offset and a scale that bring values to about 10. An offset would change a task that can terminate."""
    assert dataset.rewards is not None
    offset = 0.0 if dataset.terminals.any() else float(dataset.rewards.mean(dtype=np.float64))
    size = math.sqrt(np.square(dataset.rewards - offset, dtype=np.float64).mean())
    return offset, 10 * (1 - discount) / size if size else 1.0
