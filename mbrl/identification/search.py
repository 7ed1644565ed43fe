"""Grows models from first order, one state or unit at a time, for as long as the log pays for it."""

import dataclasses
import math
from collections.abc import Callable, Iterable

import numpy as np

from mbrl.identification import blocks
from mbrl.identification.curves import curvier
from mbrl.identification.dead_times import with_dead_times
from mbrl.identification.least_squares import Fit, better
from mbrl.identification.records import Records
from mbrl.identification.system import System

Map = Callable[..., Iterable[Fit]]

# Shares of the squared error.
_CLEAR_GAIN = 0.03  # a state that gains less waits until the curves have had their turn
_RIVALS = 0.03  # how far a model may trail the best, and still be pursued
_PREDICTION_TOLERANCE, _SIMULATION_TOLERANCE = 1e-4, 1e-3
_STRESS = 1.5
_MOST_STEPS, _MOST_FAILURES = 14, 2
_TRIAL_ROWS = 30_000  # iterations · rows
_TRIAL, _POLISH = 4, 30  # iterations


def withstands(fit: Fit) -> bool:
    """False for a simulator that larger inputs blow up. A spare mode can hide in a log, and wake just beyond it."""
    if not fit.system.simulates:
        return True
    harder = dataclasses.replace(fit.records, inputs=_STRESS * fit.records.inputs)
    return math.isfinite(Fit(fit.system, harder).misfit)


class Search:
    def __init__(self, records: Records, random: np.random.Generator, map: Map) -> None:
        self.records, self._random, self._map = records, random, map

    def improved(self, fits: Iterable[Fit], iterations: int = _POLISH) -> list[Fit]:
        def improve(fit: Fit) -> Fit:
            tolerance = _SIMULATION_TOLERANCE if fit.system.simulates else _PREDICTION_TOLERANCE
            with np.errstate(all="ignore"):  # a trial step may diverge
                return fit.improved(iterations, tolerance)

        return list(self._map(improve, fits))

    def start(self, system: System) -> Fit:
        return with_dead_times(self.improved([Fit(system, self.records)])[0], anywhere=True)

    def _finalists(self, fit: Fit, systems: Iterable[System]) -> list[Fit]:
        """Of these changes to `fit`, the cheapest and the closest after a few iterations, fully fitted.

        The first is the one to go on from: the cheapest if it pays, and otherwise the closest.
        """
        rows, iterations = fit.independent_rows, np.clip(_TRIAL_ROWS // self.records.outputs.size, _TRIAL, _POLISH)
        trials = sorted(
            self.improved((Fit(system, fit.records) for system in systems), int(iterations)),
            key=lambda trial: trial.cost(rows),
        )
        finalists = [*trials[:1], *sorted(trials[1:], key=lambda trial: trial.misfit)[:1]]
        options = self.improved(finalists)
        return sorted(options, key=lambda option: (min(option.cost(rows), fit.cost(rows)), option.misfit))

    def linear(self, fit: Fit, most_added: int = _MOST_STEPS) -> Fit:
        """Adds the states that clearly pay."""
        for _ in range(most_added if math.isfinite(fit.misfit) else 0):
            if not (options := self._finalists(fit, blocks.deeper(fit.system, self.records))):
                break
            grown = with_dead_times(options[0])
            if better(fit, grown) is fit or not grown.misfit < fit.misfit - _CLEAR_GAIN:
                break
            fit = grown
        return fit

    def grown(self, fit: Fit, deepens: bool = True) -> list[Fit]:
        """Adds whichever state or unit pays best, until a few in a row have not paid.

        Returns every predictor on the way, or the simulators that paid. A simulator could follow the log's drift, so
        it must gain with the held-out rows counted too.
        """
        simulates, scored = fit.system.simulates, fit.records.held | fit.records.fitted
        seen, paid, failures = [fit], [fit], 0
        for _ in range(_MOST_STEPS if math.isfinite(fit.misfit) else 0):
            is_stuck = failures > 0  # an input's earlier values gain fast, but crowd out the states that explain more
            deeper = blocks.deeper(fit.system, fit.records, lengthens=simulates and is_stuck) if deepens else ()
            if not (options := self._finalists(fit, [*curvier(fit, self._random), *deeper])):
                break
            options = [option for option in options if withstands(option)] or options
            fit = with_dead_times(options[0])
            seen += [fit, *options[1:]]
            gains = not simulates or fit.misfit_on(scored) < paid[-1].misfit_on(scored) - _CLEAR_GAIN
            pays = gains and better(paid[-1], fit) is fit and withstands(fit)
            paid, failures = ([*paid, fit], 0) if pays else (paid, failures + 1)
            if failures == _MOST_FAILURES + simulates:
                break
        return paid if simulates else seen

    def families(self, output: int) -> list[Fit]:
        """One output's linear models that are worth growing, best first.

        A stable plant is best fitted apart from its noise. Only one that its residuals correct can be unstable.
        """
        records = self.records
        corrected = self.start(blocks.first_order(records, [output])).system
        starts = [self.start(blocks.with_noise(plant, records)) for plant in (blocks.stabilised(corrected), corrected)]
        if columns := range(min(records.actions, records.inputs.shape[1] - 1)):
            starts.append(self.start(blocks.separated(starts[0].system, columns)))
        fits = sorted(map(self.linear, starts), key=lambda fit: fit.cost(fit.independent_rows))
        return [fit for fit in fits if fit.misfit <= fits[0].misfit + _RIVALS]

    def coupled(self) -> Fit:
        """A linear model in which the outputs move one another, as the states of one machine do."""
        plant = self.start(blocks.first_order(self.records, range(self.records.outputs.shape[1]))).system
        return self.linear(self.start(blocks.with_noise(plant, self.records)))
