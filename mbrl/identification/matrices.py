"""A system as plain matrices on whitened states, with the gains that find its state from a window of rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.linalg

from mbrl.identification.least_squares import Fit
from mbrl.identification.recurrence import BENT, CUBIC, SATURATING, Array
from mbrl.identification.system import ONE, Signal, is_noise, of

_SAMPLED_ROWS = 96
_FLATTEST = 1e-4  # of a direction's variance, over the largest; flatter ones are not stretched further


class Matrices(NamedTuple):
    """With z = [state, drive, 1] as a row: units = σ(z · into), and [change, output] = [z, units] · outof.

    The change also gets error · gain. While a window is read, the state first gets error · window_gains[row].
    """

    into: Array
    kinds: Array  # [3, units], one-hot: tanh, cube or softplus
    outof: Array
    gain: Array
    window_gains: Array


def matrices(fit: Fit, drive: Sequence[tuple[int, int]], window: int) -> Matrices:
    """`drive` lists each input as (column, age)."""
    system = fit.system
    states, units = sorted(system.starts, key=is_noise), list(system.kinds)
    inputs, errors = [of("input", *key) for key in drive], system.nodes("residual")
    basis = [*states, *inputs, ONE, *units, *(error.as_role("error") for error in errors)]
    forms, sums = dict(zip(basis, np.eye(len(basis)), strict=True)), dict[Signal, Array]()
    for (target, source), weight in sorted(system.edges.items(), key=lambda item: fit.program.index[item[0][0]]):
        sums[target] = sums.get(target, 0) + weight * (forms[source] if source in forms else sums[source])
    order, width = len(states), len(states) + len(inputs) + 1
    into = np.array([sums[unit][:width] for unit in units]).reshape(-1, width).T
    outof = np.column_stack([sums[root] for root in (*(s.as_role("change") for s in states), *system.nodes("output"))])

    trace = fit.program.trace(states)
    noise = sum(map(is_noise, states))
    # Apart, so that the noise's states stay out of the actions' reach.
    roots = [_root(part) for part in np.split(trace, [order - noise], 1)]
    colouring, mean = scipy.linalg.block_diag(*roots), trace.mean(0)  # state = mean + whitened · colouring
    outof[:, :order] = outof[:, :order] @ np.linalg.inv(colouring)
    for matrix in (into, outof):
        matrix[width - 1] += mean @ matrix[:order]
        matrix[:order] = colouring @ matrix[:order]
    outof, gain = outof[: -len(errors)], outof[-len(errors) :, :order]
    kinds = np.array([[system.kinds[unit] == kind for unit in units] for kind in (SATURATING, CUBIC, BENT)], float)

    rows = slice(None, None, len(trace) // _SAMPLED_ROWS + 1)
    whitened = (trace - mean) @ np.linalg.inv(colouring)
    logged = [fit.records.delayed(fit.records.inputs[:, column], age)[rows] for column, age in drive]
    z = np.column_stack([whitened[rows], *logged, np.ones(len(logged[0]))]) @ into
    gates = kinds[0] * (1 - np.tanh(z) ** 2) + kinds[1] * 3 * z**2 + kinds[2] * (1 + np.tanh(z / 2)) / 2
    slopes = outof[:order] + (into[:order] * gates[:, None]) @ outof[width:]
    noise_covariance = np.atleast_2d(np.cov(fit.errors.T)) + 1e-13 * np.eye(len(errors))
    spread = np.atleast_2d(np.cov(whitened.T))
    return Matrices(into, kinds, outof, gain, _window_gains(slopes, gain, spread, noise_covariance, window))


def _root(values: Array) -> Array:
    std = np.where(values.std(0) > 0, values.std(0), 1)
    scaled = (values - values.mean(0)) / std
    variances, axes = np.linalg.eigh(scaled.T @ scaled / len(scaled))
    return np.sqrt(variances.clip(_FLATTEST))[:, None] * axes.T * std


def _window_gains(slopes: Array, gain: Array, doubt: Array, noise: Array, window: int) -> Array:
    """Kalman's, for a start that is only known to be like the log's states.

    `slopes` samples the derivative of [change, output] in the state. Its variation over the log counts as noise, so
    the filter of a nonlinear plant does not grow sure too soon.
    """
    order, gains = len(doubt), []
    moves, shows = np.eye(order) + slopes[..., :order], slopes[..., order:]
    for _ in range(window):
        weighed = shows.mT @ doubt
        gains.append(np.linalg.solve((weighed @ shows).mean(0) + noise, weighed.mean(0)))
        # What the next state gets from this row's error, through the correction and then the step.
        whole = gain + gains[-1] @ (moves - shows @ gain)
        left, missed = moves - shows @ whole, gain - whole
        doubt = (left.mT @ doubt @ left + missed.mT @ noise @ missed).mean(0)
    return np.array(gains)
