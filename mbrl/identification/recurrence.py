"""The one loop over time, compiled: a system's signals, and the slopes of its outputs in its weights."""

import math
from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Indices = NDArray[np.intp]

LINEAR, SATURATING, CUBIC, BENT = range(4)  # a node passes on z, tanh(z), z³ or softplus(z) of its weighted sum
_DIVERGED = 1e9


class Wiring(NamedTuple):
    """Signals are numbered: the states, then what the log gives, then the nodes in the order of their evaluation."""

    kinds: Indices  # of the nodes
    first_edge: Indices  # of each node, and one more for the end
    targets: Indices  # of the edges
    sources: Indices
    roots: Indices  # each state's change, then each output


@numba.njit(cache=True, nogil=True, fastmath={"contract", "reassoc"})
def advance(
    wiring: Wiring,
    weights: Array,
    given: Array,
    state: Array,
    watched: Indices,
    trace: Array,
    free: Indices,
    slopes: Array,
    jacobian: Array,
) -> bool:
    """Fill `trace` with the `watched` signals for each given row, and move `state` on. False if it diverges.

    `slopes` is the state's derivative in the weights of the `free` edges and then in the first state. If it has any
    columns, it is moved on too, and `jacobian` gets the outputs' derivatives.
    """
    kinds, first_edge, targets, sources, roots = wiring
    order, nodes_at, width = len(state), len(state) + given.shape[1], slopes.shape[1]
    signals, gates = np.zeros(nodes_at + len(kinds)), np.ones(nodes_at + len(kinds))
    adjoint, local = np.zeros((len(roots), len(signals))), np.zeros((len(roots), order))
    moved = np.zeros((len(roots), width))
    # Few of the pairs of a root and an edge are connected, so only those are listed.
    connected, pairs, edges = np.zeros(adjoint.shape, np.bool_), 0, np.zeros((len(roots) * len(weights), 3), np.uintp)
    effects, listed = np.zeros((len(roots) * len(free), 4), np.uintp), 0
    for root in range(len(roots) if width else 0):
        connected[root, roots[root]] = True
        for edge in range(len(weights) - 1, -1, -1):
            source = sources[edge]
            if connected[root, targets[edge]] and (source < order or source >= nodes_at):
                connected[root, source] = True
                edges[pairs, 0], edges[pairs, 1] = root, edge
                pairs += 1
        for k in range(len(free)):
            if connected[root, targets[free[k]]]:
                effects[listed, 0], effects[listed, 1] = root, k
                effects[listed, 2], effects[listed, 3] = targets[free[k]], sources[free[k]]
                listed += 1
    varies = kinds.max() > LINEAR
    for row in range(len(given)):
        for i in range(order):
            signals[i] = state[i]
        for i in range(given.shape[1]):
            signals[order + i] = given[row, i]
        for node in range(len(kinds)):
            z = 0.0
            for edge in range(first_edge[node], first_edge[node + 1]):
                z += weights[edge] * signals[sources[edge]]
            if kinds[node] == CUBIC:
                z, gates[nodes_at + node] = z**3, 3 * z * z
            elif kinds[node] == SATURATING:
                z = 1 - 2 / (1 + math.exp(min(2 * z, 50.0)))
                gates[nodes_at + node] = 1 - z * z
            elif kinds[node] == BENT:
                small = math.exp(-abs(z))
                z, gates[nodes_at + node] = max(z, 0.0) + math.log(1 + small), (1.0 if z > 0 else small) / (1 + small)
            signals[nodes_at + node] = z
        for i in range(len(watched)):
            trace[row, i] = signals[watched[i]]
        for i in range(order):
            state[i] += signals[roots[i]]
            if not abs(state[i]) < _DIVERGED:
                return False
        if not width:
            continue

        # Backwards through this row's nodes, then forwards in time.
        if varies or not row:
            adjoint.fill(0)
            for root in range(len(roots)):
                adjoint[root, roots[root]] = 1
            for pair in range(pairs):
                to, edge = edges[pair, 0], edges[pair, 1]
                adjoint[to, sources[edge]] += weights[edge] * gates[sources[edge]] * adjoint[to, targets[edge]]
            for root in range(len(roots)):
                for i in range(order):
                    local[root, i] = adjoint[root, i]
        np.dot(local, slopes, moved)
        for pair in range(listed):
            to = effects[pair, 0]
            moved[to, effects[pair, 1]] += adjoint[to, effects[pair, 2]] * signals[effects[pair, 3]]
        for i in range(order):
            for k in range(width):
                # Slopes that decay into the subnormal numbers would slow every later row a hundredfold.
                slope = slopes[i, k] + moved[i, k]
                slopes[i, k] = slope if abs(slope) > 1e-100 else 0.0
        for i in range(order, len(roots)):
            for k in range(width):
                jacobian[row, i - order, k] = moved[i, k]
    return True
