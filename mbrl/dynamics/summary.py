"""A model's report as text."""

from typing import Any

from mbrl.dynamics.model import Model
from mbrl_datasets.text import figures_table
from mbrl_datasets.validation import list_rows

_LISTED = 6
_EXACT = 0.01  # smaller errors are not worth testing
_LIKELY = 0.9


def summarise(model: Model) -> str:
    metrics, trust, spec = model.metrics, model.trust, model.spec
    lines = [f"Model: {spec.family}, {spec.members} member(s), {_form(model)}."]
    if wild := metrics.get("wild_rows"):
        lines.append(f"Wild values were left out at {list_rows(wild)}.")
    if "free_run_rmse" in metrics:
        lines += _errors(metrics)
    if trust.reward_nmse is not None:
        exact = spec.reward == "expression"
        lines.append(
            f"Reward: {'the stored expression' if exact else f'error {trust.reward_nmse:.2g} of its variance'}."
        )
    if spec.limits:
        names = [spec.spaces.observation_names[column] for column in spec.spaces.columns("state")]
        edges = [f"{names[limit.column]} {'>' if limit.slope > 0 else '<'} {limit.edge:.4g}" for limit in spec.limits]
        lines.append(f"An episode ends when {' or '.join(edges)}.")
    elif trust.termination_recall is not None:
        lines.append(
            f"Terminations: {trust.termination_recall:.0%} found; {trust.termination_precision:.0%} of alarms are real."
        )
    if plant := metrics.get("plant"):
        lines += _plant(plant)
    elif gains := metrics.get("gains"):
        pairs = [f"{action} → {state} {gain:.3g}" for action, row in gains.items() for state, gain in row.items()]
        listed = f" Gains: {', '.join(pairs)}." if len(pairs) <= _LISTED else ""
        lines.append(f"A step settles in {metrics['settling_steps']} steps.{listed}")
    if constants := metrics.get("constants"):
        lines.append(f"Constants: {', '.join(f'{name} = {value:.4g}' for name, value in constants.items())}.")
    if metrics.get("fitted_on_all_rows"):
        lines.append("The model also learned from the held-out rows once it had been checked.")
    return "\n".join([*lines, f"Verdict: {trust.verdict}. {trust.reason}"])


def _form(model: Model) -> str:
    spec, metrics = model.spec, model.metrics
    if spec.family == "statespace":
        loss = f", fitted by {metrics['loss']} error" if "loss" in metrics else ""
        return f"up to {spec.hidden_states} states and {spec.hidden[0]} nonlinear unit(s){loss}"
    history = f"{spec.history} rows of history" if spec.history else "no history"
    late = f", actions {' and '.join(map(str, spec.delays))} step(s) late" if spec.delays else ""
    loss = f"a {metrics['rollout']}-step rollout loss" if metrics.get("rollout", 1) > 1 else "a one-step loss"
    return f"{history}{late}, {loss}"


def _plant(plant: dict[str, Any]) -> list[str]:
    """A linear plant is the same everywhere, so only its middle is shown."""
    points, unit = plant["operating_points"], plant["time_unit"]
    if len({" ".join(_figure(path["gain"]) for path in point["paths"]) for point in points}) == 1:
        points = points[1:2]
    rows, notes = [], []
    for point in points:
        state, paths = point["paths"][0]["state"], point["paths"][:_LISTED]
        at = f" at {state} = {point['at'][state]:.4g}" if len(points) > 1 else ""
        if point["unstable"] > _LIKELY:
            notes.append(
                f"The plant is unstable{at}: a deviation grows at the rate {_figure(point['growth_rate'])} per {unit}."
            )
            continue
        if point["unstable"] > 1 - _LIKELY:
            notes.append(f"The log cannot tell the plant{at} from one that integrates.")
        for path in paths:
            name = f"{path['action']} → {path['state']}{at}"
            rows.append([f"  {name}", *(_figure(path[key]) for key in ("gain", "time_constant", "dead_time"))])
            if path["inverse_response"] > 1 - _LIKELY and point is plant["operating_points"][1]:
                notes.append(
                    f"{name} first moves the wrong way in {path['inverse_response']:.0%} of the plausible models."
                )
    header = ["With 90% intervals", "gain", f"time constant ({unit})", f"dead time ({unit})"]
    return [*(figures_table([header, *rows]) if rows else ()), *notes]


def _figure(interval: dict[str, float | None]) -> str:
    value, low, high = (
        "?" if number is None else f"{float(f'{number:.3g}'):g}"
        for number in map(interval.get, ("value", "low", "high"))
    )
    return f"{value} ({low} to {high})"


def _errors(metrics: dict[str, Any]) -> list[str]:
    sources, columns = ("", "baseline_", "linear_"), list(metrics["free_run_rmse"])
    rows = {"one step (normalised MSE)": [metrics[f"{source}one_step_nmse"] for source in sources]}
    for name in columns[:_LISTED]:
        rows[f"free run, {name} (RMSE)"] = [metrics[f"{source}free_run_rmse"][name] for source in sources]
    header = [f"{metrics['measured_on'].capitalize()} error", "model", "nothing changes", "linear"]
    lines = figures_table([header, *([f"  {label}", *map("{:.3g}".format, row)] for label, row in rows.items())])
    more = f" metrics.json has all {len(columns)} columns." if len(columns) > _LISTED else ""
    lines.append(f"Free runs last up to {metrics['free_run_steps']:,} steps.{more}")
    bands = metrics["free_run_coverage"]
    free = "" if bands is None else f" and {bands:.0%} of free-run steps"
    if (tests := metrics.get("residuals")) and metrics["one_step_nmse"] > _EXACT:
        found = {"earlier errors": tests["autocorrelation"], "earlier actions": tests["action_correlation"]}
        follow = [f"{name} ({value:.2f})" for name, value in found.items() if value > tests["bound"]]
        verdict = f"correlate with {' and '.join(follow)}" if follow else "look like pure noise"
        lines.append(f"One-step errors {verdict}; chance allows {tests['bound']:.2f}.")
    return [*lines, f"90% intervals cover {metrics['interval_coverage']:.0%} of single steps{free}."]
