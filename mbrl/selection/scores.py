"""Summaries of episode returns."""

import re

import numpy as np
from numpy.typing import NDArray

from mbrl_datasets.d4rl_catalogue import LOCOMOTION


def confidence_interval(returns: NDArray[np.floating]) -> tuple[float, float] | None:
    """Student's 95% interval for the mean. One episode gives none."""
    if len(returns) < 2:
        return None
    radius = student_95(len(returns) - 1) * returns.std(ddof=1) / len(returns) ** 0.5
    return float(returns.mean() - radius), float(returns.mean() + radius)


def student_95(degrees: int) -> float:
    """With t = √ν·tan θ, the density is cos^(ν−1) θ. Importing SciPy for this would cost more than an evaluation."""
    angles = np.linspace(0, min(np.pi / 2, 10 / degrees**0.5), 1 << 14)  # nothing lies beyond 10 deviations
    mass = np.append(0, np.cumsum(np.cos((angles[1:] + angles[:-1]) / 2) ** (degrees - 1)))
    return degrees**0.5 * float(np.tan(np.interp(0.95 * mass[-1], mass, angles)))


def d4rl_score(env_id: str | None, mean_return: float) -> float | None:
    """100·(return − random)/(expert − random), for the tasks that D4RL scores."""
    match = re.fullmatch(r"(\w+)(-v\d+)?", (env_id or "").lower())
    if not match or match[1] not in LOCOMOTION:
        return None
    random, expert = LOCOMOTION[match[1]]
    return 100 * (mean_return - random) / (expert - random)
