"""Nonlinear structure, one unit at a time.

A curve is a sum of units between two nodes. Each input and output has one from the start, as in Hammerstein and
Wiener models. Others lead from a signal, or a mix of them, to the changes of the states, as friction or a spring does.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mbrl.identification.least_squares import Fit
from mbrl.identification.recurrence import BENT, CUBIC, SATURATING, Array
from mbrl.identification.system import ONE, Edge, Signal, System, is_plant, of

_ENDS = {"tap": "drive", "sum": "output", "into": "outof"}
_SAMPLED_ROWS = 2000
_PROPOSALS = 18
_SURE = 0.01  # of the squared error
_SHARPNESS = (0.7, 20.0)  # for each deviation
_CUBIC_SLOPE, _SWITCH_SLOPE = 0.5, 20.0


class Proposal(NamedTuple):
    addition: System
    links: list[Edge]  # zero for now, so the model is unchanged


def curvier(fit: Fit, random: np.random.Generator) -> Iterator[System]:
    """For each way to add one unit, the most promising of a few drawn at random, if it promises more than chance."""
    if not math.isfinite(fit.misfit):
        return
    ways = [_on_curves(fit, sources, random) for role in _ENDS if (sources := fit.system.nodes(role))]
    single, switches = list(_new_curves(fit, False, random)), 2 * len(fit.system.outputs)
    for way in (*ways, single[:switches], single[switches:], _new_curves(fit, True, random)):
        proposals, wide = list(way), fit.system
        for addition, links in proposals:
            wide |= System({}, dict.fromkeys(links, 0.0), addition.without(links).edges, addition.kinds)
        gains = Fit(wide, fit.records).gains([proposal.links for proposal in proposals])
        if gains.max() > min(len(proposals[0].links) + math.log(fit.independent_rows), _SURE * fit.independent_rows):
            yield fit.system | proposals[gains.argmax()].addition


def _sample(fit: Fit, signals: Sequence[Signal]) -> Array:
    rows = fit.program.trace(signals)[fit.records.fitted]
    return rows[:: len(rows) // _SAMPLED_ROWS + 1]


def _unit(name: Signal, source: Signal, values: Array, random: np.random.Generator) -> System:
    kind = int(random.choice([SATURATING, CUBIC, BENT]))
    slope = _CUBIC_SLOPE if kind == CUBIC else np.exp(random.uniform(*np.log(_SHARPNESS)))
    slope *= random.choice([-1, 1]) / (values.std() or 1)
    shift = -slope * np.quantile(values, random.uniform(0.05, 0.95))
    return System(free={(name, source): slope, (name, ONE): shift}, kinds={name: kind})


def _name(role: str, system: System, number: int) -> Signal:
    return of(role, *system.outputs, len(system.kinds), number)


def _on_curves(fit: Fit, sources: Sequence[Signal], random: np.random.Generator) -> Iterator[Proposal]:
    sample = _sample(fit, sources)
    for number in range(_PROPOSALS):
        source, name = sources[at := number % len(sources)], _name("unit", fit.system, number)
        link = (source.as_role(_ENDS[source.role]), name)
        yield Proposal(_unit(name, source, sample[:, at], random) | System(free={link: 0.0}), [link])


def _new_curves(fit: Fit, mixes: bool, random: np.random.Generator) -> Iterator[Proposal]:
    """On an output's level or rate, or with `mixes` on a combination of all signals that is fitted too."""
    system, edges = fit.system, fit.system.edges
    signals = [*system.starts, *system.nodes("tap")]
    sample = _sample(fit, signals)
    mean, std = sample.mean(0), np.where(sample.std(0) > 0, sample.std(0), 1)
    variances, axes = np.linalg.eigh(np.cov((sample / std).T))
    whitening = (axes / np.sqrt(variances.clip(1e-10)))[:, variances > 1e-10].T / std
    whites = [_name("white", system, number) for number in range(len(whitening))]

    def centred(node: Signal, direction: Array) -> System:
        weights = zip([*signals, ONE], [*direction, -direction @ mean], strict=True)
        return System(fixed={(node, signal): weight for signal, weight in weights if weight})

    def summed(nodes: Sequence[Signal]) -> Array:
        feeding = [signal.as_role("drive") if signal.role == "tap" else signal for signal in signals]
        return np.array([sum(edges.get((node, signal), 0) for node in nodes) for signal in feeding], float)

    directions = []
    for output in system.outputs:
        rate = summed([head.as_role("change") for head in system.heads if head.key[0] == output])
        directions += [summed([of("sum", output), of("output", output)]), rate]
    basis = System()
    for white, direction in zip(whites, whitening, strict=True):
        basis |= centred(white, direction)
    changes = [state.as_role("change") for state in system.starts if is_plant(state)]
    for number in range(len(directions) + _PROPOSALS):
        into, name, outof = (_name(role, system, number) for role in ("into", "unit", "outof"))
        direction = directions[number % len(directions)]
        if mixes and number % 3:
            single = np.eye(len(signals))[random.integers(len(signals))]
            direction = single if number % 3 == 1 else random.normal(size=len(whitening)) @ whitening
        direction = direction / ((sample @ direction).std() or 1)
        entry = centred(into, direction)
        if mixes:
            weights = np.linalg.lstsq(whitening.T, direction)[0]
            entry = basis | System(free={(into, white): weight for white, weight in zip(whites, weights, strict=True)})
        links = [(change, outof) for change in changes]
        unit = _unit(name, into, (sample - mean) @ direction, random)
        if not mixes and number < len(directions):  # dry friction is common, and too narrow to find by chance
            unit = System(free={(name, into): _SWITCH_SLOPE, (name, ONE): 0.0}, kinds={name: SATURATING})
        yield Proposal(entry | unit | System(free=dict.fromkeys(links, 0.0) | {(outof, name): 1.0}), links)
