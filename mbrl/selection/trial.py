"""The real episodes of a comparison."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from mbrl.collection.episodes import EpisodeSpec
from mbrl.collection.sharing import run_test
from mbrl.config.episodes import CompareConfig
from mbrl.envs.source import EnvLike
from mbrl.policies.checks import check_fit, env_source
from mbrl.policies.functions import FunctionPolicy
from mbrl.policies.policy import Policy
from mbrl.runs.executor import open_executor
from mbrl.runs.figures import Figure, Line, Panel
from mbrl.runs.job import Job
from mbrl.selection.halving import successive_halving
from mbrl_datasets.errors import MbrlError

_PLOTTED_EPISODES = 1000

Policies = dict[str, Policy | FunctionPolicy]


class RealTrial:
    """One environment for all the policies. It is made at once, so that a mistake costs no model fit or episode."""

    def __init__(self, env: EnvLike, policies: Policies, config: CompareConfig, stack: contextlib.ExitStack) -> None:
        """`stack` closes the environment."""
        self._policies, self._config = policies, config
        self.source = env_source(env, config.env_args, policies.values())
        # A callable may keep its state in globals, so it gets one episode at a time.
        has_callables = any(isinstance(policy, FunctionPolicy) for policy in policies.values())
        copies = 1 if has_callables else min(config.envs, config.episodes // 2)
        self._spec = EpisodeSpec(self.source, None, config.seed, copies, config.step_timeout, is_test=True)
        self._envs = stack.enter_context(self._spec.open())
        for policy in policies.values():
            check_fit(policy, self._envs.spaces, self.source.name)

    def run(self, order: Sequence[str], is_ranked: bool, job: Job) -> dict[str, list[float]]:
        """The returns of each policy that ran, best first: the first few in this order, or without a ranking all."""
        shortlist, episodes = list(dict.fromkeys(order)), self._config.episodes
        if is_ranked:
            shortlist = shortlist[: max(2, min(self._config.shortlist, episodes // 2))]
        elif len(shortlist) > episodes:
            raise MbrlError(
                f"No model has made a shortlist, so each of the {len(shortlist)} policies needs a real episode. "
                f"Raise --episodes from {episodes}, or compare fewer."
            )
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
