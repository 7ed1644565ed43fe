"""`sweep`: one command with many seeds and settings, ranked."""

import contextlib
import logging
import tempfile
from pathlib import Path
from typing import Any

from mbrl.api.fit_dynamics import fit_dynamics
from mbrl.config.episodes import STEP_TIMEOUT
from mbrl.config.settings import ConfigSource
from mbrl.data.loading import load_input
from mbrl.data.sources import Sources
from mbrl.dynamics.loading import load_model
from mbrl.dynamics.model import Model
from mbrl.dynamics.trust import distrust
from mbrl.envs.batch import EnvBatch
from mbrl.envs.source import EnvSource
from mbrl.policies.checks import by_key, check_same_shapes
from mbrl.runs.executor import open_executor
from mbrl.runs.job import Destination, code_identity, identify, start_job
from mbrl.runs.record import Identity, is_intact, read_record
from mbrl.runs.recorder import write_plots
from mbrl.sweeps.request import Request, extends, same_trials
from mbrl.sweeps.results import Sweep as Sweep
from mbrl.sweeps.results import rank, ranking_figure, write_table
from mbrl.sweeps.runner import Runner
from mbrl.sweeps.trials import Shared, quietly
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.errors import MbrlError

logger = logging.getLogger(__name__)


def sweep(
    command: str,
    dataset: Sources | None = None,
    out: str | Path | None = None,
    *,
    dynamics: Model | str | Path | None = None,
    force: bool = False,
    config: ConfigSource = None,
    metrics: str | Path | None = None,
    plots: str | Path | None = None,
    **settings: Any,
) -> Sweep:
    """Run `command` for each point of `grid` or `search` and each seed. Other settings go to every trial.

    >>> sweep("train-offline", "data.h5", grid={"alpha": [2.5, 40]}, seeds=5, updates=2000).best
    """
    request = Request.resolve(command, config, settings)
    chosen, points = request.config, request.points()
    data, source = (None, None) if dataset is None else load_input(dataset)
    model = None if dynamics is None else load_model(dynamics)
    _check_task(request, data, model)
    environment = _environment(request, data)
    inputs = {} if source is None else {"dataset": source}
    inputs |= {} if model is None else {"dynamics": model.as_input()}
    extra = {"command": command, "fixed": request.fixed, "environment": environment} | code_identity(request.own_code)
    path = None if out is None else Path(out)
    identity = identify("sweep", chosen, inputs, extra)
    earlier, replaces = _earlier_trials(path, identity, force) if path else ({}, force)

    with contextlib.ExitStack() as stack:
        job = stack.enter_context(start_job("sweep", chosen, Destination(out, replaces, metrics, plots), inputs, extra))
        if job.done:
            return Sweep(job.metrics, path)
        scratch = job.scratch or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        executor = stack.enter_context(open_executor(chosen.workers, chosen.scheduler))
        if command == "train-offline" and data is not None and not chosen.env:
            model = _judge(data, model, scratch)
        scoring = {"episodes": chosen.episodes, "seed": chosen.evaluation_seed, "env_args": chosen.env_args}
        shared = Shared(command, data, model, chosen.env, scoring)
        with job.progress("Trials", points.size * chosen.seeds) as advance:
            runner = Runner(
                shared, request.settings_for, request.seeds, identity.inputs, earlier, scratch, job, executor, advance
            )
            points.explore(runner.score)
        found = rank(runner.trials.values(), shared.measure, shared.sign)
        figure = ranking_figure(found)
        job.plot("ranking", figure)

        def write(folder: Path) -> None:
            runner.write_trials(folder)
            write_table(folder / "ranking.csv", found)
            write_plots(folder, {"ranking": figure})

        job.finish(write, found)
    return Sweep(job.metrics, path)


def _check_task(request: Request, data: Dataset | None, model: Model | None) -> None:
    """Refuse now what would fail every trial, perhaps after its training."""
    command, env = request.section.name, request.config.env
    if command == "train-online" and not env:
        raise MbrlError("A sweep of train-online needs --env.")
    if command != "train-online" and data is None:
        raise MbrlError(f"A sweep of {command} needs a dataset, as in `mbrl sweep {command} data.h5`.")
    if command == "fit-dynamics" and (env or model):
        raise MbrlError("A sweep of fit-dynamics ranks by held-out error. Leave out --env and --dynamics.")


def _environment(request: Request, data: Dataset | None) -> dict[str, Any] | None:
    """What identifies the environment, once it has opened and is known to fit the data."""
    if not (env := request.config.env):
        return None
    with contextlib.closing(EnvBatch(EnvSource.of(env, request.config.env_args), 1, STEP_TIMEOUT)) as envs:
        if data is not None:
            check_same_shapes(by_key(data.spaces), by_key(envs.spaces), "The dataset", env)
        return envs.identity


def _judge(data: Dataset, model: Model | None, scratch: Path) -> Model:
    """One model scores every trial, so that the scores compare."""
    if model is None:
        logger.info("Fitting the model that scores every trial.")
        with quietly():
            model = fit_dynamics(data, scratch / "model")
    if doubt := distrust(model):
        raise MbrlError(f"{doubt} It cannot rank trials, so give --env, or a better model with --dynamics.")
    return model


def _earlier_trials(out: Path, identity: Identity, force: bool) -> tuple[dict[str, tuple[float, Path]], bool]:
    """Trials of the result at `out` that still hold, and whether to replace it: growing a sweep needs no --force."""
    record = read_record(out)
    if not (record and record.identity and same_trials(record.identity, identity) and is_intact(out, record)):
        return {}, force
    if record.identity.key == identity.key and (force or not record.metrics["failed"]):
        return {}, force
    finished = [trial for trial in record.metrics["trials"] if trial["score"] is not None]
    earlier = {trial["folder"]: (trial["score"], out / trial["folder"]) for trial in finished}
    return earlier, force or extends(record.identity.settings, identity.settings)
