"""Rewards in units that suit a critic, whatever the task's own scale and offset."""

import math
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from mbrl.replay.returns import discounted_sums
from mbrl_datasets.dataset import Dataset

_LARGEST_REWARD = 30  # in these units; a larger one would swamp values that are near 1
_OFFLINE_VALUE = 10  # the size of value that the offline learners' rates were tuned for

Values = TypeVar("Values", NDArray[Any], Tensor)


class RewardScaler(NamedTuple):
    """Learners see (reward − offset)·scale.

    Subtracting an offset would change a task that terminates, so a termination also pays what the offset takes from
    all the steps after it. Every value then moves by the same amount, and the best policy stays the best.
    """

    discount: float
    offset: float = 0.0
    scale: float = 1.0  # 0 while no reward has differed from the rest

    def apply(self, rewards: Values, terminals: Values) -> Values:
        forgone = self.offset * self.discount / (1 - self.discount)
        return (rewards - self.offset - forgone * terminals) * self.scale

    def of_dataset(self, dataset: Dataset) -> NDArray[np.float32]:
        """[steps], or [steps, agents] for a team, whose agents share these units."""
        rewards = dataset.rewards if dataset.agent_rewards is None else dataset.agent_rewards
        assert rewards is not None
        return self.apply(rewards.T, dataset.terminals.astype(np.float32)).T

    def fitted_to_rewards(self, dataset: Dataset) -> "RewardScaler":
        """For a fixed log: a typical reward, paid for ever, is worth 10. A task that can terminate keeps its zero."""
        assert dataset.rewards is not None
        offset = 0.0 if dataset.terminals.any() else float(dataset.rewards.mean(dtype=np.float64))
        size = math.sqrt(np.square(dataset.rewards - offset, dtype=np.float64).mean())
        return RewardScaler(self.discount, offset, _OFFLINE_VALUE * (1 - self.discount) / size if size else 1.0)

    def fitted_to_returns(self, dataset: Dataset) -> "RewardScaler":
        """Units in which the dataset's rewards average 0, and its discounted returns have a root mean square of 1."""
        assert dataset.rewards is not None
        mean = float(dataset.rewards.mean(dtype=np.float64))
        # Where every step terminates, each pays the offset of all the steps after it too.
        centred = RewardScaler(self.discount, mean * (1 - self.discount) if dataset.terminals.all() else mean)
        size = float(np.sqrt(np.square(returns_to_go(centred.of_dataset(dataset), dataset, self.discount)).mean()))
        return centred._replace(scale=1 / size if size else 0.0)

    def suit(self, dataset: Dataset) -> bool:
        """False once a reward is of a size that these units were not made for, as a first success can be."""
        largest = float(np.abs(self._replace(scale=1.0).of_dataset(dataset)).max())
        return largest * self.scale < _LARGEST_REWARD if self.scale else largest == 0

    def restore(self, values: Values) -> Values:
        """A critic's values, as discounted sums of the task's own rewards."""
        return values / self.scale + self.offset / (1 - self.discount)

    def conversion(self, other: "RewardScaler") -> tuple[float, float]:
        """The factor and shift that turn a value in these units into the same value in the other's."""
        return other.scale / self.scale, other.scale * (self.offset - other.offset) / (1 - self.discount)


def returns_to_go(rewards: NDArray[np.float32], dataset: Dataset, discount: float) -> NDArray[np.float64]:
    """Each row's discounted sum to the end of its episode."""
    weights = np.full(rewards.shape, discount)
    weights[dataset.episode_stops - 1] = 0
    return discounted_sums(rewards, weights, negligible=1e-3)
