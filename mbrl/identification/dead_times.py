"""Finds the age at which each output reads each input."""

import math
from collections.abc import Mapping

from mbrl.identification.blocks import delayed
from mbrl.identification.least_squares import Fit, better
from mbrl.identification.system import Signal, System, of

_SCANS = 4
_NEARBY = 4  # rows
_RESTORED = 3  # ages to try


def with_dead_times(fit: Fit, anywhere: bool = False) -> Fit:
    """Moves one at a time, until none moves. Without `anywhere`, each only by a few rows, or to zero."""
    for _ in range(_SCANS if math.isfinite(fit.misfit) else 0):
        before = fit
        for tap in fit.system.taps:
            if (age := _likeliest(fit, tap, anywhere)) is not None:
                fit = better(fit, Fit(delayed(fit.system, tap, age), fit.records).improved(10, 1e-3))
        if fit is before:
            break
    return fit


def with_doubted_dead_times(fit: Fit, shown: Mapping[Signal, int]) -> Fit:
    """Restores a dead time that simpler models have `shown`, if that fits better.

    Further states can imitate it by an inverse response, which must not win merely by saving its price.
    """
    for tap, source in fit.system.taps.items():
        ages = () if source.key[1] else range(shown[tap], 0, -1)[:_RESTORED]
        late = (Fit(delayed(fit.system, tap, age), fit.records).improved() for age in ages)
        fit = min((fit, *late), key=lambda option: option.misfit)
    return fit


def _likeliest(fit: Fit, tap: Signal, anywhere: bool) -> int | None:
    """By the score test, or None if it is the present age."""
    system, (column, present) = fit.system, fit.system.taps[tap].key
    ages = [age for age in range(fit.records.longest_delay + 1) if anywhere or abs(age - present) <= _NEARBY or not age]
    edges = [edge for edge in system.free if edge[1] == tap.as_role("drive")]
    groups = [[(target, of("input", column, age)) for target, _ in edges] for age in ages]
    wide = system | System(free={edge: 0.0 for group in groups for edge in group})
    gains = Fit(wide, fit.records).gains(groups, edges)
    gains[0] += System.DELAY_SIZE * math.log(fit.independent_rows) / 2  # half the price, as the test is approximate
    return None if (age := ages[gains.argmax()]) == present else age
