"""Spends a few real episodes on finding the best policy: successive halving (Karnin et al., 2013) on common seeds."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from mbrl.selection.scores import confidence_interval

# Takes a policy's name and the numbers of the episodes to run, and gives their returns.
Play = Callable[[str, range], Sequence[float]]


def successive_halving(names: Sequence[str], budget: int, play: Play) -> dict[str, list[float]]:
    """Each policy's returns, best first. Every round shares episodes among those left, and drops the worse half.

    Episode i is the same for all, so luck in the starts cancels. Ties go to the earlier name.
    """
    returns: dict[str, list[float]] = {name: [] for name in names}
    ranked, left = list(names), len(names)
    while 1 < left <= budget:
        each, played = max(1, budget // (math.ceil(math.log2(left)) * left)), len(returns[ranked[0]])
        for name in ranked[:left]:
            returns[name] += play(name, range(played, played + each))
        ranked[:left] = sorted(ranked[:left], key=lambda name: -sum(returns[name]))
        budget, left = budget - each * left, math.ceil(left / 2)
    return {name: returns[name] for name in ranked}


def real_verdict(returns: Mapping[str, Sequence[float]]) -> str:
    """On the first two policies, by the episodes that both ran."""
    (winner, own), (second, other), *_ = returns.items()
    gains = np.subtract(own[: len(other)], other)
    interval = confidence_interval(gains)
    count = f"{len(gains)} shared real episode{'s' * (len(gains) > 1)}"
    said = f"Chose {winner}: over {count} it leads {second} by {gains.mean():+.4g}"
    if interval is None:
        return f"{said}, which may be luck."
    said += f" (95% interval {interval[0]:+.4g} to {interval[1]:+.4g})"
    return f"{said}." if interval[0] > 0 else f"{said}, which is too close to call."
