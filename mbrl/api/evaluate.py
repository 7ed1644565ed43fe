"""`evaluate`: a policy's return in an environment or in a model."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mbrl.collection.episodes import EpisodeSpec, outcomes, team_outcomes
from mbrl.collection.forks import fork_count
from mbrl.collection.sharing import run_test
from mbrl.config.episodes import EVALUATE, EvaluateConfig
from mbrl.envs.source import EnvLike
from mbrl.policies.checks import check_fit, policy_input
from mbrl.policies.functions import AnyPolicy, FunctionPolicy, PolicyLike, resolve_policy
from mbrl.runs.executor import open_executor
from mbrl.runs.figures import Band, Figure, Line, Panel
from mbrl.runs.isolation import isolated
from mbrl.runs.job import Destination, Job, start_job
from mbrl.selection.scores import confidence_interval, d4rl_score
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.teams import returns_text
from mbrl_datasets.text import brief
from mbrl_datasets.validation import require_one_agent_on_vectors

if TYPE_CHECKING:
    from mbrl.dynamics.model import Model

logger = logging.getLogger(__name__)

_PLOTTED_EPISODES = 1000


@dataclass(frozen=True)
class Evaluation:
    """Undiscounted returns, in an environment or a model. `metrics` holds what `--json` prints."""

    metrics: dict[str, Any]

    def __repr__(self) -> str:
        interval = self.ci95 and tuple(float(f"{end:.5g}") for end in self.ci95)
        return brief(self, mean_return=self.mean_return, ci95=interval, episodes=len(self.returns))

    @property
    def mean_return(self) -> float:
        return self.metrics["mean_return"]

    @property
    def ci95(self) -> list[float] | None:
        """The low and high ends of the mean's 95% interval."""
        return self.metrics["ci95"]

    @property
    def returns(self) -> NDArray[np.float64]:
        return np.array(self.metrics["returns"])

    @property
    def success_rate(self) -> float | None:
        return self.metrics.get("success_rate")

    def summary(self) -> str:
        metrics, count = self.metrics, len(self.returns)
        interval = f" (95% interval {self.ci95[0]:.5g} to {self.ci95[1]:.5g})" if self.ci95 else ""
        score = "reward per step" if metrics.get("per_step") else "return"
        lines = [
            f"Mean {score} {self.mean_return:.5g}{interval} over {count} episode{'s' * (count != 1)} in "
            f"{metrics.get('env', 'the model')}; worst {self.returns.min():.5g}, best {self.returns.max():.5g}."
        ]
        if "env" not in metrics:
            outside = f"{metrics['outside_data']:.0%} of the steps lie outside the data"
            lines.append(f"The interval leaves out the model's own error, and {outside}.")
        if "agent_returns" in metrics:
            lines.append(f"By agent: {returns_text(metrics['agent_returns'])}.")
        if self.success_rate is not None:
            lines.append(f"Success rate {self.success_rate:.1%}.")
        if "d4rl_score" in metrics:
            lines.append(f"D4RL-normalised score {metrics['d4rl_score']:.1f} (approximate on v4 and v5 physics).")
        return "\n".join(lines)


@isolated
def evaluate(
    policy: PolicyLike,
    env: EnvLike | None = None,
    *,
    dynamics: "Model | str | Path | None" = None,
    config: EvaluateConfig | str | Path | None = None,
    metrics: str | Path | None = None,
    plots: str | Path | None = None,
    **settings: Any,
) -> Evaluation:
    """Run a policy without noise. In an environment, episode i starts with `reset(seed=seed + i)`."""
    resolved = EVALUATE.resolve(config, **settings)
    if (env is not None) == (dynamics is not None) and (env is not None or resolved.env is None):
        raise MbrlError("Give one of --env, to run the policy in an environment, and --dynamics, to run it in a model.")
    actor, destination = resolve_policy(policy), Destination(metrics=metrics, plots=plots)
    if dynamics is not None:
        return _in_model(actor, dynamics, resolved, destination)
    spec = EpisodeSpec.of(resolved, actor, env, min(resolved.envs, resolved.episodes), is_test=True)
    source, inputs = spec.source, spec.inputs
    extra = {"env": source.name, "env_args": source.args}
    with spec.open() as envs:
        check_fit(actor, envs.spaces, source.name)
        with (
            start_job("evaluate", resolved, destination, inputs, extra) as job,
            open_executor(resolved.workers, resolved.scheduler) as executor,
            job.progress("Evaluating", resolved.episodes) as advance,
        ):
            forks = fork_count(spec, envs, resolved.episodes, resolved.episodes * (envs.time_limit or 0))
            episodes = run_test(spec, envs, resolved.episodes, executor, advance, forks)
            returns = np.array([episode.rewards.sum() for episode in episodes])
            found: dict[str, Any] = {"env": source.name, "mean_length": float(np.mean([*map(len, episodes)]))}
            found |= {"ci95": confidence_interval(returns)} | outcomes(episodes) | team_outcomes(episodes, envs.spaces)
            if (score := d4rl_score(source.id, float(returns.mean()))) is not None:
                found["d4rl_score"] = score
            return _finish(job, returns, found)


def _in_model(
    actor: AnyPolicy, dynamics: "Model | str | Path", config: EvaluateConfig, destination: Destination
) -> Evaluation:
    if config.sample:
        raise MbrlError("--sample works only in an environment. Use --env, or leave it out.")
    if actor is None:
        raise MbrlError("Random play can be evaluated only in an environment. Use --env, or give a policy.")
    if not isinstance(actor, FunctionPolicy):
        require_one_agent_on_vectors(actor.spaces, actor.path or "The policy", "evaluate --dynamics")
    from mbrl.dynamics.loading import load_model
    from mbrl.selection.scoring import simulate_policy

    model = load_model(dynamics).cpu()
    check_fit(actor, model.spaces, "the model", is_env=False)
    if not model.has_reward:
        raise MbrlError(
            f"{model.path or 'The model'} has no reward to score a policy by. "
            "Import its log with --reward, and fit again."
        )
    if not model.trust.usable:
        logger.warning("This model cannot be trusted: %s. %s", model.trust.verdict, model.trust.reason)
    inputs = {"policy": policy_input(actor), "dynamics": model.as_input()}
    with start_job("evaluate", config, destination, inputs) as job:
        returns, found = simulate_policy(actor, model, config.episodes, config.seed)
        return _finish(job, np.asarray(returns, float), found)


def _finish(job: Job, returns: NDArray[np.float64], found: dict[str, Any]) -> Evaluation:
    interval, shown = found["ci95"], returns[:_PLOTTED_EPISODES]
    ends = [0, len(shown) - 1]
    lines = [Line("episodes", np.arange(len(shown)), shown, "points"), Line("mean", ends, [returns.mean()] * 2)]
    bands = [Band("mean", ends, [interval[0]] * 2, [interval[1]] * 2)] if interval else []
    job.plot("returns", Figure([Panel("Return of each episode", "episode", "return", lines, bands)], columns=1))
    summary = {"mean_return": float(returns.mean()), "ci95": interval, "episodes": len(returns)}
    job.finish(None, summary | found | {"returns": returns})
    return Evaluation(job.metrics)
