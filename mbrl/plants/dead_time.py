"""How much more dead time the plant may have than its model.

A slow controller's log fits a model without dead time almost as well, but a fast controller then oscillates.
"""

import numpy as np
from numpy.typing import NDArray

from mbrl.dynamics.response import StepResponse
from mbrl.dynamics.windows import episode_of, subsample
from mbrl_datasets.dataset import Dataset

_ROWS = 4096
_DELAYS = 33
_LEAST_DOUBT = 0.3  # of the model's dead time; a controller that counts on its exact length is fragile
_EVIDENCE = 10.0  # the χ² beyond which a delay is ruled out


def missed_dead_time(dataset: Dataset, response: StepResponse, rise: int) -> NDArray[np.float64]:
    """Steps, for each actuator, judged on the state that it moves most."""
    curves, missed = response.relative.mean(1).abs().numpy(), []
    for action, curve in enumerate(curves.transpose(1, 0, 2)):
        state = int(curve[:rise].max(0).argmax())
        logged = longest_plausible_delay(dataset, action, dataset.spaces.columns("state")[state], rise)
        modelled = apparent_delay(curve[:rise, state])
        missed.append(max(logged - modelled, _LEAST_DOUBT * modelled) if curve.any() else 0)
    return np.array(missed, float)


def apparent_delay(curve: NDArray[np.floating]) -> float:
    """Where the steepest tangent of a step response crosses zero."""
    values = np.concatenate([[0], curve])
    slopes = np.diff(values)
    steepest = int(slopes.argmax())
    return steepest - float(values[steepest] / slopes[steepest]) if slopes[steepest] > 0 else 0.0


def longest_plausible_delay(dataset: Dataset, action: int, column: int, rise: int) -> int:
    """Fits a first-order model behind each delay up to half the rise time. Means over a span see past sensor noise."""
    span, delays = max(rise // 3, 1), np.unique(np.linspace(0, rise // 2, _DELAYS).astype(int))
    rows = np.arange(len(dataset))
    episode = episode_of(dataset, rows)
    fits = (rows - span - delays[-1] >= dataset.episode_starts[episode]) & (
        rows + span < dataset.episode_stops[episode]
    )
    independent = min(fits.sum() / span, _ROWS)
    if independent < _EVIDENCE:
        return int(delays[-1])
    rows = subsample(rows[fits], _ROWS)

    def smoothed(values: NDArray[np.floating]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The mean over the next span minus that over the last, and the mean that drives this change."""
        once = _running_mean(values - values.mean(0), span)
        return np.roll(once, -span, 0) - once, np.roll(_running_mean(once, span), 1 - span, 0)

    change = smoothed(dataset.observations[:, [column]])[0][rows]
    measured = smoothed(dataset.observations[:, dataset.spaces.columns("state", "context")])[1][rows]
    actions, errors = smoothed(dataset.actions)[1], []
    for delay in delays:
        acted = actions[rows]
        acted[:, action] = actions[rows - delay, action]
        inputs = np.column_stack([measured, acted, np.ones(len(rows))])
        inputs /= np.linalg.norm(inputs, axis=0).clip(1e-30)
        errors.append(np.square(change - inputs @ np.linalg.lstsq(inputs, change)[0]).sum())
    return int(delays[np.array(errors) <= min(errors) * (1 + _EVIDENCE / independent)].max())


def _running_mean(values: NDArray[np.floating], span: int) -> NDArray[np.float64]:
    """Over each row and the span − 1 before it."""
    sums = np.cumsum(np.pad(values, ((span, 0), (0, 0))), 0, dtype=np.float64)
    return (sums[span:] - sums[:-span]) / span
