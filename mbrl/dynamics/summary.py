"""A model's report as text."""

from typing import Any

from mbrl.dynamics.model import Model
from mbrl_datasets.text import figures_table

_LISTED = 6


def summarise(model: Model) -> str:
    metrics, trust, spec = model.metrics, model.trust, model.spec
    history = f"{spec.history} rows of history" if spec.history else "no history"
    rollout = f"a {metrics['rollout']}-step rollout loss" if metrics.get("rollout", 1) > 1 else "a one-step loss"
    lines = [f"Model: {spec.family}, {spec.members} member(s), {history}, {rollout}."]
    if "free_run_rmse" in metrics:
        lines += _errors(metrics)
    if trust.reward_nmse is not None:
        exact = spec.reward == "expression"
        lines.append(
            f"Reward: {'the stored expression' if exact else f'error {trust.reward_nmse:.2g} of its variance'}."
        )
    if trust.termination_recall is not None:
        lines.append(
            f"Terminations: {trust.termination_recall:.0%} found; {trust.termination_precision:.0%} of alarms are real."
        )
    if gains := metrics.get("gains"):
        pairs = [f"{action} → {state} {gain:.3g}" for action, row in gains.items() for state, gain in row.items()]
        listed = f" Gains: {', '.join(pairs)}." if len(pairs) <= _LISTED else ""
        lines.append(f"A step settles in {metrics['settling_steps']} steps.{listed}")
    if constants := metrics.get("constants"):
        lines.append(f"Constants: {', '.join(f'{name} = {value:.4g}' for name, value in constants.items())}.")
    if metrics.get("fitted_on_all_rows"):
        lines.append("The log is short, so the model also learned from the held-out rows once it had been checked.")
    return "\n".join([*lines, f"Verdict: {trust.verdict}. {trust.reason}"])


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
    return [*lines, f"90% intervals cover {metrics['interval_coverage']:.0%} of single steps{free}."]
