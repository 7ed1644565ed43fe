"""What an online run says about itself."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from mbrl.runs.figures import Figure, Line, Panel

if TYPE_CHECKING:
    from mbrl.online.loop import OnlineLoop

_POINTS = 500
_PANELS = {
    "Return": {"episode_return": "training episodes, with noise", "test_return": "test episodes"},
    "Success rate": {"test_success_rate": "test episodes"},
    "Simulator error on unseen steps": {"state_error": "state", "reward_error": "reward"},
    "Simulated share of each batch": {"simulated_share": "share"},
}


def run_metrics(loop: "OnlineLoop") -> dict[str, Any]:
    agent, tests = loop.agent, loop.milestones.tests
    returns = [value for _, value in loop.curves.get("episode_return", [])]
    metrics: dict[str, Any] = {
        "real_steps": loop.experience.steps,
        "updates": agent.updates,
        "episodes": loop.experience.episodes,
        "recent_return": float(np.mean(returns[-math.ceil(len(returns) / 10) :])) if returns else None,
        "simulated_share": 0.0,
    }
    if tests:
        kept = loop.milestones.best if loop.config.keep_best else tests[-1]
        metrics["test_steps"] = loop.milestones.steps
        metrics |= {"test_return": kept["mean_return"], "policy_steps": kept["steps"], "tests": tests}
    if loop.config.target_return is not None:
        metrics["reached_target"] = loop.milestones.reached_target
    if loop.milestones.kept:
        metrics["kept_policies"] = list(loop.milestones.kept)
    return metrics


def learning_figure(loop: "OnlineLoop") -> Figure:
    def line(name: str, label: str) -> Line:
        points = np.array(loop.curves[name])
        return Line(label, *points[:: math.ceil(len(points) / _POINTS)].T)

    panels = [
        Panel(title, "real steps", lines=lines, log_y="state_error" in labels)
        for title, labels in _PANELS.items()
        if (lines := [line(name, label) for name, label in labels.items() if name in loop.curves])
    ]
    return Figure(panels or [Panel("No episode ended")], columns=max(1, len(panels)))


def summarise(metrics: Mapping[str, Any]) -> str:
    lines = ["Took {real_steps:,} real steps in {episodes:,} episodes, and made {updates:,} updates.".format(**metrics)]
    if metrics["recent_return"] is not None:
        lines.append("The last training episodes, noise included, returned {recent_return:.5g}.".format(**metrics))
    if metrics.get("state_error") is not None:
        lines.append(
            "{simulated_share:.0%} of the rows learned from were simulated. On unseen steps, the simulator's error "
            "was {state_error:.2g} for states and {reward_error:.2g} for rewards (1 is no skill).".format(**metrics)
        )
    if "constants" in metrics:
        lines.append("Constants: " + ", ".join(f"{name} {value:.5g}" for name, value in metrics["constants"].items()))
    if "tests" in metrics:
        lines.append(
            "This is the policy after {policy_steps:,} steps, whose test returned {test_return:.5g}. "
            "Tests took {test_steps:,} more steps.".format(**metrics)
        )
    if "reached_target" in metrics:
        lines.append(f"The target return was {'' if metrics['reached_target'] else 'not '}reached.")
    if "kept_policies" in metrics:
        lines.append(f"Earlier policies are in its folders {', '.join(metrics['kept_policies'])}.")
    return "\n".join(lines)
