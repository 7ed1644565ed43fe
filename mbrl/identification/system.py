"""A state-space model as a small graph of weighted sums, so that any structure costs only the weights that it has.

    state′ = state + change(state, inputs, error),   output = h(state),   error = measured − output

With the errors it predicts one step ahead, and its errors are the noise. Without them it simulates.
"""

import dataclasses
import graphlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from mbrl.identification.records import Records
from mbrl.identification.recurrence import LINEAR, Array, Indices, Wiring, advance


class Signal(NamedTuple):
    """Of a `state` or its `change`, the key is (output, block, position). Of an `input`, it is (column, age)."""

    role: str
    key: tuple[Any, ...] = ()

    def as_role(self, role: str) -> "Signal":
        return Signal(role, self.key)


Edge = tuple[Signal, Signal]  # to, from

ONE = Signal("one")
NOISE, RECENT = -1, -3  # the block that only errors drive, and the one that holds an input's earlier values


def of(role: str, *key: Any) -> Signal:
    return Signal(role, key)


def is_noise(signal: Signal) -> bool:
    return signal.role in ("state", "change") and signal.key[1] == NOISE


def is_plant(state: Signal) -> bool:
    return state.key[1] not in (NOISE, RECENT)


@dataclass(frozen=True, eq=False)
class System:
    starts: Mapping[Signal, Array] = field(default_factory=dict)  # each state's first value in each run
    free: Mapping[Edge, float] = field(default_factory=dict)
    fixed: Mapping[Edge, float] = field(default_factory=dict)
    kinds: Mapping[Signal, int] = field(default_factory=dict)  # of the nodes that are not linear
    simulates: bool = False

    DELAY_SIZE: ClassVar[int] = 2  # a dead time costs what a state does, since either can pass for the other

    def __or__(self, other: "System") -> "System":
        starts, kinds = {**self.starts, **other.starts}, {**self.kinds, **other.kinds}
        return System(starts, {**self.free, **other.free}, {**self.fixed, **other.fixed}, kinds, self.simulates)

    def without(self, edges: Iterable[Edge]) -> "System":
        gone = set(edges)
        free, fixed = ({edge: w for edge, w in part.items() if edge not in gone} for part in (self.free, self.fixed))
        return dataclasses.replace(self, free=free, fixed=fixed)

    @property
    def edges(self) -> dict[Edge, float]:
        return {**self.fixed, **self.free}

    @property
    def heads(self) -> list[Signal]:
        """The first state of each of the plant's blocks."""
        return [state for state in self.starts if is_plant(state) and not state.key[2]]

    def sources(self, node: Signal) -> list[Signal]:
        """Of the free edges into it."""
        return [source for target, source in self.free if target == node]

    def nodes(self, role: str) -> list[Signal]:
        return sorted({target for target, _ in (*self.free, *self.fixed) if target.role == role})

    @property
    def outputs(self) -> list[int]:
        return [node.key[0] for node in self.nodes("output")]

    @property
    def taps(self) -> dict[Signal, Signal]:
        """The delayed input that each output reads from each column."""
        return {target: source for target, source in self.fixed if source.role == "input"}

    @property
    def size(self) -> int:
        """How many numbers were fitted. A curve's scales count once."""
        delays = sum(source.key[1] > 0 for source in self.taps.values())
        scales = {target for target, _ in self.free if target.role in ("into", "outof")}
        return len(self.free) + self.DELAY_SIZE * delays - len(scales)


class Program:
    """A system laid out in arrays, with what the log gives it. `values` is the free weights, then the starts."""

    def __init__(self, system: System, records: Records | None = None) -> None:
        self.system, self.states = system, list(system.starts)
        edges = system.edges
        if not system.simulates:
            for output in system.outputs:
                edges |= {(of("error", output), of(role, output)): w for role, w in (("measured", 1), ("output", -1))}
        feeds: dict[Signal, list[Signal]] = {}
        for target, source in edges:
            feeds.setdefault(target, []).append(source)
        ordered = list(graphlib.TopologicalSorter(feeds).static_order())
        self.given = [signal for signal in ordered if signal not in feeds and signal not in system.starts]
        self.nodes = [signal for signal in ordered if signal in feeds]
        self.index = index = {signal: at for at, signal in enumerate([*self.states, *self.given, *self.nodes])}
        listed = {edge: at for at, edge in enumerate((node, source) for node in self.nodes for source in feeds[node])}
        roots = [state.as_role("change") for state in self.states] + system.nodes("output")
        self.wiring = Wiring(
            _indices(system.kinds.get(node, LINEAR) for node in self.nodes),
            np.cumsum([0, *(len(feeds[node]) for node in self.nodes)], dtype=np.uint32),
            _indices(index[target] for target, _ in listed),
            _indices(index[source] for _, source in listed),
            _indices(index[root] for root in roots),
        )
        self.weights, self.free = (
            np.array([edges[edge] for edge in listed], float),
            _indices(map(listed.get, system.free)),
        )
        self.values = np.r_[self.weights[self.free], np.column_stack(list(system.starts.values())).ravel()]
        if records is not None:
            self.records, self.columns = (
                records,
                np.column_stack([self._read(records, signal) for signal in self.given]),
            )

    def _read(self, records: Records, signal: Signal) -> Array:
        if signal.role == "input":
            return records.delayed(records.inputs[:, signal.key[0]], signal.key[1])
        if signal.role == "measured":
            return records.outputs[:, signal.key[0]]
        if signal.role == "error" and not self.system.simulates:
            return records.innovations[:, signal.key[0]]
        return np.full(len(records.outputs), float(signal == ONE))

    def unpacked(self, values: Array) -> tuple[Array, Array]:
        """The weights of all edges, and a copy of the starts as [runs, states]."""
        weights = self.weights.copy()
        weights[self.free] = values[: len(self.free)]
        return weights, values[len(self.free) :].reshape(-1, len(self.states)).copy()

    def system_at(self, values: Array) -> System:
        free, starts = zip(self.system.free, values.tolist(), strict=False), self.unpacked(values)[1].T
        return dataclasses.replace(self.system, free=dict(free), starts=dict(zip(self.states, starts, strict=True)))

    def trace(self, signals: Sequence[Signal], values: Array | None = None) -> Array:
        """[rows, signals], all infinite if the system diverges."""
        weights, starts = self.unpacked(self.values if values is None else values)
        watched, trace = _indices(map(self.index.get, signals)), np.empty((len(self.columns), len(signals)))
        no_slopes = self.free[:0], np.zeros((len(self.states), 0)), np.zeros((0, 0, 0))
        for start, stop, state in zip(self.records.starts, self.records.stops, starts, strict=True):
            if not advance(
                self.wiring, weights, self.columns[start:stop], state, watched, trace[start:stop], *no_slopes
            ):
                return np.full_like(trace, np.inf)
        return trace


def _indices(values: Iterable[Any]) -> Indices:
    return np.fromiter(values, np.uint32)
