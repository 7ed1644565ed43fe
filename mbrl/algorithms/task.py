"""What an offline algorithm is built from."""

from dataclasses import dataclass

import torch

from mbrl.dynamics.model import Model
from mbrl.dynamics.scenario import Scenario
from mbrl.nets.features import Features
from mbrl.optim.adam import Adam
from mbrl.replay.rewards import RewardScaler
from mbrl_datasets.dataset import Dataset


@dataclass(frozen=True, kw_only=True)
class Sizes:
    """The settings that follow the data, filled in. Online loops build the same learners from these."""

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

    def optimiser(self, module: torch.nn.Module, rate_factor: float = 1.0) -> Adam:
        return Adam(module.parameters(), rate_factor * self.learning_rate, decays=self.rate_decay, betas=self.betas)


@dataclass(frozen=True)
class Task:
    sizes: Sizes
    dataset: Dataset
    features: Features
    device: torch.device
    rewards: RewardScaler
    model: Model | None = None  # only the members that training may use; the rest are kept for judging it
    scenario: Scenario | None = None  # in which the candidates will be judged
