"""The report's figures."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from mbrl.dynamics.replaying import Replay, normalised
from mbrl.dynamics.residuals import ResidualTests
from mbrl.dynamics.response import StepResponse
from mbrl.dynamics.windows import Rows
from mbrl.runs.figures import Band, Figure, Line, Panel

_PANELS = 6
_POINTS = 600


def _thinned(count: int) -> Rows:
    return np.arange(0, count, -(-count // _POINTS))


def error_by_horizon(names: Sequence[str], curves: Mapping[str, Tensor], variance: Tensor) -> Figure:
    """`curves` are squared errors, [steps, columns]. The worst columns get a panel each."""
    steps = np.arange(1, len(curves["model"]) + 1)

    def panel(title: str, y_label: str, values: Sequence[Tensor]) -> Panel:
        lines = [
            Line(label, steps, value.numpy(), "solid" if label == "model" else "dashed")
            for label, value in zip(curves, values, strict=True)
        ]
        return Panel(title, "steps ahead", y_label, lines, log_y=bool(values[0].min() > 0))

    panels = [panel("All columns", "error / variance", [normalised(curve, variance) for curve in curves.values()])]
    worst = (curves["model"].mean(0) / variance).nan_to_num(0, 0).argsort(descending=True, stable=True)
    for column in sorted(worst[: _PANELS - 1].tolist()):
        panels.append(panel(names[column], "RMSE", [curve[:, column].sqrt() for curve in curves.values()]))
    return Figure(panels, "Open-loop error")


def free_run(names: Sequence[str], run: Replay, radius: Tensor, linear: Replay) -> Figure:
    """The longest stretch."""
    steps, panels = _thinned(int(run.known[:, 0].sum())), []
    for column, name in enumerate(names[:_PANELS]):
        parts = (run.logged, run.predicted.mean(1), linear.predicted[:, 0], radius)
        logged, mean, straight, half = (part[steps, 0, column].numpy() for part in parts)
        reach = np.ptp(np.concatenate([logged, mean]))
        straight = np.where(np.abs(straight - logged.mean()) <= 2 * reach, straight, np.nan)  # it may diverge
        lines = [Line("logged", steps, logged), Line("model", steps, mean), Line("linear", steps, straight, "dashed")]
        panels.append(Panel(name, "step", "", lines, [Band("model", steps, mean - half, mean + half)]))
    return Figure(panels, "Free run, with a 90% band", columns=1 if len(panels) < 3 else 2)


def step_response(actions: Sequence[str], names: Sequence[str], response: StepResponse) -> Figure:
    """The strongest pairs of an action and a state."""
    steps, panels = _thinned(len(response.curves)), []
    strength = response.relative.square().mean((0, 1)).flatten()
    for pair in sorted(strength.argsort(descending=True, stable=True)[:_PANELS].tolist()):
        action, column = divmod(pair, len(names))
        curves = response.curves[steps, :, action, column].numpy()
        line, band = Line("model", steps + 1, curves.mean(1)), Band("model", steps + 1, curves.min(1), curves.max(1))
        panels.append(Panel(f"{actions[action]} → {names[column]}", "step", "change per unit", [line], [band]))
    return Figure(panels, "Step responses, with the members' range", columns=min(2, len(panels)))


def residual_tests(tests: ResidualTests) -> Figure:
    lags, bound = np.arange(1, len(tests.own) + 1), np.full(len(tests.own), tests.bound)
    panels = [
        Panel(
            title, "lag", "correlation", [Line("errors", lags, values, "points")], [Band("errors", lags, -bound, bound)]
        )
        for title, values in (("With earlier errors", tests.own), ("With earlier moves of an action", tests.action))
    ]
    return Figure(panels, "Held-out one-step errors, with what chance allows")


def frequency_response(plant: Mapping[str, Any]) -> Figure:
    """Of the first few paths, at each operating point."""
    points, panels = plant["operating_points"], []
    x, label = np.log10(plant["frequencies"]), f"log₁₀ of rad/{plant['time_unit']}"
    for at, path in enumerate(points[0]["paths"][: _PANELS - 2]):
        for key, y_label in (("magnitude", "gain"), ("phase", "phase (°)")):
            curves = {point["level"]: point["paths"][at][key] for point in points}
            lines = [Line(level, x, curve["value"]) for level, curve in curves.items()]
            bands = [Band(level, x, curve["low"], curve["high"]) for level, curve in curves.items()]
            is_log = key == "magnitude" and all(min(curve["low"]) > 0 for curve in curves.values())
            panels.append(Panel(f"{path['action']} → {path['state']}", label, y_label, lines, bands, log_y=is_log))
    return Figure(panels, "Frequency responses, with 90% bands")
