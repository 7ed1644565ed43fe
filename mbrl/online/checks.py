"""Refuses, before anything is trained or written, settings that cannot apply. Each message names what can."""

import contextlib
import pkgutil

from mbrl.collection.recordings import check_memory
from mbrl.config.online import OnlineConfig
from mbrl.config.train_online import TRAIN_ONLINE
from mbrl.envs.batch import EnvBatch
from mbrl.envs.source import EnvSource
from mbrl.online.agent import Agent
from mbrl.online.starts import WarmStart
from mbrl.policies.checks import check_same_shapes
from mbrl_datasets.errors import MbrlError

_OBSERVED = {"vectors": "one agent that observes vectors", "images": "image observations", "teams": "several agents"}


def agent_type(config: OnlineConfig | type[OnlineConfig]) -> type[Agent]:
    return pkgutil.resolve_name(config.agent)


def check_settings(config: OnlineConfig, source: EnvSource, start: WarmStart) -> None:
    if start.model is not None and not config.simulates:
        raise MbrlError(f"{config.choice} cannot learn in a model. Use --algo sddpg or mbpo, or leave out --dynamics.")
    config.check()
    if config.env_variants or config.eval_episodes:
        require_copies(source)
    if start.actor is not None and config.hidden not in (None, start.actor.spec.sizes[1:-1]):
        raise MbrlError(f"--from fixes the hidden layers at {list(start.actor.spec.sizes[1:-1])}. Leave out hidden.")


def check_task(config: OnlineConfig, envs: EnvBatch, variants: list[EnvSource], start: WarmStart) -> None:
    name, spaces, agent = envs.source.name, envs.spaces, agent_type(config)
    observed = "teams" if spaces.agents else "images" if spaces.is_pixels else "vectors"

    def suits(kind: type[Agent]) -> bool:
        return kind.takes == observed and (kind.takes_discrete_actions or not spaces.discrete_actions)

    if not suits(agent):
        has = "discrete actions" if agent.takes == observed else _OBSERVED[observed]
        needs = "continuous ones" if agent.takes == observed else _OBSERVED[agent.takes]
        others = ", ".join(algo for algo, other in TRAIN_ONLINE.choices.items() if suits(agent_type(other)))
        listed = " or ".join(others.rsplit(", ", 1))
        remedy = f"Use --algo {listed}." if others else "No learner takes both those and discrete actions."
        raise MbrlError(f"{name} has {has}, and {config.choice} needs {needs}. {remedy}")
    start.check(spaces, name)
    agent.check(config, envs, start)
    check_memory(spaces, config.steps or 0)
    for variant in variants[1:]:
        with contextlib.closing(EnvBatch(variant, 1, config.step_timeout)) as other:
            check_same_shapes(other.spaces, spaces, f"The variant {dict(variant.args)}", name)


def require_copies(source: EnvSource) -> None:
    if source.is_instance:
        raise MbrlError("These settings need further copies of the environment. Give its id, or a function to make it.")
