"""`compare`: ranks saved policies as `train-offline` ranks its candidates."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from mbrl.collection.exploration import check_same_shapes, policy_input
from mbrl.config.compare import COMPARE, CompareConfig
from mbrl.config.dynamics import EnsembleConfig
from mbrl.config.offline import BCConfig
from mbrl.data.loading import load_dataset
from mbrl.dynamics.fit import fit_model
from mbrl.dynamics.loading import check_columns, load_model
from mbrl.dynamics.model import Model
from mbrl.envs.source import EnvLike
from mbrl.nets.controller import ActorController
from mbrl.offline.fqe import fqe_values
from mbrl.offline.trainee import build_trainee, cloning_config
from mbrl.optim.device import seeded
from mbrl.optim.loop import Loop
from mbrl.plants.scenario import plant_scenario
from mbrl.policies.functions import FunctionPolicy, PolicyLike, resolve_policy
from mbrl.policies.policy import Policy
from mbrl.runs.job import Destination, Input, Job, start_job
from mbrl.selection.behaviour import BehaviourModel
from mbrl.selection.halving import real_verdict
from mbrl.selection.report import Report
from mbrl.selection.scoring import default_scenario
from mbrl.selection.select import Bench, distrust, scores, table_row, verdict
from mbrl.selection.trial import RealTrial
from mbrl.selection.views import ranking_figure, ranking_table
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.validation import require_one_agent_on_vectors

_MOST_POLICIES = 200

Policies = dict[str, Policy | FunctionPolicy]


@dataclass(frozen=True)
class Comparison:
    metrics: dict[str, Any]
    policy: Policy | FunctionPolicy  # the chosen one

    @property
    def chosen(self) -> str:
        return self.metrics["chosen"]

    def summary(self) -> str:
        return "\n".join([ranking_table(self.metrics["candidates"]), self.metrics["verdict"], *self.metrics["notes"]])


@dataclass
class _Standing:
    """What is known so far. The rows are in order, best first."""

    rows: dict[str, dict[str, Any]]
    baseline: str
    chosen: str
    verdict: str = ""
    notes: list[str] = field(default_factory=list)
    found: dict[str, Any] = field(default_factory=dict)


def compare(
    policies: Sequence[PolicyLike] | Mapping[str, PolicyLike],
    *,
    dataset: Dataset | str | Path | None = None,
    dynamics: Model | str | Path | None = None,
    env: EnvLike | None = None,
    report: str | Path | None = None,
    config: str | Path | None = None,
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
    data = None if dataset is None else load_dataset(dataset)
    model = None if dynamics is None else load_model(dynamics)
    if data is not None:
        inputs["dataset"] = Input(data.content_hash, None if isinstance(dataset, Dataset) else dataset)
    if model is not None:
        inputs["dynamics"] = Input(model.content_hash, model.path)
    _check_match(named, data, model, env is not None)
    destination = Destination(metrics=metrics, plots=plots)
    page = Report(report, "compare", destination, inputs)

    with contextlib.ExitStack() as stack:
        trial = None
        extra: dict[str, Any] = {"policies": list(named)}
        if env is not None:
            trial = stack.enter_context(contextlib.closing(RealTrial(env, named, baseline, chosen)))
            trial.check()
            extra |= {"env": trial.source.name, "env_args": trial.source.args}
        job = stack.enter_context(start_job("compare", chosen, destination, inputs, extra))
        standing = _Standing({name: {"name": name} for name in named}, baseline, baseline)
        has_reward = data is not None and data.rewards is not None
        if model is None and data is not None and has_reward:
            model = fit_model(data, EnsembleConfig(seed=chosen.seed, device="cpu"), job)
        is_ranked = model is not None and _ask_model(standing, named, model, data, chosen, job)
        if data is not None and has_reward and chosen.fqe and data.usable.any():
            _ask_fqe(standing, named, data, chosen, job)
        if trial is not None:
            _ask_environment(standing, trial, _shortlist(standing, is_ranked, chosen), job)
        rows = [row | {"chosen": name == standing.chosen} for name, row in standing.rows.items()]
        said = {"chosen": standing.chosen, "baseline": baseline, "verdict": standing.verdict, "notes": standing.notes}
        job.finish(None, said | standing.found | {"candidates": rows})
    page.write(f"Comparison of {len(rows)} policies", rows, [standing.verdict, *standing.notes], job.figures)
    return Comparison(job.metrics, named[standing.chosen])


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


def _ask_model(
    standing: _Standing, named: Policies, model: Model, data: Dataset | None, config: CompareConfig, job: Job
) -> bool:
    """Rank in the model, and check its favourite against the baseline. False if the model may not judge."""
    baseline = standing.baseline
    if doubt := distrust(model):
        standing.verdict = f"Kept {baseline}, and ranked nothing. {doubt}"
        return False
    model = model.subset(range(model.members)).cpu()
    bench = Bench(model, plant_scenario(model) or default_scenario(model), config.seed)
    if bench.needs_habit and data is not None:
        bench.behaviour = _behaviour(data, config.seed, job)
    contenders = {name: each.controller if isinstance(each, Policy) else each for name, each in named.items()}
    outcome, names = bench.rank(list(contenders.values())), list(named)
    job.plot("candidates", ranking_figure(names, outcome, model.spaces))
    order = scores(outcome).argsort(descending=True, stable=True).tolist()
    standing.rows = {names[index]: standing.rows[names[index]] | table_row(outcome, index) for index in order}
    standing.found["per_step"] = bench.scenario.per_step
    leader, checked = names[order[0]], None
    if leader != baseline:
        checked, _ = bench.check(contenders[leader], contenders[baseline])
        standing.found["gain"] = {"of": leader, "mean": checked.mean, "ci95": [checked.low, checked.high]}
        standing.chosen = leader if checked.is_credible else baseline
    standing.verdict = verdict(leader, baseline, checked)
    return True


def _behaviour(data: Dataset, seed: int, job: Job) -> BehaviourModel:
    """From the clones that `train-offline` would train."""
    cpu = torch.device("cpu")
    with seeded(seed, cpu), torch.enable_grad():
        clones = build_trainee(cloning_config(BCConfig(), data), data, None, cpu)
        Loop(clones.name, clones, clones.update, clones.calls, job, compile="off").run()
    return BehaviourModel.of(clones.controller(), data)


def _ask_fqe(standing: _Standing, named: Policies, data: Dataset, config: CompareConfig, job: Job) -> None:
    # Planners and Python callables would have to be run on every logged row, one after another.
    actors = {
        name: policy.controller
        for name, policy in named.items()
        if isinstance(policy, Policy) and isinstance(policy.controller, ActorController)
    }
    if not actors:
        return
    values = fqe_values(actors, data, config, job)
    for name, row in standing.rows.items():
        row["fqe_value"] = values.get(name)
    if len(values) > 1:
        favourite = standing.found["fqe_choice"] = max(values, key=values.__getitem__)
        standing.notes.append(f"FQE, a weak second opinion that decides nothing, puts {favourite} first.")


def _shortlist(standing: _Standing, is_ranked: bool, config: CompareConfig) -> list[str]:
    """The model's choice, the baseline, then the model's order. Without a model's word, everyone."""
    names = list(dict.fromkeys([standing.chosen, standing.baseline, *standing.rows]))
    if is_ranked:
        return names[: max(2, min(config.shortlist, config.episodes // 2))]
    if len(names) > config.episodes:
        raise MbrlError(
            f"No model has made a shortlist, so each of the {len(names)} policies needs a real episode. "
            f"Raise --episodes from {config.episodes}, or compare fewer."
        )
    return names


def _ask_environment(standing: _Standing, trial: RealTrial, shortlist: list[str], job: Job) -> None:
    returns = trial.run(shortlist, job)
    standing.rows = {name: standing.rows[name] for name in (*returns, *standing.rows)}
    for name, row in standing.rows.items():
        own = returns.get(name, [])
        row |= {"real_return": fmean(own) if own else None, "real_episodes": len(own), "returns": own}
    if standing.verdict:
        standing.notes.insert(0, f"Before the real episodes: {standing.verdict}")
    standing.chosen, standing.verdict = next(iter(returns)), real_verdict(returns)
    standing.found |= {"env": trial.source.name, "real_episodes": sum(map(len, returns.values()))}
