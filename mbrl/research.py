"""The parts from which your own algorithm is made."""

from mbrl.algorithms.bc import cloning_loss
from mbrl.algorithms.learner import Learner
from mbrl.algorithms.task import Sizes, Task
from mbrl.algorithms.values import advantage_weights, critic_loss, td_target, weighted_likelihood_loss
from mbrl.config.offline import OfflineConfig
from mbrl.config.online import OffPolicyConfig, SimulatorConfig
from mbrl.nets.actor_critic import Actor, Critic, frozen_copy
from mbrl.nets.controller import Controller
from mbrl.nets.gaussian import GaussianActor, SquashedActor
from mbrl.optim.adam import track
from mbrl.replay.transitions import Batch, Sampler

__all__ = [
    "Actor",
    "Batch",
    "Controller",
    "Critic",
    "GaussianActor",
    "Learner",
    "OffPolicyConfig",
    "OfflineConfig",
    "Sampler",
    "SimulatorConfig",
    "Sizes",
    "SquashedActor",
    "Task",
    "advantage_weights",
    "cloning_loss",
    "critic_loss",
    "frozen_copy",
    "td_target",
    "track",
    "weighted_likelihood_loss",
]
