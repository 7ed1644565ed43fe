"""`collect`: a dataset of an environment's episodes 0, 1, 2 …, cut at the number of steps asked for."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mbrl.collection.episodes import Episode, EpisodeSpec
from mbrl.collection.forks import fork_count
from mbrl.collection.recordings import EpisodeStore, check_memory, to_dataset
from mbrl.collection.sharing import run_episodes
from mbrl.config.episodes import COLLECT, CollectConfig
from mbrl.data.figures import overview
from mbrl.envs.batch import EnvBatch
from mbrl.envs.columns import with_declared_columns
from mbrl.envs.source import EnvLike
from mbrl.policies.checks import check_fit
from mbrl.policies.functions import RANDOM, PolicyLike, resolve_policy
from mbrl.runs.executor import open_executor
from mbrl.runs.files import plain
from mbrl.runs.isolation import isolated
from mbrl.runs.job import Destination, Job, start_job
from mbrl.runs.outputs import Lasting
from mbrl.runs.progress import Advance
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.metadata import Metadata
from mbrl_datasets.storage import read_dataset, write_dataset

_CURVE_POINTS = 200
_ORIGIN = ("steps", "noise", "ou_theta", "random_share", "sample", "envs", "seed")


@isolated
def collect(
    env: EnvLike | None = None,
    out: str | Path | None = None,
    *,
    policy: "PolicyLike | None" = None,
    force: bool = False,
    config: CollectConfig | str | Path | None = None,
    metrics: str | Path | None = None,
    plots: str | Path | None = None,
    **settings: Any,
) -> Dataset:
    """Record `steps` steps of random play, or of a policy with noise."""
    resolved = COLLECT.resolve(config, **settings)
    if resolved.steps is None:
        raise MbrlError("Say how many steps to record with --steps, such as --steps 50000.")
    drift = None if resolved.ou_theta is None else (resolved.ou_theta, 1.0)
    exploring = {"noise": resolved.noise, "ornstein_uhlenbeck": drift, "random_share": resolved.random_share}
    actor = resolve_policy(resolved.policy if policy is None else policy)
    spec = EpisodeSpec.of(resolved, actor, env, resolved.envs, **exploring)
    source, inputs = spec.source, spec.inputs
    origin = {name: value for name, value in resolved.as_dict().items() if name in _ORIGIN}
    origin["policy"] = inputs["policy"].content_hash if inputs else RANDOM
    lasting = Lasting("episodes-*.npz")
    destination = Destination(out, force, metrics, plots, is_file=True, again=source.is_instance, lasting=lasting)
    with spec.open() as envs:
        _check(spec, envs, resolved.steps)
        with start_job("collect", origin | envs.identity | {"env_args": source.args}, destination, inputs) as job:
            if job.done and out is not None:
                return read_dataset(Path(out))
            store = EpisodeStore(job)
            with (
                open_executor(resolved.workers, resolved.scheduler) as executor,
                job.progress("Collecting", resolved.steps, done=store.steps) as advance,
                store.kept_on_failure(),
            ):
                demand = _Steps(resolved.steps, envs.time_limit, store, advance)
                forks = fork_count(spec, envs, demand.wanted(), demand.longest)
                run_episodes(demand, spec, envs, executor, store.offer, forks)
            metadata = Metadata(
                spaces=envs.spaces,
                env_id=source.id,
                env_args=plain(source.args),
                origin={"format": "collect", **origin},
            )
            dataset = to_dataset([store.episodes[index] for index in range(store.in_order)], metadata, resolved.steps)
            dataset = with_declared_columns(dataset, envs.first)
            _record(job, dataset)
            with store.kept_on_failure():
                job.finish(lambda path: write_dataset(dataset, path), dataset.metrics)
    return dataset


class _Steps:
    """Asks for as many episodes as the mean length so far suggests, so that few steps are run and thrown away."""

    def __init__(self, steps: int, time_limit: int | None, store: EpisodeStore, advance: Advance) -> None:
        self._steps, self._time_limit, self._store, self._advance = steps, time_limit, store, advance
        self._indices = (index for index in itertools.count() if index not in store.episodes)
        self._running = 0

    @property
    def longest(self) -> int:
        return self._steps - self._store.steps_in_order

    def wanted(self) -> int:
        store = self._store
        if self.longest <= 0:
            return 0
        missing, count = self._steps - store.steps, len(store.episodes)
        # One guessed episode of full length keeps the first estimates cautious.
        length = (store.steps + min(self._time_limit or self._steps, self._steps)) / (count + 1)
        return max(round(missing / length) - self._running, 0 if self._running else 1)

    def take(self, count: int) -> Sequence[int]:
        self._running += count
        return list(itertools.islice(self._indices, count))

    def keep(self, episode: Episode) -> None:
        self._running -= 1
        self._store.add(episode)
        self._advance(len(episode))


def _check(spec: EpisodeSpec, envs: EnvBatch, steps: int) -> None:
    spaces = envs.spaces
    check_fit(spec.policy, spaces, envs.source.name)
    if spec.noise and spaces.discrete_actions:
        raise MbrlError(f"{envs.source.name} has discrete actions, so --noise cannot apply. Use --random-share.")
    check_memory(spaces, steps)


def _record(job: Job, dataset: Dataset) -> None:
    assert dataset.episode_returns is not None
    job.plot("returns", overview(dataset))
    shown = slice(None, None, math.ceil(len(dataset.episode_stops) / _CURVE_POINTS))
    for stop, value in zip(dataset.episode_stops[shown].tolist(), dataset.episode_returns[shown].tolist(), strict=True):
        job.log({"episode_return": value}, stop)
