"""What an offline algorithm is built from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor

from mbrl.algorithms.values import critic_loss
from mbrl.config.settings import CriticNorm
from mbrl.dynamics.model import Model
from mbrl.dynamics.scenario import Scenario
from mbrl.nets.actor_critic import Actor, Critic
from mbrl.nets.features import Features
from mbrl.nets.own import Body
from mbrl.optim.adam import Adam
from mbrl.replay.rewards import RewardScaler
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.errors import MbrlError

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Sizes:
    """The settings that follow the data, filled in: `features`, `actions`, `hidden`, `batch_size`, `tau` and so on."""

    features: int
    actions: int
    hidden: tuple[int, ...]
    batch_size: int
    learning_rate: float
    rate_decay: bool
    discount: float
    tau: float
    updates: int
    betas: tuple[float, float] = (0.9, 0.999)
    parts: Mapping[str, Any] = field(default_factory=dict)  # the user's networks and losses, by setting
    _taken: set[str] = field(default_factory=set, compare=False, repr=False)

    def part(self, name: str, usual: T) -> T:
        """What the user gave for a setting such as `actor_loss`, or else the usual."""
        self._taken.add(name)
        return self.parts.get(name, usual)

    def check_parts_taken(self, algorithm: str) -> None:
        if idle := sorted(self.parts.keys() - self._taken):
            raise MbrlError(f"{algorithm} has no use for {idle[0]}. Leave it out.")

    def actor(self, members: int = 1, kind: type[torch.nn.Module] = Actor, hidden: Body | None = None) -> Any:
        """One actor for each candidate."""
        return kind(self.features, self.actions, self.part("actor_network", hidden or self.hidden), (members,))

    def critic(self, members: int = 1, norm: CriticNorm = "last", twins: int = 2, hidden: Body | None = None) -> Critic:
        """Twin critics for each candidate."""
        body = self.part("critic_network", hidden or self.hidden)
        return Critic(self.features, self.actions, body, (members,), twins, norm)

    def critic_loss(self) -> Callable[[Tensor, Tensor], Tensor]:
        """The user's gets targets in the shape of the values, as torch's own losses want them."""
        own: Any = self.part("critic_loss", None)
        return critic_loss if own is None else lambda q, target: own(q, target.expand_as(q))

    def optimiser(self, module: torch.nn.Module, rate_factor: float = 1.0) -> Adam:
        """Adam, at the run's rate and on its schedule."""
        return Adam(module.parameters(), rate_factor * self.learning_rate, decays=self.rate_decay, betas=self.betas)


@dataclass(frozen=True)
class Task:
    """The `sizes`, the `dataset`, and any fitted `model` with the `scenario` in which candidates are judged."""

    sizes: Sizes
    dataset: Dataset
    features: Features
    device: torch.device
    rewards: RewardScaler
    model: Model | None = None  # only the members that training may use; the rest are kept for judging it
    scenario: Scenario | None = None  # in which the candidates will be judged
