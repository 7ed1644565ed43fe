"""The maps from the plant's units to a learner's, and how its networks follow when those change."""

import math
from typing import Any

import msgspec
import torch

from mbrl.algorithms.learner import Learner
from mbrl.algorithms.sac_parts import SoftLearner
from mbrl.config.online import OnlineConfig
from mbrl.nets.actor_critic import Critic
from mbrl.nets.features import Features, goal_features
from mbrl.nets.mlp import MLP
from mbrl.nets.own import Net
from mbrl.nets.scaling import Standardiser
from mbrl.optim.adam import track
from mbrl.replay.logged import logged_transitions
from mbrl.replay.rewards import RewardScaler
from mbrl.replay.transitions import Batch
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.metadata import Spaces

_ADOPTED_LOG_STD = -2.0


@torch.no_grad()
def adopt(learner: Learner, part: str, source: Net) -> None:
    """Copy a trained "actor" or "critic" into the learner's, and into its frozen copies.

    Deviations that only the learner's actor has start small, so that it behaves like the source.
    """
    module = learner.get_submodule(part)
    net: Any = module.get_submodule("net")
    if not (isinstance(net, MLP) and isinstance(source, MLP)):
        if (
            getattr(net.spec, "network", None) != getattr(source.spec, "network", None)
            or net.spec.sizes != source.spec.sizes
        ):
            raise MbrlError(
                f"--from needs the {part}_network and the kind of algorithm that the policy was trained with."
            )
        for name in (part, f"target_{part}", f"first_{part}"):
            if twin := getattr(learner, name, None):
                twin.net.adopt(source)
        return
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
            critic.net.rescale(factor, shift)


_GROWTH = 1.2  # they are fitted again whenever the data has grown by this factor


class Scales:
    def __init__(self, config: OnlineConfig, spaces: Spaces, discount: float) -> None:
        self.features = Features(spaces, goal_features(spaces))
        self.rewards = RewardScaler(discount, scale=0.0 if config.normalise_rewards else 1.0)
        self.fits_features, self._fits_rewards = config.normalise_observations, config.normalise_rewards
        self.rows = 0

    def keep_features(self, features: Features) -> None:
        """Those of a trained actor, which must not change under it."""
        self.features, self.fits_features = features, False

    def are_outdated(self, rows: int, fresh: Dataset | None) -> bool:
        """For an experience of this many rows, of which `fresh` have just come."""
        return rows >= _GROWTH * self.rows or (
            self._fits_rewards and fresh is not None and not self.rewards.suit(fresh)
        )

    def fit(self, dataset: Dataset, learner: Learner, rewarded: Dataset | None = None) -> None:
        """The learner's values keep their meaning. `rewarded` are the steps that it learns from, if they differ."""
        self.rows = len(dataset)
        if self.fits_features:
            self.features.observation_scale.fit(dataset.observations)
        elif not self.features.observation_scale.inverse_std.all():
            self._open_constant_columns(dataset, learner)
        if self._fits_rewards:
            scaler = self.rewards.fitted_to_returns(rewarded or dataset)
            if self.rewards.scale and scaler.scale:
                convert_values(learner, *self.rewards.conversion(scaler))
            if scaler.scale or not self.rewards.scale:
                self.rewards = scaler

    @torch.no_grad()
    def _open_constant_columns(self, dataset: Dataset, learner: Learner) -> None:
        """Let a trained actor see columns that never moved in its own data. They start with no weight."""
        kept = self.features.observation_scale
        fresh = Standardiser(len(kept.mean)).fit(dataset.observations)
        if not (moving := (kept.inverse_std == 0) & (fresh.inverse_std > 0)).any():
            return
        was_silent = ~self.features.of_dataset(dataset)[0].any(0)
        kept.std[moving], kept.inverse_std[moving] = fresh.std[moving], fresh.inverse_std[moving]
        woken = (was_silent & self.features.of_dataset(dataset)[0].any(0)).nonzero()[:, 0]
        for net in learner.modules():
            if isinstance(net, MLP):
                net.layers[0][0][:, woken] = 0

    def transitions(self, dataset: Dataset, n_step: int = 1) -> Batch:
        return logged_transitions(
            dataset, self.features, self.rewards.of_dataset(dataset), self.rewards.discount, n_step
        )
