"""Whether a policy suits a task, and what identifies it to a job."""

import hashlib
import logging
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from mbrl.envs.source import EnvLike, EnvSource
from mbrl.policies.functions import AnyPolicy, FunctionPolicy
from mbrl.runs.job import Input
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.metadata import Spaces, is_same_env
from mbrl_datasets.spaces import images_text

if TYPE_CHECKING:
    from mbrl.policies.policy import Policy

logger = logging.getLogger(__name__)


def by_key(spaces: Spaces) -> Spaces:
    """For comparing with an environment, which gives a policy the parts of a Dict in the policy's own order."""
    return msgspec.structs.replace(spaces, observation_keys=tuple(sorted(spaces.observation_keys)))


def check_fit(policy: AnyPolicy, spaces: Spaces, name: str, is_env: bool = True) -> None:
    """Refuse a saved policy that was made for other observations or actions than `name` has."""
    if policy is None or isinstance(policy, FunctionPolicy):
        return
    own = policy.spaces
    compared = (by_key(own), by_key(spaces)) if is_env else (own, spaces)
    check_same_shapes(*compared, f"The policy {policy.path or ''}".strip(), name)
    tolerance = 1e-6 * np.subtract(own.action_high, own.action_low)
    below = np.subtract(spaces.action_low, own.action_low) > tolerance
    if (below | (np.subtract(own.action_high, spaces.action_high) > tolerance)).any():
        logger.warning("The policy's action bounds are wider than those of %s, so its actions are clipped.", name)


def check_sampling(policy: AnyPolicy, sample: bool) -> None:
    if sample and (policy is None or isinstance(policy, FunctionPolicy) or not policy.controller.is_stochastic):
        raise MbrlError(
            "--sample needs a stochastic policy, such as one from SAC or PPO, and this one has no distribution to "
            "draw from. Leave it out; `mbrl collect --noise` adds noise to any policy."
        )


def check_same_shapes(own: Spaces, other: Spaces, own_name: str, other_name: str) -> None:
    def shapes(spaces: Spaces) -> str:
        keys = spaces.observation_keys if own.observation_keys and other.observation_keys else ()
        parts = f" ({', '.join(f'{key}: {width}' for key, width in keys)})" if keys else ""
        choices = spaces.discrete_actions
        actions = f"a choice of {choices} actions" if choices else f"{spaces.action_size} continuous actions"
        observed = images_text(spaces) if spaces.is_pixels else f"{spaces.observation_size} observation values{parts}"
        return f"{observed} and {actions}" + (f" among {len(spaces.agents)} agents" if spaces.agents else "")

    if shapes(own) != shapes(other):
        raise MbrlError(
            f"{own_name} does not match {other_name}: it has {shapes(own)}, against {shapes(other)}. "
            "Check that both are for the same system, and any --env-arg."
        )


def env_source(env: EnvLike | None, args: Mapping[str, Any], policies: Iterable[AnyPolicy]) -> EnvSource:
    """With the arguments stored in the first of the policies that came from this environment, and `args` over those."""
    saved = (policy.info for policy in policies if not (policy is None or isinstance(policy, FunctionPolicy)))
    source = EnvSource.of(
        env, {**next((info.env_args for info in saved if is_same_env(info.env_id, env) and info.env_args), {}), **args}
    )
    if source.args != args:
        logger.info("Using the environment arguments stored with the policy: %s", dict(source.args))
    return source


def policy_input(policy: "Policy | FunctionPolicy") -> Input:
    """Identifies a policy by what it does, wherever it is kept."""
    if isinstance(policy, FunctionPolicy):
        return Input(policy.content_hash)
    digest = hashlib.sha256(msgspec.json.encode([policy.spaces, policy.controller.config()], order="sorted"))
    for tensor in policy.controller.state_dict().values():
        digest.update(tensor.numpy().tobytes())
    return Input(digest.hexdigest(), policy.path)
