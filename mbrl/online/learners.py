"""Builds the learner that a config names, fresh or from a saved policy."""

import math

import msgspec
import torch

from mbrl.algorithms.awac import AWAC
from mbrl.algorithms.ddpg import DDPG
from mbrl.algorithms.learner import Learner
from mbrl.algorithms.sac import SAC
from mbrl.algorithms.sac_parts import SoftLearner
from mbrl.algorithms.task import Sizes
from mbrl.algorithms.td3 import TD3
from mbrl.config.algorithms import AWACConfig
from mbrl.config.online import DDPGConfig, OffPolicyConfig, OnlineAWACConfig, SACConfig, TD3Config
from mbrl.nets.actor_critic import Critic
from mbrl.nets.mlp import MLP
from mbrl.nets.scaling import Standardiser
from mbrl.optim.adam import track

_ADOPTED_LOG_STD = -2.0


def build_learner(config: OffPolicyConfig, sizes: Sizes) -> Learner:
    if isinstance(config, OnlineAWACConfig):
        return AWAC(AWACConfig(temperature=config.temperature, critic_norm=config.critic_norm), sizes)
    if isinstance(config, SACConfig):
        return SAC(config, sizes)
    if isinstance(config, TD3Config):
        return TD3(config, sizes)
    assert isinstance(config, DDPGConfig)
    return DDPG(config, sizes)


@torch.no_grad()
def adopt(learner: Learner, part: str, source: MLP) -> None:
    """Copy a trained "actor" or "critic" into the learner's, and into its frozen copies.

    Deviations that only the learner's actor has start small, so that it behaves like the source.
    """
    module = learner.get_submodule(part)
    net = module.get_submodule("net")
    assert isinstance(net, MLP)
    net.spec = msgspec.structs.replace(net.spec, activation=source.spec.activation, norm=source.spec.norm)
    for own, given in zip(net.parameters(), source.parameters(), strict=True):
        width = min(own.shape[-1], given.shape[-1])
        own[..., :width] = given[torch.arange(len(own)) % len(given), :, :width]
    weight, bias = net.layers[-1]
    weight[..., source.spec.sizes[-1] :], bias[..., source.spec.sizes[-1] :] = 0, _ADOPTED_LOG_STD
    for name in (f"target_{part}", f"first_{part}"):
        if twin := getattr(learner, name, None):
            track(twin, module, 1.0)
            twin.net.spec = net.spec


@torch.no_grad()
def convert_inputs(learner: Learner, old: Standardiser, new: Standardiser) -> None:
    """Keep what the networks compute when the observations are standardised anew."""
    for net in learner.modules():
        if isinstance(net, MLP):
            weight, bias = net.layers[0]
            own = weight[:, : len(old.mean)]
            bias.add_(old(new.mean).to(own.device)[None] @ own)
            own.mul_((new.std * old.inverse_std).to(own.device)[:, None])


@torch.no_grad()
def convert_values(learner: Learner, factor: float, shift: float) -> None:
    """Keep what the critics predict when its units change (van Hasselt et al., 2016)."""
    if isinstance(learner, SoftLearner):
        learner.log_temperature.add_(math.log(factor))
    for critic in learner.modules():
        if isinstance(critic, Critic):
            weight, bias = critic.net.layers[-1]
            weight.mul_(factor)
            bias.mul_(factor).add_(shift)
