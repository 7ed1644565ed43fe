"""`train-offline`: from a dataset to a policy, without touching the real system."""

import itertools
import logging
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mbrl.config.algorithms import TRAIN_OFFLINE
from mbrl.config.dynamics import EnsembleConfig
from mbrl.config.offline import AutoConfig, BCConfig, OfflineConfig
from mbrl.data.loading import load_dataset
from mbrl.dynamics.fit import fit_model, unfitted_model
from mbrl.dynamics.loading import check_columns, load_model
from mbrl.dynamics.model import Model
from mbrl.offline import budget
from mbrl.offline.trainee import Trainee, algo_name, build_trainee, cloning_config, rival_configs
from mbrl.offline.training import Contest
from mbrl.optim.device import resolve_device, seeded
from mbrl.plants.plant import GradientConfig, Plant
from mbrl.plants.scenario import is_plant, plant_scenario
from mbrl.policies.loading import load_policy
from mbrl.policies.policy import Policy
from mbrl.runs.job import Destination, Input, Job, start_job
from mbrl.selection.report import Report
from mbrl.selection.scoring import default_scenario
from mbrl.selection.select import Bench, distrust
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.validation import require_one_agent_on_vectors

logger = logging.getLogger(__name__)


def train_offline(
    dataset: Dataset | str | Path,
    out: str | Path | None = None,
    *,
    dynamics: Model | str | Path | None = None,
    report: str | Path | None = None,
    force: bool = False,
    config: str | Path | None = None,
    metrics: str | Path | None = None,
    plots: str | Path | None = None,
    **settings: Any,
) -> Policy:
    """Train candidates from cloning to nearly pure TD3, and keep the best that a dynamics model can vouch for."""
    started = time.monotonic()
    chosen = TRAIN_OFFLINE.resolve(config, **settings)
    device = resolve_device(chosen.device)
    data, path = load_dataset(dataset), None if isinstance(dataset, Dataset) else dataset
    _check_learnable(data, chosen, str(path or "The dataset"))
    inputs = {"dataset": Input(data.content_hash, path)}
    model = None if dynamics is None else load_model(dynamics)
    if model is not None:
        check_columns(model.spaces, data.spaces, str(path or "the dataset"))
        inputs["dynamics"] = Input(model.content_hash, model.path)
    destination = Destination(out, force, metrics, plots)
    page = Report(report, "train-offline", destination, inputs)

    with start_job("train-offline", chosen, destination, inputs) as job:
        if job.done and out is not None:
            policy, timings = load_policy(out), dict[str, float]()
        else:
            with seeded(chosen.seed, device), torch.enable_grad():
                policy, timings = _train(data, model, chosen, device, job, started)
            job.finish(policy.write, policy.metrics, timings)
    policy.metrics = job.metrics | {"updates_per_second": timings.get("updates_per_second")}
    policy.path, rows = None if out is None else Path(out), job.metrics["candidates"]
    findings = policy.summary().splitlines()[len(rows) + 1 :]  # what follows the table
    page.write(f"Candidates from {Path(path).name if path else 'a dataset'}", rows, findings, job.figures)
    return policy


def _check_learnable(dataset: Dataset, config: OfflineConfig, name: str) -> None:
    require_one_agent_on_vectors(dataset.spaces, name, "train-offline")
    if isinstance(config, BCConfig):
        if dataset.rewards is None and min(*config.best_fractions, config.best_fraction or 1) < 1:
            raise MbrlError(f"{name} has no reward, so it has no best episodes. Leave out best_fraction.")
        return
    algo = algo_name(config)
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
    dataset: Dataset, model: Model | None, config: OfflineConfig, device: torch.device, job: Job, started: float
) -> tuple[Policy, dict[str, float]]:
    configs = rival_configs(config)
    compares = config.select and config.has_candidates
    if config.has_candidates and not config.select:
        raise MbrlError("Several candidates need selection. Set select=true, or name one, as with --alpha.")
    if compares:
        own = config.best_fractions if isinstance(config, BCConfig) else ()
        configs = [cloning_config(config, dataset, own), *([] if own else configs)]
    racing = len(configs) - 1 if isinstance(config, AutoConfig) else 0

    def build(model: Model | None, plant: Plant | None, updates: list[int] | None = None) -> list[Trainee]:
        trainees = []
        for each, count in itertools.zip_longest(configs, updates or ()):
            with seeded(config.seed, device):
                if plant and isinstance(each, GradientConfig):
                    trainees.append(plant.trainee(count))
                else:
                    trainees.append(build_trainee(each, dataset, model, device, count))
        return trainees

    needs_model = any(each.needs_model for each in configs)
    announced, updates = None, None
    if model is None and (compares or needs_model):
        settings = EnsembleConfig(seed=config.seed, device=config.device)
        if not config.minutes:
            # These trainees are only counted, so that their tables are freed before the fit.
            stand_in = unfitted_model(dataset, settings) if needs_model else None
            announced, updates = configs, budget.usual_updates(build(stand_in, None), racing, config)
        logger.info("First fitting a dynamics model. Next time, --dynamics can reuse one from `mbrl fit-dynamics`.")
        model = fit_model(dataset, settings, job)
    elif model is not None:
        model = model.subset(range(model.members)).to(device)  # the caller's own stays where it is
    doubt = distrust(model) if model else None
    if doubt and compares:
        configs, racing = [cloning_config(config, dataset, (1.0,))], 0
    elif doubt and needs_model:
        raise MbrlError(f"{algo_name(config)} learns inside a model. {doubt}")
    scenario = plant_scenario(model, config, dataset) if model and not doubt else None
    plant = Plant(dataset, model, scenario, config) if model and scenario else None
    if plant:
        configs = plant.rivals(configs)

    trainees = build(model, plant, updates if configs == announced else None)
    if configs != announced:  # the model has changed the plan, or none was fitted
        if config.minutes:
            updates = budget.timed_updates(trainees, racing, config, job, started + 60 * config.minutes)
        else:
            updates = budget.usual_updates(trainees, racing, config)
        if updates:
            trainees.clear()
            trainees = build(model, plant, updates)
    bench = Bench(model, scenario or default_scenario(model), config.seed) if model and not doubt else None
    contest = Contest(trainees, racing, bench, config, job)
    result = contest.run()
    if doubt and compares:
        result.verdict = f"Kept cloning, and trained nothing else. {doubt}"
        if model and is_plant(model, config):
            result.verdict += " The clone has no integral action, so keep the plant's present controller."

    summary = result.summary()
    if plant:
        result.found["plant"], usage = plant.describe(result.chosen.trainee, result.found["actuator_travel"])
        summary += f"\n{usage}"
    policy = result.chosen.trainee.policy(result.chosen.member, result.chosen.early, config, summary)
    main = contest.trainees[-1]
    policy.metrics = {
        "algo": policy.info.algo,
        "chosen": result.chosen.label,
        "verdict": result.verdict,
        "updates": main.updates(),
        "data_return": dataset.metrics["mean_return"],
        **result.found,
        "candidates": result.rows,
    }
    return policy, {"updates_per_second": main.updates() / contest.loops[main].seconds}
