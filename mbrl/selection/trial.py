"""The real episodes of a comparison."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

from mbrl.api.evaluate import run_test
from mbrl.collection.episodes import EpisodeSpec
from mbrl.collection.exploration import check_fit, stored_env_args
from mbrl.config.compare import CompareConfig
from mbrl.envs.batch import EnvBatch
from mbrl.envs.source import EnvLike, EnvSource
from mbrl.policies.functions import FunctionPolicy
from mbrl.policies.policy import Policy
from mbrl.runs.executor import open_executor
from mbrl.runs.figures import Figure, Line, Panel
from mbrl.runs.job import Job
from mbrl.selection.halving import successive_halving

logger = logging.getLogger(__name__)

_PLOTTED_EPISODES = 1000


class RealTrial:
    """One environment for all the policies. It is made at once, so that a mistake costs no model fit or episode."""

    def __init__(
        self, env: EnvLike, policies: Mapping[str, Policy | FunctionPolicy], baseline: str, config: CompareConfig
    ) -> None:
        self._policies, self._config = policies, config
        stored = next(filter(None, (stored_env_args(policies[name], env) for name in (baseline, *policies))), {})
        self.source = EnvSource.of(env, stored | config.env_args)
        if self.source.args != config.env_args:
            logger.info("Using the environment arguments stored with the policies: %s", dict(self.source.args))
        # A callable may keep its state in globals, so it gets one episode at a time.
        has_callables = any(isinstance(policy, FunctionPolicy) for policy in policies.values())
        copies = 1 if has_callables else min(config.envs, config.episodes // 2)
        self._spec = EpisodeSpec(
            source=self.source,
            policy=None,
            seed=config.seed,
            envs=copies,
            step_timeout=config.step_timeout,
            is_test=True,
        )
        self._envs = EnvBatch(self.source, copies, config.step_timeout)

    def check(self) -> None:
        for policy in self._policies.values():
            check_fit(policy, self._envs.spaces, self.source.name)

    def run(self, shortlist: Sequence[str], job: Job) -> dict[str, list[float]]:
        """The returns of each policy that ran, best first."""
        with open_executor(None, None) as executor, job.progress("Real episodes", self._config.episodes) as advance:

            def play(name: str, numbers: range) -> list[float]:
                spec = replace(self._spec, policy=self._policies[name], seed=self._config.seed + numbers.start)
                episodes = run_test(spec, self._envs, len(numbers), executor, advance)
                return [float(episode.rewards.sum()) for episode in episodes]

            returns = successive_halving(shortlist, self._config.episodes, play)
        shown = {name: returns[name][:_PLOTTED_EPISODES] for name in self._policies if name in returns}
        lines = [Line(name, list(range(len(own))), own) for name, own in shown.items()]
        job.plot("real", Figure([Panel(f"Real episodes in {self.source.name}", "episode", "return", lines)], columns=1))
        return returns

    def close(self) -> None:
        self._envs.close()
