"""Summaries of episode returns."""

import re

import numpy as np
from numpy.typing import NDArray

from mbrl_datasets.d4rl_catalogue import LOCOMOTION


def confidence_interval(returns: NDArray[np.floating]) -> tuple[float, float] | None:
    """Student's 95% interval for the mean. One episode gives none."""
    from scipy.special import stdtrit

    if len(returns) < 2:
        return None
    radius = stdtrit(len(returns) - 1, 0.975) * returns.std(ddof=1) / len(returns) ** 0.5
    return float(returns.mean() - radius), float(returns.mean() + radius)


def d4rl_score(env_id: str | None, mean_return: float) -> float | None:
    """100·(return − random)/(expert − random), for the tasks that D4RL scores."""
    match = re.fullmatch(r"(\w+)(-v\d+)?", (env_id or "").lower())
    if not match or match[1] not in LOCOMOTION:
        return None
    random, expert = LOCOMOTION[match[1]]
    return 100 * (mean_return - random) / (expert - random)
