"""Learning from images: an encoder with a loss of its own, and an ordinary off-policy agent on its codes.

Images stay uint8 in the experience. The encoder learns in a few bursts, and every image is encoded again after each,
so no code is ever stale and the critic's updates cost no convolutions.
"""

import copy
import dataclasses
import math
import pkgutil
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
import numpy as np
import torch
from torch import Tensor

from mbrl.algorithms.curl import CURL
from mbrl.algorithms.rig import VAE
from mbrl.collection.episodes import EpisodeSpec
from mbrl.config.online import OffPolicyConfig
from mbrl.config.pixels import PixelConfig
from mbrl.envs.batch import EnvBatch
from mbrl.nets.controller import ActorController
from mbrl.nets.encoder import Encoder, EncoderSpec
from mbrl.nets.pixel_controller import PixelController, Sight
from mbrl.online.agent import Agent, AgentContext
from mbrl.online.off_policy import OffPolicyAgent, ReplayAgent, with_noise
from mbrl.online.pixels.codes import CodedExperience
from mbrl.online.starts import WarmStart
from mbrl.optim.loop import Diverged
from mbrl.replay.hindsight import Hindsight
from mbrl.runs.figures import Figure
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.metadata import Spaces

# At this share of the steps after the warm-up, the encoder has made that share of its updates.
_BURSTS = ((0.0, 0.3), (0.05, 0.5), (0.125, 0.7), (0.25, 0.9), (0.4, 1.0))
_LAST_RATE = 0.03
_UPDATES_PER_TICK = 25
_BACKGROUND_IMAGES = 256
_UPDATE_BUDGET, _MOST_UPDATES_PER_STEP = 40_000, 8

C = TypeVar("C", bound=OffPolicyConfig)


def settings_for(kind: type[C], config: PixelConfig, **changes: Any) -> C:
    """The inner agent's config, with every setting that it shares."""
    assert config.steps is not None
    shared = {name: value for name, value in msgspec.structs.asdict(config).items() if name in kind.__struct_fields__}
    ratio = config.updates_per_step or float(np.clip(_UPDATE_BUDGET / config.steps, 1, _MOST_UPDATES_PER_STEP))
    shared.update(changes, updates_per_step=ratio, normalise_observations=False)
    return kind(**shared)


class PixelAgent(Agent):
    """`updates` counts the encoder's too."""

    takes = "images"
    config: PixelConfig

    def __init__(
        self,
        config: PixelConfig,
        context: AgentContext,
        vision: Callable[[Encoder], CURL | VAE],
        inner: OffPolicyConfig,
        goals: Callable[[Dataset], Hindsight] | None = None,
        latent_size: int | None = None,
    ) -> None:
        assert config.steps is not None
        self.config, self.experience, self.device = config, context.experience, context.device
        self.spaces = self.experience.metadata.spaces
        self.sight = self.sight_of(config, self.spaces, "The environment")
        shape = dict(self.spaces.image_shapes)[self.sight.keys[0]]
        spec = EncoderSpec(shape, config.image_size, config.encoder_channels, config.keypoints, latent_size)
        self.encoder = Encoder(spec)
        self.vision = vision(self.encoder).to(self.device)
        self.coded = CodedExperience(self.experience, config.steps, self.sight, self.encoder, self.restate)
        self.coded.follow()
        # These are views, so they follow each new encoding.
        datasets, first = {}, 0
        for name, dataset in context.start.datasets.items():
            datasets[name], first = self.coded.dataset(first, first + len(dataset)), first + len(dataset)
        start = dataclasses.replace(context.start, datasets=datasets)
        coded = dataclasses.replace(context, experience=self.coded, start=start)
        self.inner: OffPolicyAgent = pkgutil.resolve_name(inner.agent)(inner, coded, goals)
        sizes = self.inner.schedule.sizes
        sizes = dataclasses.replace(sizes, updates=sizes.updates + config.encoder_updates)
        self.schedule = dataclasses.replace(self.inner.schedule, sizes=sizes)
        self._encoder_updates = 0
        self._encoder_losses: dict[str, float] = {}
        self.policy_parts = ("encoder", "updates", *(f"inner.{part}" for part in self.inner.policy_parts))
        own = ("vision", "_encoder_updates", "_encoder_losses")
        self.training_parts = (*own, *(f"inner.{part}" for part in self.inner.training_parts))

    @classmethod
    def sight_of(cls, config: PixelConfig, spaces: Spaces, name: str) -> Sight:
        raise NotImplementedError

    @classmethod
    def defaults(cls, config: PixelConfig, envs: EnvBatch, start: WarmStart) -> dict[str, Any]:
        return ReplayAgent.defaults(config, envs, start)

    @classmethod
    def check(cls, config: PixelConfig, envs: EnvBatch, start: WarmStart) -> None:
        name, shapes = envs.source.name, dict(envs.spaces.image_shapes)
        keys = cls.sight_of(config, envs.spaces, name).keys
        if len({shapes[key] for key in keys}) > 1:
            found = ", ".join(f"{key} {shapes[key]}" for key in keys)
            raise MbrlError(
                f"{config.choice} reads all images with one encoder, and those of {name} differ in shape: {found}. "
                "Wrap the environment to give them one shape."
            )
        if start.policy is not None:
            raise MbrlError(
                f"{config.choice} learns its own encoder, so it cannot start --from a policy. Leave it out."
            )

    def restate(self, dataset: Dataset) -> Dataset:
        """Coded steps, with the rewards and endings to learn from."""
        return dataset

    def recoded(self, codes: Tensor) -> None:
        """Called with every image's new code when the encoder has changed. Standardises the actor's input.

        A code's columns share one scale, so that those which hold only noise stay small. Goals take that of the views,
        since the environment's own goal may never vary.
        """
        if not self.config.normalise_observations:
            return
        scale = self.inner.scales.features.observation_scale.fit(self.coded.dataset().observations)
        means, spreads = scale.mean.view(-1, codes.shape[1]), scale.std.view(-1, codes.shape[1])
        if self.sight.goal is not None:
            spreads[[0, -1]], means[[0, -1]] = torch.std_mean(codes, 0, correction=0)
        spreads.copy_(spreads.square().mean(1, keepdim=True).sqrt())
        scale.inverse_std.copy_(torch.where(scale.std > 0, 1 / scale.std, 0))

    @property
    def owed(self) -> int:
        return self._encoder_owed or self.schedule.updates_due(self.experience.steps) - self.inner.updates

    def exploring(self, spec: EpisodeSpec) -> EpisodeSpec:
        return with_noise(super().exploring(spec), self.config)

    def absorb(self) -> None:
        if self._encoder_updates and not self._encoder_owed:
            self.coded.follow()
            self.inner.absorb()

    def train(self, count: int) -> dict[str, float]:
        if self._encoder_owed:
            losses = self._train_encoder(min(count, self._encoder_owed, _UPDATES_PER_TICK))
        else:
            losses = self.inner.train(count)
        self.updates = self.inner.updates + self._encoder_updates
        return losses

    def controller(self) -> PixelController:
        actor = self.inner.controller()
        assert isinstance(actor, ActorController)
        return PixelController(self.spaces, self.sight, copy.deepcopy(self.encoder), actor)

    def resumed(self) -> None:
        self.coded.follow(afresh=True)

    def conclude(self) -> tuple[dict[str, Any], dict[str, Figure]]:
        metrics, figures = self.inner.conclude()
        return metrics | {"encoder_updates": self._encoder_updates, **self._encoder_losses}, figures

    @property
    def _encoder_owed(self) -> int:
        past, span = (
            self.experience.steps - self.schedule.warmup_steps,
            self.schedule.steps - self.schedule.warmup_steps,
        )
        share = max((share for moment, share in _BURSTS if past >= moment * span), default=0)
        return math.ceil(share * self.config.encoder_updates) - self._encoder_updates

    def _train_encoder(self, count: int) -> dict[str, float]:
        config, optimiser = self.config, self.vision.optimiser
        if not self._encoder_updates:
            self.vision.begin(self._draw_images(_BACKGROUND_IMAGES))
        # Later bursts move the codes less, so that what the critics know stays true.
        left = 1 - self._encoder_updates / config.encoder_updates
        optimiser.learning_rate.fill_(optimiser.peak_rate * min(1, max(2 * left, _LAST_RATE)))
        updates = [self.vision.update(self._draw_images(config.encoder_batch_size)) for _ in range(count)]
        self._encoder_updates += count
        self._encoder_losses = {name: float(sum(each[name] for each in updates)) / count for name in updates[0]}
        if not math.isfinite(sum(self._encoder_losses.values())):
            raise Diverged("The encoder's training diverged, so nothing was saved. Lower encoder_learning_rate.")
        if not self._encoder_owed:
            self.coded.follow(afresh=True)
            self.recoded(self.coded.codes[: self.coded.rows, 0].flatten(0, 1))
            self.inner.replay.rebuild(self.inner.learner)
        return self._encoder_losses

    def _draw_images(self, count: int) -> Tensor:
        """From all views alike."""
        observations, columns = self.experience.dataset().observations, self.sight.columns(self.spaces)
        draws = torch.randint(len(observations), (count,)).tensor_split(len(columns))
        rows = np.concatenate([observations[rows.numpy(), part] for rows, part in zip(draws, columns, strict=True)])
        return self.encoder.images(torch.from_numpy(rows).to(self.device))
