"""`compare`: ranks saved policies as `train-offline` ranks its candidates."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from mbrl.config.dynamics import AutoDynamicsConfig
from mbrl.config.episodes import COMPARE, CompareConfig
from mbrl.config.offline import TD3BCConfig
from mbrl.data.loading import load_input
from mbrl.data.sources import Sources
from mbrl.dynamics.fit import fit_model
from mbrl.dynamics.loading import check_columns, load_model
from mbrl.dynamics.model import Model
from mbrl.dynamics.trust import distrust
from mbrl.envs.source import EnvLike
from mbrl.offline.fqe import fqe_values
from mbrl.offline.recipe import cloning, learner_spec
from mbrl.offline.trainee import Trainee
from mbrl.offline.training import make_loop, with_clones
from mbrl.optim.device import CPU, seeded
from mbrl.plants.plant import make_judge
from mbrl.policies.checks import check_same_shapes, policy_input
from mbrl.policies.functions import FunctionPolicy, PolicyLike, resolve_policy
from mbrl.policies.policy import Policy
from mbrl.runs.isolation import isolated
from mbrl.runs.job import Destination, Job, start_job
from mbrl.selection.behaviour import needs_behaviour
from mbrl.selection.halving import real_verdict
from mbrl.selection.report import Report
from mbrl.selection.select import Candidate, Selection, select
from mbrl.selection.trial import Policies, RealTrial
from mbrl.selection.views import ranking_table
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.text import brief
from mbrl_datasets.validation import require_one_agent_on_vectors

_MOST_POLICIES = 200


@dataclass(frozen=True)
class Comparison:
    metrics: dict[str, Any]
    policy: Policy | FunctionPolicy  # the chosen one

    def __repr__(self) -> str:
        return brief(self, chosen=self.chosen, policies=len(self.metrics["candidates"]))

    @property
    def chosen(self) -> str:
        return self.metrics["chosen"]

    def summary(self) -> str:
        return "\n".join([ranking_table(self.metrics["candidates"]), self.metrics["verdict"], *self.metrics["notes"]])


@isolated
def compare(
    policies: Sequence[PolicyLike] | Mapping[str, PolicyLike],
    *,
    dataset: Sources | None = None,
    dynamics: Model | str | Path | None = None,
    env: EnvLike | None = None,
    report: str | Path | None = None,
    config: CompareConfig | str | Path | None = None,
    metrics: str | Path | None = None,
    plots: str | Path | None = None,
    **settings: Any,
) -> Comparison:
    """Rank policies in a model, fitted to `dataset` unless given. With `env`, real episodes decide among the best."""
    chosen = COMPARE.resolve(config, **settings)
    env = chosen.env if env is None else env
    if dataset is None and dynamics is None and env is None:
        raise MbrlError("Say what to compare the policies on: --dataset, --dynamics, --env, or several of them.")
    named = _named(policies)
    baseline = _baseline(named, chosen.baseline)
    inputs = {f"policy{index}": policy_input(policy) for index, policy in enumerate(named.values())}
    data, model = None, None if dynamics is None else load_model(dynamics)
    if dataset is not None:
        data, inputs["dataset"] = load_input(dataset)
    if model is not None:
        inputs["dynamics"] = model.as_input()
    _check_match(named, data, model, env is not None)
    destination = Destination(metrics=metrics, plots=plots)
    page = Report(report, "compare", destination, inputs)

    with contextlib.ExitStack() as stack:
        trial = None
        extra: dict[str, Any] = {"policies": list(named)}
        if env is not None:
            trial = RealTrial(env, {baseline: named[baseline]} | named, chosen, stack)
            extra |= {"env": trial.source.name, "env_args": trial.source.args}
        job = stack.enter_context(start_job("compare", chosen, destination, inputs, extra))
        has_reward = data is not None and data.rewards is not None
        if model is None and data is not None and has_reward:
            model = fit_model(data, AutoDynamicsConfig(seed=chosen.seed, device="cpu"), job)
        selection = _select(named, baseline, model, data, chosen, job)
        rows = {row["name"]: row for row in sorted(selection.rows, key=lambda row: -row.get("score", 0))}
        winner, verdict, notes, found = list(named)[selection.chosen], selection.verdict, [], dict(selection.found)
        if data is not None and has_reward and chosen.fqe and (values := fqe_values(named, data, chosen, job)):
            rows = {name: row | {"fqe_value": values.get(name)} for name, row in rows.items()}
            if len(values) > 1:
                found["fqe_choice"] = max(values, key=values.__getitem__)
                notes.append(f"FQE, a weak second opinion that decides nothing, puts {found['fqe_choice']} first.")
        if trial is not None:
            returns = trial.run([winner, baseline, *rows], bool(selection.found), job)
            rows = {name: rows[name] | _real_row(returns.get(name, [])) for name in (*returns, *rows)}
            notes = [f"Before the real episodes: {verdict}"] * bool(verdict) + notes
            winner, verdict = next(iter(returns)), real_verdict(returns)
            found |= {"env": trial.source.name, "real_episodes": sum(map(len, returns.values()))}
        table = [row | {"chosen": name == winner} for name, row in rows.items()]
        said = {"chosen": winner, "baseline": baseline, "verdict": verdict, "notes": notes}
        job.finish(None, said | found | {"candidates": table})
    page.write(f"Comparison of {len(rows)} policies", table, [verdict, *notes], job.figures)
    return Comparison(job.metrics, named[winner])


def _named(given: Sequence[PolicyLike] | Mapping[str, PolicyLike]) -> Policies:
    if not isinstance(given, Mapping | list | tuple) or not 2 <= len(given) <= _MOST_POLICIES:
        raise MbrlError(f"Give a list of 2 to {_MOST_POLICIES} policies. To score a single one, use `mbrl evaluate`.")
    named: Policies = {}
    for label, each in given.items() if isinstance(given, Mapping) else ((None, each) for each in given):
        policy = resolve_policy(each)
        if policy is None:
            raise MbrlError("Random play is no candidate. Leave it out, and score it with `mbrl evaluate random`.")
        own_name = policy.name if isinstance(policy, FunctionPolicy) else policy.path or policy.info.algo
        name = str(own_name if label is None else label)
        named[f"{name} #{len(named) + 1}" if name in named else name] = policy
    return named


def _baseline(named: Policies, given: str | None) -> str:
    if given is None:
        clones = (name for name, policy in named.items() if isinstance(policy, Policy) and policy.info.algo == "bc")
        return next(clones, next(iter(named)))
    for name in named:
        if Path(name).resolve() == Path(given).resolve():
            return name
    raise MbrlError(f"The baseline {given} is not among the policies. Choose one of: {', '.join(named)}.")


def _check_match(named: Policies, data: Dataset | None, model: Model | None, has_env: bool) -> None:
    if model and data:
        check_columns(model.spaces, data.spaces, "the dataset")
    source, source_name = (model, "the model") if model else (data, "the dataset")
    if source is None:
        return
    require_one_agent_on_vectors(source.spaces, source_name.capitalize(), "compare")
    for name, policy in named.items():
        if isinstance(policy, Policy):
            check_same_shapes(policy.spaces, source.spaces, f"The policy {name}", source_name)
    if not has_env and not (model.has_reward if model else data and data.rewards is not None):
        raise MbrlError(f"Nothing can be ranked, since {source_name} has no reward. See `mbrl data relabel --help`.")


def _select(
    named: Policies, baseline: str, model: Model | None, data: Dataset | None, config: CompareConfig, job: Job
) -> Selection:
    candidates, first = [Candidate(*each) for each in named.items()], list(named).index(baseline)
    judge = make_judge(model, data, config, config.seed)[0] if model else None
    if judge is None:
        return Selection.unranked(
            candidates, first, f"Kept {baseline}, and ranked nothing. {distrust(model)}" if model else ""
        )
    if data is not None and needs_behaviour(judge.model, judge.scenario):
        clones = learner_spec(cloning(TD3BCConfig(seed=config.seed, device="cpu"), data), data, {})
        with seeded(config.seed, CPU):  # those that `train-offline` would train
            (loop := make_loop(trainee := Trainee(clones, data, None), job)).run()
        judge = with_clones(judge, trainee, loop)
    selection = select(candidates, first, judge)
    assert selection.figure is not None
    job.plot("candidates", selection.figure)
    return selection


def _real_row(returns: list[float]) -> dict[str, Any]:
    return {"real_return": fmean(returns) if returns else None, "real_episodes": len(returns), "returns": returns}
