"""The maps from the plant's observations and rewards to a learner's, which follow the growing experience."""

from collections.abc import Mapping
from typing import Any

from mbrl.algorithms.learner import Learner
from mbrl.config.online import OnlineConfig
from mbrl.nets.features import Features, goal_features
from mbrl.nets.weights import get_weights, set_weights
from mbrl.online.learners import convert_values
from mbrl.replay.logged import logged_transitions
from mbrl.replay.rewards import RewardScaler
from mbrl.replay.transitions import Batch
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.metadata import Spaces

_GROWTH = 1.2  # they are fitted again whenever the data has grown by this factor


class Scales:
    def __init__(self, config: OnlineConfig, spaces: Spaces, discount: float) -> None:
        self.features = Features(spaces, goal_features(spaces))
        self.units = RewardScaler(discount, scale=0.0 if config.normalise_rewards else 1.0)
        self.fits_features, self._fits_rewards = config.normalise_observations, config.normalise_rewards
        self._rows = 0

    def keep_features(self, features: Features) -> None:
        """Those of a trained actor, which must not change under it."""
        self.features, self.fits_features = features, False

    def are_outdated(self, rows: int, fresh: Dataset | None) -> bool:
        """For an experience of this many rows, of which `fresh` have just come."""
        return rows >= _GROWTH * self._rows or (self._fits_rewards and fresh is not None and not self.units.suit(fresh))

    def fit(self, dataset: Dataset, learner: Learner, rewarded: Dataset | None = None) -> None:
        """The learner's values keep their meaning. `rewarded` are the steps that it learns from, if they differ."""
        self._rows = len(dataset)
        if self.fits_features:
            self.features.observation_scale.fit(dataset.observations)
        if self._fits_rewards:
            units = self.units.fitted(rewarded or dataset)
            if self.units.scale and units.scale:
                convert_values(learner, *self.units.conversion(units))
            if units.scale or not self.units.scale:
                self.units = units

    def transitions(self, dataset: Dataset, n_step: int = 1) -> Batch:
        return logged_transitions(dataset, self.features, self.units.of_dataset(dataset), self.units.discount, n_step)

    def state(self) -> dict[str, Any]:
        return {"features": get_weights(self.features), "units": self.units, "rows": self._rows}

    def load_state(self, state: Mapping[str, Any]) -> None:
        set_weights(self.features, state["features"])
        self.units, self._rows = RewardScaler(*state["units"]), state["rows"]
