"""Learning curves from real episodes, for papers. Nothing in the training or the selection reads them."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from mbrl.collection.episodes import EpisodeSpec, outcomes
from mbrl.collection.sharing import run_test
from mbrl.config.episodes import STEP_TIMEOUT
from mbrl.config.offline import OfflineConfig
from mbrl.envs.batch import EnvBatch
from mbrl.envs.source import EnvLike, EnvSource
from mbrl.policies.checks import by_key, check_same_shapes
from mbrl.policies.policy import Policy
from mbrl.runs.executor import Executor
from mbrl.runs.figures import Figure, Line, Panel
from mbrl.runs.files import slug
from mbrl.runs.job import Job
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.metadata import is_same_env

_POINTS = 10
_MOST_COPIES = 100


def open_test_environment(
    env: EnvLike | None, config: OfflineConfig, dataset: Dataset, stack: contextlib.ExitStack
) -> EnvBatch | None:
    """Opened before the work, so that a mistake costs nothing. `stack` closes it."""
    if env is None:
        if idle := sorted(config.changed().keys() & {"env_args", "eval_episodes"}):
            raise MbrlError(f"{idle[0]} has no effect without --env. Add that, or leave it out.")
        return None
    stored = dataset.metadata.env_args if is_same_env(dataset.metadata.env_id, env) else {}
    source = EnvSource.of(env, stored | config.env_args)
    envs = EnvBatch(source, min(config.eval_episodes, _MOST_COPIES), STEP_TIMEOUT)
    stack.callback(envs.close)
    check_same_shapes(by_key(dataset.spaces), by_key(envs.spaces), "The dataset", source.name)
    return envs


class TrueCurves:
    def __init__(self, envs: EnvBatch, config: OfflineConfig, job: Job) -> None:
        self._spec = EpisodeSpec(envs.source, None, config.seed, envs.size, STEP_TIMEOUT, is_test=True)
        self._envs, self._episodes, self._job = envs, config.eval_episodes, job
        self._checkpoint = job.checkpoint("true-curves")
        self.curves: dict[str, dict[str, list[float]]] = self._checkpoint.load() or {}  # by candidate

    @staticmethod
    def stops(calls: int) -> list[int]:
        return sorted({int(point / _POINTS * calls) for point in range(1, _POINTS + 1)} - {0})

    def measure(self, policies: Mapping[str, Policy], updates: int) -> None:
        """Add a point for each policy that lacks it. Every test starts from the same seeds, those of `evaluate`."""
        for name, policy in policies.items():
            curve = self.curves.setdefault(name, {"updates": [], "returns": []})
            if updates not in curve["updates"]:
                episodes = run_test(replace(self._spec, policy=policy), self._envs, self._episodes, Executor())
                curve["updates"].append(updates)
                curve["returns"].append(outcomes(episodes)["mean_return"])
                self._job.log({f"{slug(name)}/true_return": curve["returns"][-1]}, updates)
        self._checkpoint.save(self.curves)

    def add_to(self, row: dict[str, Any]) -> None:
        """A candidate's curve, and its point for the weights that were kept."""
        if curve := self.curves.get(row["name"]):
            row["real_return"] = dict(zip(curve["updates"], curve["returns"], strict=True)).get(row["updates"])
            row["true_curve"] = curve

    def figure(self) -> Figure:
        lines = [Line(name, curve["updates"], curve["returns"]) for name, curve in self.curves.items()]
        return Figure([Panel(f"True return in {self._spec.source.name}", "updates", "return", lines)], columns=1)
