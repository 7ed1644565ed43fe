"""Linear structure: the order of each path from an input, its dead time, and the model of the noise.

An output is a sum of blocks. Each is a chain of states in observer form, whose first is its head. The noise has a
block of its own, as in a Box-Jenkins model, so that drift under feedback is not taken for the plant's response.
"""

import dataclasses
import functools
import operator
from collections.abc import Iterator, Sequence

import numpy as np

from mbrl.identification.least_squares import Fit
from mbrl.identification.records import Records
from mbrl.identification.system import NOISE, ONE, RECENT, Signal, System, is_noise, is_plant, of

_COMMON = -2  # the block that all inputs share; an input's own has its number
_SLOW_STATE, _SLOW_LEAKS = 10, (0.002, 0.2)  # a slow new state starts this much quicker than its output moves
_FIRST_LEAK = 0.02  # the least, for a block that must be stable by itself
_NOISE_LAGS, _LAGS_PER_RUN = (1, 3, 9, 27, 81), 10
_HIGHEST_ORDER = 8
_AGES_AT_ONCE, _MOST_AGES = 5, 10


def first_order(records: Records, outputs: Sequence[int]) -> System:
    """Each output reads all of these. It starts as "nothing changes", whose prediction is stable for any plant."""
    system, columns = System(), range(records.inputs.shape[1])
    shared = [*(of("state", output, _COMMON, 0) for output in outputs), *(of("residual", at) for at in outputs), ONE]
    for output in outputs:
        head, total, residual = of("state", output, _COMMON, 0), of("sum", output), of("residual", output)
        links = [(total, head), (of("output", output), total), (residual, of("error", output))]
        for column in columns:
            tap = of("tap", output, column)
            links += [(tap, of("input", column, 0)), (tap.as_role("drive"), tap)]
        sources = [*shared, *(of("drive", output, column) for column in columns)]
        free = {(head.as_role("change"), source): float(source == residual) for source in sources}
        system |= System({head: records.outputs[records.starts, output]}, free, dict.fromkeys(links, 1.0))
    return system


def stabilised(system: System) -> System:
    """A first-order model that no residual corrects, and that must therefore be stable."""
    leaks = [(head.as_role("change"), head) for head in system.starts]
    stable = System(free={edge: float(np.clip(system.free[edge], -1, -_FIRST_LEAK)) for edge in leaks})
    return system.without(edge for edge in system.free if edge[1].role == "residual") | stable


def separated(system: System, columns: Sequence[int]) -> System:
    """The same first-order model of one output, with a lag of their own for these inputs."""
    (output,) = system.outputs
    common = of("state", output, _COMMON, 0)
    change = common.as_role("change")
    for column in columns:
        head, drive = of("state", output, column, 0), of("drive", output, column)
        free = {head: system.free[change, common], drive: system.free[change, drive]}
        system = system.without([(change, drive)]) | System(
            {head: 0 * system.starts[common]},
            {(head.as_role("change"), source): weight for source, weight in free.items()},
            {(of("sum", output), head): 1.0},
        )
    return system


def with_noise(system: System, records: Records) -> System:
    """Foresees each output's residual by a bank of lags, quick to drifting, over all outputs' residuals.

    It is generous from the start, so that no state of the plant is ever added to serve the noise.
    """
    longest = max((records.stops - records.starts).max() / _LAGS_PER_RUN, _NOISE_LAGS[0])
    sources = [of("residual" if at in system.outputs else "error", at) for at in range(records.outputs.shape[1])]
    for output in system.outputs:
        residual = of("residual", output)
        for position, lag in enumerate(lag for lag in _NOISE_LAGS if lag <= longest):
            state = of("state", output, NOISE, position)
            change = state.as_role("change")
            fixed = {(change, state): -1 / lag, (residual, state): 1.0, (of("output", output), state): 1.0}
            system |= System({state: np.zeros(len(records.stops))}, {(change, at): 0.0 for at in sources}, fixed)
    return system


def with_stable_noise(system: System) -> System:
    """Drift may be fitted as just past a random walk, which would grow without end in a simulation."""
    states = [state for state in system.starts if is_noise(state)]
    edges = [[(to.as_role("change"), of("residual", source.key[0])) for source in states] for to in states]
    kept = np.diag([1 + system.fixed[state.as_role("change"), state] for state in states])
    weights, share = np.array([[system.free[edge] for edge in row] for row in edges]), 1.0
    while np.abs(np.linalg.eigvals(kept + share * weights)).max() >= 1:
        share *= 0.998
    return system | System(free={edge: share * system.free[edge] for row in edges for edge in row})


def simulator(system: System) -> System:
    """The plant alone, to be judged by its error in a free run."""
    unheard = [edge for edge in system.edges if any(is_noise(end) or end.role == "residual" for end in edge)]
    starts = {state: start for state, start in system.starts.items() if not is_noise(state)}
    links = {(of("residual", output), of("error", output)): 1.0 for output in system.outputs}
    return dataclasses.replace(system.without(unheard), starts=starts, simulates=True) | System(fixed=links)


def joined(parts: Sequence[System], records: Records) -> Fit:
    """Each output's noise model now reads the others' residuals, in place of the stand-ins for their errors."""
    whole = functools.reduce(operator.or_, parts)
    across = [edge for edge in whole.free if edge[1].role == "error"]
    exact = System(free={(target, source.as_role("residual")): 0.0 for target, source in across})
    return Fit(whole.without(across) | exact, records).improved()


def delayed(system: System, tap: Signal, age: int) -> System:
    return system.without([(tap, system.taps[tap])]) | System(fixed={(tap, of("input", tap.key[1], age)): 1.0})


def deepened(system: System, head: Signal, pole: float) -> System:
    """The same model, with one more state at the end of a block's chain."""
    length = sum(state.key[:2] == head.key[:2] for state in system.starts)
    state = of("state", *head.key[:2], length)
    change = state.as_role("change")
    free = [(change, source) for source in system.sources(head.as_role("change")) if source != ONE]
    free = [(change, source) for change, source in free if source.role != "state" or is_plant(source)]
    free += dict.fromkeys((target, state) for target, _ in system.free if target.role == "into")
    chain = {(of("change", *head.key[:2], length - 1), state): 1 - pole, (change, state): pole - 1}
    return system | System({state: 0 * system.starts[head]}, dict.fromkeys(free, 0.0), chain)


def lengthened(system: System, head: Signal, drive: Signal) -> System:
    """The same model, with a few more of an input's earlier values in reach. Unlike a lag, they cannot resonate."""
    held = [state for state in system.starts if state.key[:3] == (head.key[0], RECENT, drive.key[1])]
    readers = dict.fromkeys([head.as_role("change"), *(target for target, _ in system.free if target.role == "into")])
    for age in range(len(held), len(held) + _AGES_AT_ONCE):
        held.append(state := of("state", head.key[0], RECENT, drive.key[1], age))
        shift = {(state.as_role("change"), held[-2] if age else drive): 1.0, (state.as_role("change"), state): -1.0}
        system |= System({state: 0 * system.starts[head]}, {(reader, state): 0.0 for reader in readers}, shift)
    return system


def deeper(system: System, records: Records, lengthens: bool = False) -> Iterator[System]:
    """Each way to add one state, and if it `lengthens`, each way to read more of an input's past."""
    speeds = (records.outputs - records.delayed(records.outputs, 1)).std(0)
    for head in system.heads:
        output, block, _ = head.key
        drives = [source for source in system.sources(head.as_role("change")) if source.role == "drive"]
        for drive in drives if lengthens and system.kinds else ():
            if of("state", output, RECENT, drive.key[1], _MOST_AGES - 1) not in system.starts:
                yield lengthened(system, head, drive)
        if of("state", output, block, _HIGHEST_ORDER - 1) in system.starts:
            continue
        pole = 1 - float(np.clip(_SLOW_STATE * speeds[output], *_SLOW_LEAKS))
        yield from (quick := deepened(system, head, 0.0), slow := deepened(system, head, pole))
        # A second lag, or an inverse response, passes for dead time in a model that lacks the state for it.
        for tap in (drive.as_role("tap") for drive in drives):
            if age := system.taps[tap].key[1]:
                yield delayed(slow, tap, 0)
                yield from [delayed(quick, tap, age - 1)] * (age > 1)
