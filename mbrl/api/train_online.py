"""`train_online`: checks the task, runs the loop as a job, and reports."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

import msgspec

from mbrl.collection.episodes import EpisodeSpec
from mbrl.config.online import OnlineConfig
from mbrl.config.train_online import TRAIN_ONLINE
from mbrl.config.user_code import blaming
from mbrl.data.sources import Sources
from mbrl.dynamics.model import Model
from mbrl.envs.batch import EnvBatch
from mbrl.envs.columns import with_declared_columns
from mbrl.envs.source import EnvLike, EnvSource
from mbrl.nets.weights import set_state
from mbrl.online.agent import AgentContext
from mbrl.online.checks import agent_type, check_settings, check_task
from mbrl.online.experience import Experience
from mbrl.online.loop import OnlineLoop
from mbrl.online.milestones import Milestones
from mbrl.online.report import learning_figure, run_metrics, summarise
from mbrl.online.saving import DatasetFile
from mbrl.online.starts import WarmStart
from mbrl.online.workers import LocalWorker, RemoteWorkers, Workers
from mbrl.optim.device import resolve_device, seeded, threads
from mbrl.policies.loading import load_policy
from mbrl.policies.policy import Policy, PolicyInfo
from mbrl.runs.executor import open_executor
from mbrl.runs.files import plain
from mbrl.runs.isolation import isolated
from mbrl.runs.job import Callbacks, Destination, Job, code_identity, start_job
from mbrl.runs.outputs import Lasting
from mbrl_datasets.metadata import Metadata, system_of

_REAL_STEPS = Lasting(
    "online.npz", ("env", "env_code", "env_setup", "env_args", "env_variants", "steps", "algo", "seed")
)
_PLACEMENT = ("workers", "scheduler", "step_timeout")


@isolated
def train_online(
    env: EnvLike | None = None,
    out: str | Path | None = None,
    *,
    dataset: Sources | None = None,
    demonstrations: Sources | None = None,
    dynamics: Model | str | Path | None = None,
    from_policy: Policy | str | Path | None = None,
    save_dataset: str | Path | None = None,
    callbacks: Callbacks = (),
    force: bool = False,
    config: OnlineConfig | str | Path | None = None,
    metrics: str | Path | None = None,
    plots: str | Path | None = None,
    **settings: Any,
) -> Policy:
    """Learn a policy from `steps` real steps, and from any dataset, model or policy given."""
    resolved = TRAIN_ONLINE.resolve(config, **settings)
    start = WarmStart.load({"dataset": dataset, "demonstrations": demonstrations}, dynamics, from_policy)
    env = resolved.env if env is None else env
    source = EnvSource.of(env, start.env_args(env) | resolved.env_args)
    variants = [source.variant(args) for args in resolved.env_variants] or [source]
    with contextlib.closing(EnvBatch(variants[0], resolved.copies, resolved.step_timeout)) as envs:
        resolved = TRAIN_ONLINE.resolve(config, agent_type(resolved).defaults(resolved, envs, start), **settings)
        resolved = msgspec.structs.replace(resolved, env=source.id, env_args=dict(source.args))
        check_settings(resolved, source, start)
        check_task(resolved, envs, variants, start)
        identity = resolved.as_dict() | code_identity(resolved.own_code()) | envs.identity | {"step_timeout": None}
        destination = Destination(out, force, metrics, plots, again=source.is_instance, lasting=_REAL_STEPS)
        saved = DatasetFile(save_dataset, destination, identity, start.inputs)
        if saved.is_missing:  # the policy alone is not all that was asked for
            destination = dataclasses.replace(destination, again=True)
        with (
            start_job("train-online", identity, destination, start.inputs, callbacks=callbacks) as job,
            blaming(resolved.own_code()),
        ):
            if job.done and out is not None:
                return load_policy(out)
            loop = _train(resolved, envs, variants, start, job)
            saved.take(lambda: with_declared_columns(loop.experience.whole_episodes(), envs.first))
            policy = _publish(loop, saved, job)
    policy.path = None if out is None else Path(out)
    return policy


def _train(config: OnlineConfig, envs: EnvBatch, variants: list[EnvSource], start: WarmStart, job: Job) -> OnlineLoop:
    assert config.steps is not None
    device = resolve_device(config.device)
    spaces, env_args = start.columns(envs.spaces), plain(config.env_args)
    metadata = Metadata(spaces=spaces, env_id=config.env, env_args=env_args, step_seconds=start.step_seconds)
    experience = Experience(metadata, list(start.datasets.values()), config.steps)
    spec = EpisodeSpec(source=variants[0], policy=None, seed=config.seed, envs=1, step_timeout=config.step_timeout)
    context = AgentContext(experience, start, envs.first, spec, envs.time_limit, device)
    with contextlib.ExitStack() as stack:
        executor = stack.enter_context(open_executor(config.workers, config.scheduler))
        stack.enter_context(seeded(config.seed, device))
        workers: Workers
        if executor.is_remote:
            workers = RemoteWorkers(variants, executor, envs.time_limit, config.steps)
        else:
            workers = LocalWorker(variants, envs)
        stack.callback(workers.close)
        agent = agent_type(config)(config, context)  # type: ignore[call-arg]
        stack.enter_context(threads(agent.threads))
        milestones = Milestones(agent, variants, spec, executor, starts_trained=start.policy is not None)
        loop = OnlineLoop(agent, workers, milestones, spec, job)
        loop.run()
    return loop


def _publish(loop: OnlineLoop, saved: DatasetFile, job: Job) -> Policy:
    agent, metadata, milestones = loop.agent, loop.experience.metadata, loop.milestones
    own_metrics, figures = agent.conclude()
    metrics, speed = run_metrics(loop) | own_metrics, agent.updates / (loop.update_seconds or 1)
    info = PolicyInfo(
        algo=loop.config.choice,
        summary=summarise(metrics),
        settings={name: value for name, value in loop.config.as_dict().items() if name not in _PLACEMENT},
        data_hash=loop.experience.dataset().content_hash,
        **system_of(metadata),
    )
    if milestones.best_snapshot:
        set_state(agent, milestones.best_snapshot)
    policy = agent.policy(info)

    def write(folder: Path) -> None:
        policy.write(folder)
        saved.write_inside(folder)
        for name, (steps, snapshot) in milestones.kept.items():
            set_state(agent, snapshot)
            earlier = agent.policy(msgspec.structs.replace(info, summary=f"The policy after {steps:,} real steps."))
            earlier.metrics = {"real_steps": steps, "updates": agent.updates}
            earlier.write_with_metrics(folder / name)

    for name, figure in {"learning": learning_figure(loop), **figures}.items():
        job.plot(name, figure)
    job.finish(write, metrics, {"updates_per_second": speed})
    policy.metrics = job.metrics
    return policy
