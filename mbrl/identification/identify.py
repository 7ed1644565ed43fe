"""From a log to the models that it allows: the best, and draws over structures and weights around it."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy.ndimage import uniform_filter1d
from threadpoolctl import threadpool_limits

from mbrl.identification import blocks
from mbrl.identification.dead_times import with_doubted_dead_times
from mbrl.identification.least_squares import Fit, better
from mbrl.identification.records import Records
from mbrl.identification.recurrence import Array
from mbrl.identification.search import Search, withstands
from mbrl.identification.simulators import Backtest, as_predictors, free_run_error, grown_simulators
from mbrl.identification.system import System

_SEARCH_ROWS, _FINAL_VALUES, _RUNS = 14_000, 40_000, 32
# Of a free run's squared error, over the outputs' variance.
_EXPLAINS_MOST, _EXPLAINS_ALL = 0.25, 1e-3
_FAR_BETTER = 0.5  # a simulator's squared error over a predictor's
# Laxer than the Bayesian criterion, so that intervals allow for the richer models that the log cannot rule out.
_PLAUSIBLE_PRICE, _TEMPERATURE = 4.0, 4.0
_STRUCTURES, _LEAST_WEIGHT = 6, 0.03
_DRAW_WORK, _MOST_DRAWS, _DRAW_ITERATIONS = 3e7, 41, 4  # the work is draws · rows · values
_WIDENING = 1.5  # a structure that was chosen on the same rows makes them look more telling than they are
_FINAL_ITERATIONS = 8
_JOININGS = 3
_LOCAL_ROWS = 100  # over which the noise is of one size


class Identification:
    """Prediction error is unbiased under feedback. Simulation error is better where the model is only approximate.

    Feedback draws a simulator towards minus the inverse of the controller, by the share that noise has in the inputs.
    So a simulator must run far better than the predictor, and under feedback it must leave next to no noise.
    """

    def __init__(self, records: Records, backtest: Backtest, seed: int, threads: int) -> None:
        self._records, self._random, self._threads = records, np.random.default_rng(seed), threads
        self._backtest = backtest
        with self._searching(records.at_most(_SEARCH_ROWS, _RUNS)) as search:
            outputs = range(records.outputs.shape[1])
            families = [search.families(output) for output in outputs]
            linear = [fits[0] for fits in families]
            if len(linear) > 1:
                linear = [blocks.joined([fit.system for fit in linear], search.records), search.coupled()]
            has_feedback = search.records.has_feedback
            simulators = grown_simulators(
                search, better(*linear), _EXPLAINS_MOST, 3 * _EXPLAINS_ALL if has_feedback else math.inf
            )
            self._plausible = self._backtested(simulators) if simulators else {}
            error = free_run_error(self.best) if simulators else math.inf
            if not error < min(_EXPLAINS_ALL, _FAR_BETTER * free_run_error(better(*linear))):
                predictors = _grown_predictors(search, families, linear)
                if has_feedback or not error < _FAR_BETTER * free_run_error(next(iter(predictors))):
                    self._plausible = predictors

    @property
    def best(self) -> Fit:
        return next(iter(self._plausible))

    def _backtested(self, simulators: Sequence[Fit]) -> dict[Fit, float]:
        """One long run shows drift, and many short ones show whether a window of rows can start it."""
        errors = np.array(
            [free_run_error(fit) * self._backtest(*as_predictors(fit, [fit.system])) for fit in simulators]
        )
        return _likely(simulators, -np.log(errors), simulators[int(errors.argmin())])

    @contextlib.contextmanager
    def _searching(self, records: Records) -> Iterator[Search]:
        with threadpool_limits(1), ThreadPoolExecutor(self._threads) as pool, np.errstate(all="ignore"):
            yield Search(records, self._random, pool.map)

    def learn_from_all_rows(self) -> None:
        """Refits each structure. One that diverges is dropped, and a simulator must beat its former self."""
        records = self._records.all_fitted().at_most(_FINAL_VALUES // self._records.outputs.shape[1], _RUNS)
        with self._searching(records) as search:
            spans = [dataclasses.replace(records, span=fit.records.span) for fit in self._plausible]
            fits = search.improved(map(Fit, map(_restarted, self._plausible, spans), spans), _FINAL_ITERATIONS)
            refitted = zip(fits, self._plausible.values(), strict=True)
            if kept := {fit: weight for fit, weight in refitted if _is_sound(fit)}:
                self._plausible = self._backtested([*kept, *self._plausible]) if self.best.system.simulates else kept

    @property
    def affordable_draws(self) -> int:
        return int(min(_DRAW_WORK / (self.best.records.outputs.size * len(self.best.program.values)), _MOST_DRAWS))

    def draws(self, count: int) -> list[Fit]:
        """Predictors: the best, then pairs that lie on either side of a plausible one. They are a bootstrap."""
        # In the order of the golden ratio, any first few of them stand for all.
        shares = (0.25 + 0.618034 * np.arange(count // 2)) % 1
        weights = np.cumsum(list(self._plausible.values()))
        picks = np.searchsorted(weights, shares * weights[-1])
        with self._searching(self.best.records) as search:
            drawn = []
            for at, fit in enumerate(self._plausible):
                chances = (Fit(fit.system, fit.records, chance) for chance in self._chances(fit, (picks == at).sum()))
                refits = search.improved(chances, _DRAW_ITERATIONS)
                systems = [(refit if _is_sound(refit) else fit).system for refit in refits]
                drawn.append(iter(as_predictors(fit, systems if at else [fit.system, *systems])))
        fits = [next(drawn[at]) for at in (0, *np.repeat(picks, 2))][:count]
        return [fit if math.isfinite(fit.misfit) else fits[0] for fit in fits]

    def _chances(self, fit: Fit, pairs: int) -> Iterator[Array]:
        """Errors that the log might as well have had: its own from other times, at the size that they have now."""
        rows = fit.records.fitted
        size = np.sqrt(uniform_filter1d(np.square(fit.errors[rows]), _LOCAL_ROWS, 0).clip(1e-30))
        for shift in (self._random.uniform(0.05, 0.95, pairs) * len(size)).astype(int):
            errors = np.zeros_like(fit.errors)
            errors[rows] = np.roll(fit.errors[rows] / size, shift, 0) * size * _WIDENING
            yield from (errors, -errors)


def _grown_predictors(search: Search, families: Sequence[Sequence[Fit]], linear: Sequence[Fit]) -> dict[Fit, float]:
    """Each output's apart, since each has its own paths and curves, and then together. The best is first."""
    choices = []
    for fits in families:
        ranked = _ranked([seen for fit in fits for seen in search.grown(fit)])
        shown = {tap: max(fit.system.taps[tap].key[1] for fit in fits) for tap in fits[0].system.taps}
        choices.append({with_doubted_dead_times(fit, shown): weight for fit, weight in ranked.items()})
    if len(choices) == 1:
        return choices[0]
    parts = [[[*fits][rank % len(fits)].system for fits in choices] for rank in range(_JOININGS)]
    joined, (apart, coupled) = [blocks.joined(systems, search.records) for systems in parts], linear
    rivals = search.grown(coupled) if better(apart, coupled) is coupled or coupled.misfit < apart.misfit else [coupled]
    return _ranked([*joined, *search.grown(better(*joined), deepens=False), *rivals])


def _is_sound(fit: Fit) -> bool:
    return math.isfinite(fit.misfit) and withstands(fit)


def _ranked(predictors: Sequence[Fit]) -> dict[Fit, float]:
    costs = np.array([fit.cost(fit.independent_rows, _PLAUSIBLE_PRICE) for fit in predictors])
    return _likely(predictors, -costs / _TEMPERATURE, better(*predictors))


def _likely(fits: Sequence[Fit], log_weights: Array, best: Fit) -> dict[Fit, float]:
    """The few that count, with their weights. The best is first."""
    weights = dict(zip(fits, np.exp(log_weights - log_weights.max()).tolist(), strict=True))
    others = sorted((fit for fit in weights if fit is not best), key=lambda fit: -weights[fit])
    return {
        fit: weights[fit] for fit in (best, *others[: _STRUCTURES - 1]) if fit is best or weights[fit] > _LEAST_WEIGHT
    }


def _restarted(fit: Fit, records: Records) -> System:
    """For other runs. Each starts in the state that the fit had where its own rows began most alike."""
    logged, first = (np.hstack([part.outputs, part.inputs]) for part in (fit.records, records))
    distances = (
        np.square(logged[:-1] - first[start]).sum(1) + np.square(logged[1:] - first[start + 1]).sum(1)
        for start in records.starts
    )
    starts = fit.program.trace(fit.program.states)[[distance.argmin() for distance in distances]].T
    return dataclasses.replace(fit.system, starts=dict(zip(fit.program.states, starts, strict=True)))
