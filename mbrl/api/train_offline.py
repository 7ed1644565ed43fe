"""`train-offline`: from a dataset to a policy, with no real step that decides anything."""

import contextlib
import logging
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from mbrl.config.algorithms import TRAIN_OFFLINE
from mbrl.config.dynamics import AutoDynamicsConfig
from mbrl.config.offline import BCConfig, OfflineConfig
from mbrl.config.user_code import blaming
from mbrl.data.loading import load_input
from mbrl.data.sources import Sources
from mbrl.dynamics.fit import fit_model
from mbrl.dynamics.loading import check_columns, load_model
from mbrl.dynamics.model import Model
from mbrl.dynamics.trust import distrust
from mbrl.envs.source import EnvLike
from mbrl.offline.budget import affordable
from mbrl.offline.recipe import Recipe, make_recipe, needs_model
from mbrl.offline.result import conclude
from mbrl.offline.trainee import Trainee
from mbrl.offline.training import train_candidates
from mbrl.offline.true_curves import TrueCurves, open_test_environment
from mbrl.optim.device import resolve_device, seeded
from mbrl.plants.plant import make_judge, treated_as_plant
from mbrl.policies.loading import load_policy
from mbrl.policies.policy import Policy
from mbrl.runs.files import slug
from mbrl.runs.isolation import isolated
from mbrl.runs.job import Callbacks, Destination, Job, start_job
from mbrl.selection.report import Report
from mbrl.selection.select import Selection, select
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.validation import require_one_agent_on_vectors

logger = logging.getLogger(__name__)


@isolated
def train_offline(
    dataset: Sources,
    out: str | Path | None = None,
    *,
    dynamics: Model | str | Path | None = None,
    env: EnvLike | None = None,
    report: str | Path | None = None,
    callbacks: Callbacks = (),
    force: bool = False,
    config: OfflineConfig | str | Path | None = None,
    metrics: str | Path | None = None,
    plots: str | Path | None = None,
    **settings: Any,
) -> Policy:
    """Train candidates from cloning to nearly pure TD3, and keep the best that a dynamics model can vouch for."""
    started = time.monotonic()
    chosen = TRAIN_OFFLINE.resolve(config, **settings)
    device = resolve_device(chosen.device)
    data, source = load_input(dataset)
    inputs, path = {"dataset": source}, source.path
    _check_learnable(data, chosen, str(path or "The dataset"))
    model = None if dynamics is None else load_model(dynamics)
    if model is not None:
        check_columns(model.spaces, data.spaces, str(path or "the dataset"))
        inputs["dynamics"] = model.as_input()
    destination = Destination(out, force, metrics, plots)
    page = Report(report, "train-offline", destination, inputs)

    with contextlib.ExitStack() as stack:
        envs = open_test_environment(chosen.env if env is None else env, chosen, data, stack)
        extra = envs.identity if envs else {}
        job = stack.enter_context(start_job("train-offline", chosen, destination, inputs, extra, callbacks))
        if job.done and out is not None:
            policy, timings = load_policy(out), dict[str, float]()
        else:
            curves = TrueCurves(envs, chosen, job) if envs else None
            with seeded(chosen.seed, device), blaming(chosen.own_code()):
                policy, timings = _train(data, model, chosen, curves, job, started)
            job.finish(policy.write, policy.metrics, timings)
    policy.metrics = job.metrics | {"updates_per_second": timings.get("updates_per_second")}
    policy.path, rows = None if out is None else Path(out), job.metrics["candidates"]
    findings = policy.summary().splitlines()[len(rows) + 1 :]  # what follows the table
    page.write(f"Candidates from {Path(path).name if path else 'a dataset'}", rows, findings, job.figures)
    return policy


def _check_learnable(dataset: Dataset, config: OfflineConfig, name: str) -> None:
    require_one_agent_on_vectors(dataset.spaces, name, "train-offline")
    if isinstance(config, BCConfig) and dataset.rewards is None and min(config.varied_values) < 1:
        raise MbrlError(f"{name} has no reward, so it has no best episodes. Leave out best_fraction.")
    if not config.needs_rewards:
        return
    algo = config.choice
    if dataset.spaces.discrete_actions:
        raise MbrlError(f"{name} has discrete actions, but {algo} needs continuous ones. Use --algo bc.")
    remedy = "Give it one with `mbrl data relabel --reward EXPRESSION`, or clone it with --algo bc."
    if dataset.rewards is None:
        raise MbrlError(f"{name} has no reward, which {algo} learns from. {remedy}")
    # A constant reward for staying alive does say what is good: not terminating.
    if np.ptp(dataset.rewards) == 0 and not (dataset.rewards[0] and dataset.terminals.any()):
        raise MbrlError(f"{name} has a constant reward ({dataset.rewards[0]:g}), so {algo} cannot learn. {remedy}")
    if not dataset.usable.any():
        raise MbrlError(f"{name} has no step with a known next observation. Record longer episodes, or use --algo bc.")


def _train(
    dataset: Dataset, model: Model | None, config: OfflineConfig, curves: TrueCurves | None, job: Job, started: float
) -> tuple[Policy, dict[str, float]]:
    """Fit, plan, build, train, select."""
    if model is None and needs_model(config):
        logger.info("First fitting a dynamics model. Next time, --dynamics can reuse one from `mbrl fit-dynamics`.")
        model = fit_model(dataset, AutoDynamicsConfig(seed=config.seed, device=config.device), job)
    judge, plant = make_judge(model, dataset, config, config.seed) if model else (None, None)

    recipe = make_recipe(config, dataset, model, plant)

    trainees = [Trainee(spec, dataset, judge) for spec in recipe.learners]
    share, duration = affordable(trainees, config, job, started)
    if share != 1:  # the rates follow the number of updates, so all is planned and built for the new one
        trainees.clear()
        recipe = make_recipe(config, dataset, model, plant, share)
        trainees = [Trainee(spec, dataset, judge) for spec in recipe.learners]
    _announce(recipe, trainees, duration, config, job)

    trained, judge = train_candidates(trainees, judge, curves, job)
    if curves:
        job.plot("true-curves", curves.figure())

    candidates = [each.candidate for each in trained]
    if judge:
        selection = select(candidates, 0, judge)
    else:
        selection = Selection.unranked(candidates, 0, _unranked_verdict(candidates[0].name, model, config))
    if selection.figure:
        job.plot("candidates", selection.figure)
    policy, timings = conclude(selection, trained, recipe, dataset, plant, curves, config)
    if model and not judge:
        policy.info = msgspec.structs.replace(
            policy.info, caution=f"No model vouches for this policy. {distrust(model)}"
        )
    return policy, timings


def _announce(recipe: Recipe, trainees: Sequence[Trainee], duration: str, config: OfflineConfig, job: Job) -> None:
    names = Counter(slug(label).casefold() for each in trainees for label in each.learner.labels)
    if (count := names.total()) > len(names):
        raise MbrlError(f"Several candidates would be saved as {names.most_common(1)[0][0]}. Give each its own label.")
    if count > 1 and not config.select:
        raise MbrlError("Several candidates need selection. Set select=true, or name one, as with --alpha.")
    logger.info("%s\nTraining %d candidate%s will take about %s.", recipe.summary(), count, "s" * (count > 1), duration)
    by_learner = {f"{each.name}/{name}": value for each in recipe.learners for name, value in each.settings.items()}
    last = recipe.learners[-1].settings
    followed = {name: value for name, value in last.items() if getattr(config, name, None) is None}
    job.run.send("describe", name="recipe", document=recipe.as_dict(), parameters=followed | by_learner)


def _unranked_verdict(name: str, model: Model | None, config: OfflineConfig) -> str:
    if model is None or not (config.select and config.has_candidates):
        return f"Trained {name}. No model has checked it."
    advice = " The clone has no integral action, so keep the plant's present controller."
    return f"Kept cloning, and trained nothing else. {distrust(model)}" + advice * treated_as_plant(model, config)
