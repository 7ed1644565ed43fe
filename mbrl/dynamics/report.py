"""The full report of `fit-dynamics`: errors beside two baselines, interval coverage and step responses."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mbrl.dynamics import figures
from mbrl.dynamics.calibration import interval_parts
from mbrl.dynamics.engineering import describe_plant
from mbrl.dynamics.linear import LinearModel
from mbrl.dynamics.model import Model
from mbrl.dynamics.replaying import HELD_OUT_STEPS, Replay, normalised, one_step_errors, replay, stretches
from mbrl.dynamics.residuals import residual_tests
from mbrl.dynamics.response import step_response
from mbrl.dynamics.trust import HORIZONS
from mbrl.dynamics.uncertainty import Z90, half_width, interval_sizes, quantile
from mbrl.dynamics.windows import Mask, Rows
from mbrl.runs.figures import Figure
from mbrl_datasets.dataset import Dataset

_VALUES_AT_ONCE = 1 << 20
_PARTICLES = 20
_BAND_STRETCHES = 16


class Report(NamedTuple):
    metrics: dict[str, Any]
    figures: dict[str, Figure]


class Bands(NamedTuple):
    run: Replay
    radius: Tensor  # [steps, stretches, columns]

    @property
    def ratios(self) -> Tensor:
        """Of the error to the radius, at each known step."""
        errors = (self.run.predicted.mean(1) - self.run.logged).abs()
        return (errors / self.radius.clamp(min=1e-30))[self.run.known]


def _batches(lengths: Rows, columns: int) -> Iterator[slice]:
    """Runs of similar length, so that padding and memory stay in proportion to the data."""
    first = 0
    while first < len(lengths):
        similar = int(np.searchsorted(-lengths, -lengths[first] / 2, side="right"))
        stop = min(similar, first + max(1, _VALUES_AT_ONCE // (int(lengths[first]) * columns)))
        yield slice(first, stop)
        first = stop


def noisy_bands(model: Model, dataset: Dataset, held: Mask | None, scale: Tensor | float = 1.0) -> Bands:
    """90% bands from the spread of noisy runs, around the noise-free mean."""
    starts, lengths = stretches(model, dataset, held)
    starts, lengths = starts[:_BAND_STRETCHES], np.minimum(lengths[:_BAND_STRETCHES], HELD_OUT_STEPS)
    copies = -(-_PARTICLES // model.members)
    noisy = replay(model, dataset, np.tile(starts, copies), np.tile(lengths, copies), noise=True).predicted
    radius = Z90 * noisy.unflatten(2, (copies, -1)).std((1, 2))
    return Bands(replay(model, dataset, starts, lengths), radius * scale)


def band_scale(bands: Bands) -> Tensor:
    """The widening at which the bands cover 90% of these runs."""
    return quantile(bands.ratios, 0.9).clamp(1e-3, 1e3)


def _one_step_coverage(model: Model, dataset: Dataset, step: Replay, calibrated_here: bool) -> Tensor:
    """For each column. Rows that set the intervals' size never also count towards their coverage."""
    parts = interval_parts(model, dataset, step)

    def covered(rows: Tensor | slice, share: Tensor, noise: Tensor) -> Tensor:
        errors, variance, factor = (part[rows] for part in parts)
        return errors <= half_width(share * variance, noise * factor)

    if not calibrated_here:
        own = model.uncertainty
        return covered(slice(None), own.spread_share.cpu(), own.process.hypot(own.sensor).cpu()).float().mean(0)
    count = len(parts[0])
    fold = torch.arange(count) * min(count, 16) // count % 2 == 0
    halves = [covered(rows, *interval_sizes(*(part[~rows] for part in parts))) for rows in (fold, ~fold)]
    return torch.cat(halves).float().mean(0)


@torch.no_grad()
def accuracy(
    model: Model, linear: LinearModel, dataset: Dataset, held: Mask | None, step: Replay, run: Replay, bands: Bands
) -> Report:
    """On the `held` rows of the fitted dataset, or without them on a whole validation dataset."""
    names = [model.spaces.observation_names[column] for column in model.spaces.columns("state")]
    starts, lengths = stretches(model, dataset, held)
    totals = torch.zeros(3, len(names), dtype=torch.float64)
    for batch in _batches(lengths, model.spaces.observation_size):
        free = replay(model, dataset, starts[batch], lengths[batch])
        errors = torch.stack([free.error, free.baseline_error, linear.replay(dataset, free).error])
        totals += (errors * free.known.sum(1, keepdim=True)).sum(1)
    rmse = [dict(zip(names, row, strict=True)) for row in (totals / int(lengths.sum())).sqrt().tolist()]

    variance = model.network.scales.observation.std[model.network.states].cpu().double().square()
    curves = {"model": run.error, "nothing changes": run.baseline_error, "linear": linear.replay(dataset, run).error}
    horizons = sorted({min(horizon, len(run.rows)) for horizon in HORIZONS})
    at = np.array(horizons) - 1
    varies = model.network.scales.change.std.cpu() > 0
    varies |= ~varies.any()
    coverage = _one_step_coverage(model, dataset, step, calibrated_here=held is not None)
    nmse, baseline = one_step_errors(model, step)
    tests = residual_tests(model, dataset, step)
    metrics = {
        "measured_on": "validation" if held is None else "held-out",
        "one_step_nmse": nmse,
        "baseline_one_step_nmse": baseline,
        "linear_one_step_nmse": one_step_errors(model, linear.replay(dataset, step))[0],
        "free_run_rmse": rmse[0],
        "baseline_free_run_rmse": rmse[1],
        "linear_free_run_rmse": rmse[2],
        "free_run_steps": int(lengths[0]),
        "horizons": horizons,
        "open_loop_nmse": {name: normalised(curve[at], variance).tolist() for name, curve in curves.items()},
        "open_loop_rmse": dict(zip(names, run.error[at].sqrt().T.tolist(), strict=True)),
        "interval_coverage": float(coverage[varies].mean()),
        "residuals": {
            "autocorrelation": float(np.abs(tests.own).max()),
            "action_correlation": float(np.abs(tests.action).max()),
            "bound": tests.bound,
        },
        # On held-out rows the bands were sized to fit, so their coverage there says nothing.
        "free_run_coverage": float((bands.ratios[:, varies] <= 1).float().mean()) if held is None else None,
    }
    plots = {
        "error_by_horizon": figures.error_by_horizon(names, curves, variance),
        "free_run": figures.free_run(names, bands.run, bands.radius, linear.replay(dataset, bands.run)),
        "residuals": figures.residual_tests(tests),
    }
    return Report(metrics, plots)


def responses(model: Model, draws: Model | None) -> Report:
    if model.spaces.discrete_actions:
        return Report({}, {})
    response, spaces = step_response(model), model.spaces
    names = [spaces.observation_names[column] for column in spaces.columns("state")]
    gains = {
        action: dict(zip(names, row, strict=True))
        for action, row in zip(spaces.action_names, response.gains.tolist(), strict=True)
    }
    metrics = {"settling_steps": response.settling_steps, "gains": gains if response.settling_steps else None}
    plots = {"step_response": figures.step_response(spaces.action_names, names, response)}
    if draws is None:
        return Report(metrics, plots)
    plant = describe_plant(draws)
    return Report(metrics | {"plant": plant}, plots | {"frequency_response": figures.frequency_response(plant)})
