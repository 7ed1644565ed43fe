"""Refuses, before anything is trained or written, settings that cannot apply. Each message names what can."""

import contextlib
import pkgutil

import msgspec

from mbrl.collection.exploration import check_same_shapes
from mbrl.collection.recordings import check_memory
from mbrl.config.online import OffPolicyConfig, OnlineConfig, ReplayConfig, SimulatorConfig
from mbrl.config.train_online import TRAIN_ONLINE
from mbrl.envs.batch import EnvBatch
from mbrl.envs.source import EnvSource
from mbrl.online.agent import Agent
from mbrl.online.dyna import model_settings
from mbrl.online.starts import WarmStart
from mbrl_datasets.errors import MbrlError

_SIMULATOR_SETTINGS = sorted({*SimulatorConfig.__struct_fields__} - {*OffPolicyConfig.__struct_fields__, "model"})
# Settings that only refine another, and how that is switched on.
_REFINEMENTS = {
    ("model", "--model ensemble"): _SIMULATOR_SETTINGS,
    ("prioritised", "--prioritised"): ["priority_alpha", "priority_beta"],
    ("hindsight", "--hindsight"): ["hindsight_goals"],
    ("continuous_transition", "--set continuous_transition=true"): ["blend_tolerance"],
}
_OBSERVED = {"vectors": "one agent that observes vectors", "images": "image observations", "teams": "several agents"}


def agent_type(config: OnlineConfig | type[OnlineConfig]) -> type[Agent]:
    return pkgutil.resolve_name(config.agent)


def check_settings(config: OnlineConfig, source: EnvSource, start: WarmStart) -> None:
    if config.steps is None:
        raise MbrlError("Say how many real steps to take with --steps, such as --steps 1000.")
    if isinstance(config, SimulatorConfig) and config.model:
        model_settings(config)
    elif start.model is not None:
        raise MbrlError(f"{config.algo} cannot learn in a model. Use --algo sddpg or mbpo, or leave out --dynamics.")
    _check_refinements(config)
    if getattr(config, "anchor", None) and start.policy is None:
        raise MbrlError("anchor keeps the actor near the --from policy. Give one, or leave anchor out.")
    if config.target_return is not None and not config.eval_episodes:
        raise MbrlError("target_return is judged by tests. Leave out eval_episodes, or raise it above 0.")
    resets = getattr(config, "rollout_starts", None) == "reset"
    if source.is_instance and (config.env_variants or config.eval_episodes or resets):
        raise MbrlError("These settings need further copies of the environment. Give its id, or a function to make it.")
    if start.actor is not None and config.hidden not in (None, start.actor.spec.sizes[1:-1]):
        raise MbrlError(f"--from fixes the hidden layers at {list(start.actor.spec.sizes[1:-1])}. Leave out hidden.")


def _check_refinements(config: OnlineConfig) -> None:
    changed = {
        field.name
        for field in msgspec.structs.fields(config)
        if getattr(config, field.name) not in (field.default, {}, ())
    }
    for (switch, option), names in _REFINEMENTS.items():
        if not getattr(config, switch, True) and (idle := sorted(changed.intersection(names))):
            raise MbrlError(f"{idle[0]} has no effect without {option}. Add that, or leave it out.")
    if isinstance(config, ReplayConfig) and config.noise_kind != "ou" and changed & {"ou_theta", "ou_interval"}:
        raise MbrlError("ou_theta and ou_interval need --set noise_kind=ou. Add that, or leave them out.")


def check_task(config: OnlineConfig, envs: EnvBatch, variants: list[EnvSource], start: WarmStart) -> None:
    name, spaces, agent = envs.source.name, envs.spaces, agent_type(config)
    observed = "teams" if spaces.agents else "images" if spaces.is_pixels else "vectors"

    def suits(kind: type[Agent]) -> bool:
        return kind.takes == observed and (kind.takes_discrete_actions or not spaces.discrete_actions)

    if not suits(agent):
        has = "discrete actions" if agent.takes == observed else _OBSERVED[observed]
        needs = "continuous ones" if agent.takes == observed else _OBSERVED[agent.takes]
        others = ", ".join(algo for algo, other in TRAIN_ONLINE.choices.items() if suits(agent_type(other)))
        remedy = (
            f"Use --algo {' or '.join(others.rsplit(', ', 1))}."
            if others
            else "No learner takes both those and discrete actions."
        )
        raise MbrlError(f"{name} has {has}, and {config.algo} needs {needs}. {remedy}")
    start.check(spaces, name)
    agent.check(config, envs, start)
    check_memory(spaces, config.steps or 0)
    for variant in variants[1:]:
        with contextlib.closing(EnvBatch(variant, 1, config.step_timeout)) as other:
            check_same_shapes(other.spaces, spaces, f"The variant {dict(variant.args)}", name)
