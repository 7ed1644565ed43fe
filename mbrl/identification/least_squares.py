"""Fits a system's weights by Levenberg-Marquardt, and foresees what more weights would gain."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mbrl.identification.records import Records
from mbrl.identification.recurrence import Array, Indices, advance
from mbrl.identification.system import Edge, Program, System

_FLOOR = 1e-13  # of a squared error, in variances: the log is float32
_FIRST_DAMPING, _LEAST_DAMPING, _TRIES = 1e-3, 1e-15, 12
_PROBE, _MOST_BEND = 0.1, 1.5  # of a step: where its curvature is measured, and the largest correction to trust
_PATIENCE = 3  # iterations over which the loss must fall
_NEGLIGIBLE = 0.2  # in χ²
_PRECISIONS, _VAGUE = {"into": 0.1, "unit": 0.002}, 1e-4  # of the priors on weights, by where they lead
_CORRELATED_SHARE = 0.1  # of the rows: the longest lag at which a correlation can be measured
_FEWEST_ROWS = 8
_TRACED = 0.1  # of the rounding's variance
_NUDGE = 1e-6


class Linearised(NamedTuple):
    """Near here, the loss is ‖errors · scale − jacobian · step‖²."""

    jacobian: Array  # [rows · outputs, free weights + states]; the last columns are for the start of the row's own run
    runs: list[tuple[slice, Indices]]  # each run's rows of the Jacobian, and the values that its columns stand for
    scale: Array
    size: int

    def gram(self) -> Array:
        gram = np.zeros((self.size, self.size))
        for rows, at in self.runs:
            gram[np.ix_(at, at)] += self.jacobian[rows].T @ self.jacobian[rows]
        return gram

    def scaled(self, errors: Array) -> Array:
        return (errors * self.scale).ravel()

    def forwards(self, step: Array) -> Array:
        return np.concatenate([self.jacobian[rows] @ step[at] for rows, at in self.runs])

    def backwards(self, scaled: Array) -> Array:
        gradient = np.zeros(self.size)
        for rows, at in self.runs:
            gradient[at] += scaled[rows] @ self.jacobian[rows]
        return gradient


class Fit:
    """A system against the log. Its errors are infinite if it diverges."""

    def __init__(self, system: System, records: Records, chance: Array | float = 0.0) -> None:
        """With `chance` added to the errors, the best fit is a draw from what the log allows."""
        self.system, self.records, self._chance = system, records, chance
        self.program, self._outputs = Program(system, records), system.nodes("output")
        self._measured = records.outputs[:, system.outputs]
        self.errors = self._errors(self.program.values)
        self.misfit = self.misfit_on(records.fitted)

    def _errors(self, values: Array) -> Array:
        errors = self._measured - self.program.trace(self._outputs, values)
        return self.records.judged(errors) + self._chance if np.isfinite(errors[0, 0]) else errors

    def misfit_on(self, rows: np.ndarray) -> float:
        """Twice the negative log-likelihood of one of these rows, but for a constant."""
        return float(np.log(_variances(self.errors, rows)).sum())

    @functools.cached_property
    def independent_rows(self) -> float:
        """How many the fitted rows are worth. A simulation's errors follow one another, a prediction's hardly."""
        errors = self.errors[self.records.fitted]
        if not self.system.simulates or not math.isfinite(self.misfit):
            return len(errors)
        power = np.abs(np.fft.rfft(errors, 2 * len(errors), axis=0)) ** 2
        covariances = np.fft.irfft(power, axis=0)[: 1 + int(_CORRELATED_SHARE * len(errors))]
        span = 2 * np.square(covariances / (covariances[0] + _FLOOR)).sum(0).mean() - 1
        return max(len(errors) / max(1.0, float(span)), _FEWEST_ROWS)

    def cost(self, rows: float, price: float | None = None) -> float:
        """An information criterion, with the price of one weight. The Bayesian one by default.

        A unit must also gain more than it could by tracing one of a coarse sensor's steps.
        """
        rounded = self.records.rounding[self.system.outputs] / _variances(self.errors, self.records.fitted)
        tracing = _TRACED * float(rounded.clip(max=1).max()) * len(self.system.kinds)
        return rows * (self.misfit + tracing) + self.system.size * (price or math.log(rows))

    def _linearised(self, values: Array, errors: Array) -> Linearised:
        program, records, outputs = self.program, self.records, errors.shape[1]
        (weights, starts), free, order = program.unpacked(values), len(program.free), len(program.states)
        jacobian, runs, unwatched = np.empty((*errors.shape, free + order)), [], (program.free[:0], np.zeros((0, 0)))
        for run, (start, stop) in enumerate(zip(records.starts, records.stops, strict=True)):
            slopes, given = np.eye(order, free + order, free), program.columns[start:stop]
            advance(program.wiring, weights, given, starts[run], *unwatched, program.free, slopes, jacobian[start:stop])
            at = np.concatenate([np.arange(free), free + run * order + np.arange(order)])
            runs.append((slice(start * outputs, stop * outputs), at))
        scale = records.fitted[:, None] / np.sqrt(_variances(errors, records.fitted))
        jacobian = records.judged(jacobian)
        jacobian *= scale[..., None]
        return Linearised(jacobian.reshape(-1, free + order), runs, scale, len(values))

    @functools.cached_property
    def _prior(self) -> tuple[Array, Indices]:
        """Each value's precision, and a number for its kind."""
        roles = [f"{target.role} {source.role}" for target, source in self.system.free]
        roles += ["start"] * (len(self.program.values) - len(roles))
        precision = np.array([_PRECISIONS.get(role.split()[0], _VAGUE) for role in roles])
        return self._thinning * precision, np.unique(roles, return_inverse=True)[1]

    @property
    def _thinning(self) -> float:
        return self.records.fitted.sum() / self.independent_rows

    def _loss(self, values: Array, errors: Array) -> float:
        fitted = self.records.fitted
        return fitted.sum() * np.log(_variances(errors, fitted)).sum() + self._prior[0] @ values**2

    def _stepper(self, values: Array, errors: Array) -> tuple[Linearised, Callable[[Array, float], Array]] | None:
        """The linearised problem, and the step for a gradient and a damping. None where the slopes overflow.

        Steps are bent along the loss's valleys (geodesic acceleration), which saves most iterations once it has units.
        """
        local, (precision, kinds) = self._linearised(values, errors), self._prior
        if not np.isfinite(gram := local.gram() + np.diag(precision)).all():
            return None
        # Half way between Marquardt's scaling and one for all weights of a kind, which holds an idle unit back.
        unit = (gram.diagonal() * (np.bincount(kinds, gram.diagonal()) / np.bincount(kinds))[kinds]) ** -0.25
        curvatures, axes = np.linalg.eigh(gram * unit * unit[:, None])
        axes *= unit[:, None]

        def step_for(gradient: Array, damping: float) -> Array:
            inverse = axes / (curvatures.clip(0) + damping)
            step = inverse @ (gradient @ axes)
            if not (self.system.kinds or self.system.simulates):
                return step
            moved = local.scaled(errors - self._errors(values + _PROBE * step)) / _PROBE
            bend = inverse @ (local.backwards(2 * (moved - local.forwards(step)) / _PROBE) @ axes)
            return step - bend / 2 if np.linalg.norm(bend / unit) < _MOST_BEND * np.linalg.norm(step / unit) else step

        return local, step_for

    def forgets(self, values: Array, errors: Array) -> bool:
        """Whether a nudge to the starts dies away.

        A predictor that is just unstable can cancel the growth with its starts, and then fits by knowing the future.
        """
        nudged = values + _NUDGE * (np.arange(len(values)) >= len(self.program.free))
        moved, records = np.square(self._errors(nudged) - errors).sum(1), self.records
        tenths = np.maximum(1, (records.stops - records.starts) // 10)
        runs = list(zip(records.starts, records.stops, tenths, strict=True))
        early, late = np.sum([(moved[a : a + n].sum(), moved[b - n : b].sum()) for a, b, n in runs], 0)
        return bool(late <= early)

    def improved(self, iterations: int = 30, tolerance: float = 1e-4) -> "Fit":
        """Stops once an iteration takes less than `tolerance` of the squared error off."""
        if not math.isfinite(self.misfit):
            return self
        values, errors, damping = self.program.values, self.errors, _FIRST_DAMPING
        losses, is_guarded = [self._loss(values, errors)], not self.system.simulates and self.forgets(values, errors)
        enough = max(_PATIENCE * tolerance * self.records.fitted.sum(), _NEGLIGIBLE * self._thinning)
        while len(losses) <= iterations and (found := self._stepper(values, errors)):
            local, step_for = found
            gradient = local.backwards(local.scaled(errors)) - self._prior[0] * values

            def attempt(damping: float) -> tuple[float, float, Array, Array]:
                trial = values + step_for(gradient, damping)  # noqa: B023
                after = self._errors(trial)
                return self._loss(trial, after), damping, trial, after

            best = attempt(max(damping / 8, _LEAST_DAMPING))
            if best[0] < losses[-1]:
                # At a high signal-to-noise ratio the damping must fall by many decades before the loss moves.
                while len(losses) == 1 and best[1] > _LEAST_DAMPING and (bolder := attempt(best[1] / 100))[0] < best[0]:
                    best = bolder
            for _ in range(_TRIES):
                if best[0] < losses[-1] and (not is_guarded or self.forgets(*best[2:])):
                    break
                best = attempt(best[1] * 5)
            else:
                break
            reached, damping, values, errors = best
            losses.append(reached)
            if len(losses) > _PATIENCE and losses[-1 - _PATIENCE] - reached < enough:
                break
        return Fit(self.program.system_at(values), self.records, self._chance)

    def gains(self, groups: Sequence[Sequence[Edge]], dropped: Sequence[Edge] = ()) -> Array:
        """The score test: how far the χ² would fall, but for a constant, if one group of edges took `dropped`'s place.

        The groups' edges must be free, and zero. All other weights adapt.
        """
        local = self._linearised(self.program.values, self.errors)
        if not np.isfinite(gram := local.gram()).all():
            return np.zeros(len(groups))
        position = {edge: at for at, edge in enumerate(self.system.free)}
        gone, *members = ([position[edge] for edge in group] for group in (dropped, *groups))
        gradient = local.backwards(local.scaled(self.errors)) + gram[:, gone] @ self.program.values[gone]
        unit = (gram.diagonal() + 1e-100) ** -0.5
        gram, gradient = gram * unit * unit[:, None] + 1e-9 * np.eye(len(unit)), gradient * unit
        others = np.setdiff1d(np.arange(len(unit)), np.concatenate([gone, *members]))
        adapting = np.linalg.solve(gram[np.ix_(others, others)], gram[others])
        gram, gradient = gram - gram[:, others] @ adapting, gradient - gradient[others] @ adapting
        gains = [gradient[at] @ np.linalg.lstsq(gram[np.ix_(at, at)], gradient[at])[0] for at in members]
        return np.array(gains) / self._thinning


def better(*fits: Fit) -> Fit:
    """The first decides what the rows are worth, and wins a tie."""
    return min(fits, key=lambda fit: fit.cost(fits[0].independent_rows))


def _variances(errors: Array, rows: np.ndarray) -> Array:
    return rows @ np.square(errors.clip(-1e100, 1e100)) / rows.sum() + np.where(errors[0] == -np.inf, np.inf, _FLOOR)
