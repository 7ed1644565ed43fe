"""What the online loop needs from a learner, whatever it learns from."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import msgspec
import torch
from torch import Tensor

from mbrl.algorithms.learner import Learner
from mbrl.collection.episodes import EpisodeSpec
from mbrl.config.online import OnlineConfig
from mbrl.envs.batch import EnvBatch
from mbrl.envs.source import Env
from mbrl.nets.controller import ActorController, Controller
from mbrl.nets.gaussian import GaussianActor
from mbrl.nets.weights import get_state
from mbrl.online.experience import Experience
from mbrl.online.scales import Scales, adopt
from mbrl.online.schedule import Schedule
from mbrl.online.starts import WarmStart
from mbrl.optim.adam import Adam
from mbrl.optim.loop import Diverged
from mbrl.policies.policy import Policy, PolicyInfo
from mbrl.replay.rewards import RewardScaler
from mbrl.runs.figures import Figure
from mbrl_datasets.errors import MbrlError

_DECIDING_EPISODES = 10  # in a test that picks a policy or stops the run
_DECAYING_SHARE, _LAST_RATE = 0.5, 0.05


@dataclass(frozen=True)
class AgentContext:
    """What an agent is built from."""

    experience: Experience
    start: WarmStart
    env: Env  # for what it declares; only the loop steps it
    spec: EpisodeSpec
    time_limit: int | None
    device: torch.device


class Agent:
    """A config names its agent, which is built as `agent(config, context)`."""

    takes: ClassVar[str] = "vectors"  # or "images", or "teams"
    takes_discrete_actions: ClassVar[bool] = False

    config: OnlineConfig
    schedule: Schedule
    experience: Experience
    updates = 0
    # The attributes that bring back a moment's policy, and the others that training needs to go on.
    policy_parts: tuple[str, ...]
    training_parts: tuple[str, ...] = ()

    @classmethod
    def defaults(cls, config: Any, envs: EnvBatch, start: WarmStart) -> dict[str, Any]:
        """Those that follow the other settings, the environment and the warm start."""
        decides = (config.keep_best and not envs.source.is_instance) or config.target_return is not None
        return {"eval_episodes": _DECIDING_EPISODES if decides else 0}

    @classmethod
    def check(cls, config: Any, envs: EnvBatch, start: WarmStart) -> None:
        """Refuse what this agent cannot do, before anything is written."""

    @property
    def owed(self) -> int:
        """Updates to make before the next real step."""
        return self.schedule.updates_due(self.experience.steps) - self.updates

    @property
    def threads(self) -> int:
        return 1 if max(self.schedule.sizes.hidden) <= 128 else 8

    def absorb(self) -> None:
        """Called whenever the experience has grown, and at the start."""

    def prepare(self, count: int) -> int:
        """Work ahead of `train` that is no update. Returns how many of `count` updates it lasts for."""
        return count

    def gauges(self) -> dict[str, float]:
        """What else to plot against the real steps."""
        return {}

    def train(self, count: int) -> dict[str, float]:
        """Make about `count` updates, at least one, and return the last losses."""
        raise NotImplementedError

    def controller(self) -> Controller:
        """A copy of the policy as it is now."""
        raise NotImplementedError

    def policy(self, info: PolicyInfo | None = None) -> Policy:
        """With `info`, a policy to keep."""
        return Policy(self.controller(), info or PolicyInfo(algo=self.config.choice))

    def exploring(self, spec: EpisodeSpec) -> EpisodeSpec:
        """The spec with the current policy, as it explores."""
        policy = self.policy()
        return replace(spec, policy=policy, samples=policy.controller.is_stochastic)

    def snapshot(self) -> dict[str, Any]:
        return get_state(self, self.policy_parts)

    def resumed(self) -> None:
        """Called once its parts and the experience have come back from a checkpoint."""

    def conclude(self) -> tuple[dict[str, Any], dict[str, Figure]]:
        """Further metrics and figures of the finished run."""
        return {}, {}


class LearnerAgent(Agent):
    """One `Learner`, and the maps between the plant's units and its own."""

    policy_parts = ("learner", "scales.features", "scales.rewards", "scales.rows", "updates")

    def __init__(self, config: OnlineConfig, context: AgentContext, schedule: Schedule, learner: Learner) -> None:
        self.config, self.schedule, self.learner = config, schedule, learner
        self.experience, self.device = context.experience, context.device
        self.spaces = self.experience.metadata.spaces
        self.scales = Scales(config, self.spaces, schedule.sizes.discount)
        if context.start.policy is not None:
            self._adopt(context.start.policy)
        learner.check(config.title)
        learner.to(self.device)

    def controller(self) -> Controller:
        return self.learner.controller(0, self.spaces, copy.deepcopy(self.scales.features)).requires_grad_(False)

    def policy(self, info: PolicyInfo | None = None) -> Policy:
        """One to keep has its critics too."""
        if info is None:
            return super().policy()
        scaler, critic = self.scales.rewards, self.learner.critic_net
        info = msgspec.structs.replace(
            info, reward_offset=scaler.offset, reward_scale=scaler.scale, discount=scaler.discount
        )
        return Policy(self.controller(), info, None if critic is None else critic.select(0))

    def conclude(self) -> tuple[dict[str, Any], dict[str, Figure]]:
        if not self.scales.rewards.scale:
            raise MbrlError(
                f"Every reward in {self.experience.rows:,} steps was the same, so there was nothing to learn. "
                "Check the reward, take more --steps, or add a --dataset that holds some successes."
            )
        return {}, {}

    def set_rates(self, progress: float, holds_actor: bool = False) -> None:
        """`progress` runs from 0 to 1."""
        actor_weight = next(self.learner.actor_net.parameters())
        for optimiser in self.learner.modules():
            if isinstance(optimiser, Adam):
                factor = min(1, max((1 - progress) / _DECAYING_SHARE, _LAST_RATE)) if optimiser.decays else 1
                waits = holds_actor and any(part is actor_weight for part in optimiser.trained)
                optimiser.learning_rate.fill_(0 if waits else factor * optimiser.peak_rate)

    def checked(self, losses: Mapping[str, Tensor]) -> dict[str, float]:
        values = {name: float(loss.mean()) for name, loss in losses.items()}
        weights = sum(float(part.sum()) for part in self.learner.actor_net.state_dict().values())
        limit = 1e12 if self.config.normalise_rewards else 1e30  # values are near 1 in the learner's units
        for name, value in (values | {"actor's weights": weights}).items():
            if not abs(value) < limit:
                raise Diverged(
                    f"Training diverged: the {name.replace('_', ' ')} reached {value:.3g} after {self.updates:,} "
                    "updates, so nothing was saved. Lower learning_rate."
                )
        return values

    def _adopt(self, start: Policy) -> None:
        """Take the policy's features and actor, and its critics if they answer the same question."""
        assert isinstance(start.controller, ActorController)
        info, critic, own, scales = start.info, start.critic, self.learner.critic_net, self.scales
        scales.keep_features(copy.deepcopy(start.controller.features))
        self.spaces = start.spaces
        adopt(self.learner, "actor", start.controller.net)
        if start.controller.deviations and isinstance(actor := self.learner.get_submodule("actor"), GaussianActor):
            actor.log_std.data.copy_(torch.tensor(start.controller.deviations).log())
        same_question = info.discount == scales.rewards.discount and self.config.normalise_rewards
        if own and critic and critic.spec.sizes == own.spec.sizes and same_question:
            adopt(self.learner, "critic", critic)
            scales.rewards = RewardScaler(scales.rewards.discount, info.reward_offset, info.reward_scale)
