"""Models that are fitted by their error in a free run."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np

from mbrl.identification import blocks
from mbrl.identification.least_squares import Fit, better
from mbrl.identification.records import Records
from mbrl.identification.recurrence import Array
from mbrl.identification.search import Search
from mbrl.identification.system import System, is_noise

# A predictor's squared error when it is started from a window anywhere in the log and run freely, as it will be used.
Backtest = Callable[[Fit], float]

_FEW_ROWS = 200  # independent ones
_SPANS_PER_CORRELATION = 20
_GROWTH_VALUES, _MOST_GROWTHS = 30_000, 6
_SHORT_LOG = 3000
_FIRST_ROWS = 10


def grown_simulators(search: Search, predictor: Fit, most_error: float, goal: float) -> list[Fit]:
    """The outcomes of several growths, since each is greedy.

    There are none if a linear one has over `most_error`, or answers a step against the predictor, as one that has
    learned the controller does. There are none either if two growths fall short of `goal`.
    """
    records = search.records
    start = small = search.linear(search.start(blocks.simulator(predictor.system)))
    if records.outputs.shape[1] == 1:  # prediction often takes more states than simulation needs
        first = blocks.stabilised(search.start(blocks.first_order(records, [0])).system)
        small = search.linear(search.start(blocks.simulator(first)), most_added=1)
        start = better(start, search.linear(small))
    if not (free_run_error(start) < most_error and _first_response(start) @ _first_response(predictor) > 0):
        return []
    ways = [(start, True)]
    if start.independent_rows < _FEW_ROWS:
        # Errors that wander this slowly say little about the form of a plant, but their changes say more.
        # Spare states could learn them by heart, so the curves get their turn first.
        span = math.ceil(records.fitted.sum() / start.independent_rows / _SPANS_PER_CORRELATION)
        changes = Fit(small.system, dataclasses.replace(records, span=span)).improved()
        ways = [(changes, False), (changes, False), (start, True), (changes, True), (changes, False)]
    simulators: list[Fit] = []
    for growth in range(max(len(ways), min(_GROWTH_VALUES // records.outputs.size, _MOST_GROWTHS))):
        paid = search.grown(*ways[growth % len(ways)])[1:] or [start]
        simulators += paid[-1:] if len(ways) == 1 else paid[::-2][:3]
        reached = min(map(free_run_error, simulators))
        if growth and reached > goal:
            return []
        if growth and len(records.outputs) > _SHORT_LOG and reached > free_run_error(start) / 2:
            break
    return list(dict.fromkeys(simulators))


def free_run_error(fit: Fit) -> float:
    """Squared, over the variance, as a geometric mean over the outputs. The worse of the fitted and held-out rows'."""
    run = Fit(blocks.simulator(fit.system), dataclasses.replace(fit.records, span=0))
    held = run.misfit_on(run.records.held) if run.records.held.any() else -math.inf
    return math.exp(min(max(run.misfit, held) / run.errors.shape[1], 100))


def as_predictors(fit: Fit, systems: Sequence[System]) -> list[Fit]:
    """Systems of the fit's structure, fit to be run with noise. A simulator's get a model of what it leaves."""
    records = dataclasses.replace(fit.records, span=0)
    if fit.system.simulates and systems:
        plant = System(fit.system.starts, {}, fit.system.edges, fit.system.kinds)
        whole = Fit(blocks.with_noise(plant, records), records).improved(10, 1e-3).system
        starts = {state: start for state, start in whole.starts.items() if is_noise(state)}
        noise = System(starts, whole.free, whole.without(plant.fixed).fixed)
        systems = [dataclasses.replace(system, simulates=False) | noise for system in systems]
    stable = [Fit(blocks.with_stable_noise(system), records) for system in systems]
    return [one if math.isfinite(one.misfit) else Fit(raw, records) for one, raw in zip(stable, systems, strict=True)]


def _first_response(fit: Fit) -> Array:
    """Of the outputs to a step in each action, as one vector."""
    logged, rows = fit.records, _FIRST_ROWS + fit.records.longest_delay
    sizes = np.eye(logged.actions + 1, logged.inputs.shape[1], -1)  # the first run has no step
    inputs = np.concatenate(sizes[:, None] * (np.arange(rows) > 0)[:, None])
    outputs, every = np.zeros((len(inputs), logged.outputs.shape[1])), np.ones(len(inputs), bool)
    test = Records(outputs, inputs, every, every, rows * np.arange(1, len(sizes) + 1), logged.actions, 0)
    system = blocks.simulator(fit.system)
    at_rest = dataclasses.replace(system, starts=dict.fromkeys(system.starts, np.zeros(len(sizes))))
    errors = Fit(at_rest, test).errors.reshape(len(sizes), -1)
    return (errors[0] - errors[1:]).ravel()
