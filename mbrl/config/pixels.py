"""Settings of the online learners that see only images."""

from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from mbrl.config.online import ReplayConfig
from mbrl.config.settings import about
from mbrl.config.values import Count, Fraction, Layers, NonNegative, Positive, Whole

Width = Annotated[int, Meta(ge=1, le=256)]
EncoderRate = Annotated[Positive, about("The encoder's learning rate at the start.")]


class PixelConfig(ReplayConfig, frozen=True):
    steps: Annotated[Count | None, about("Real steps to take, the random ones at the start included.")] = 20_000
    hidden: Annotated[Layers | None, about("Hidden layer widths of the actor and critics.")] = (64, 64)
    n_step: Annotated[int, Meta(ge=1, le=100), about("Real steps in each value target.")] = 5
    image_size: Annotated[int, Meta(ge=8, le=256), about("Images with a longer side are shrunk to this.")] = 24
    frames: Annotated[int, Meta(ge=1, le=16), about("Images that the policy sees. It takes 2 to show speed.")] = 2
    encoder_channels: Annotated[Width, about("Filters in the encoder's first layer.")] = 16
    keypoints: Annotated[Width, about("Places that the encoder finds in an image.")] = 8
    encoder_updates: Annotated[Count, about("The encoder's updates, all in the first half of the run.")] = 1000
    encoder_batch_size: Annotated[int, Meta(ge=2, le=4096), about("Images in each of them.")] = 64
    encoder_learning_rate: EncoderRate = 3e-3


class CURLConfig(PixelConfig, tag="curl", frozen=True):
    crop_margin: Annotated[float, Meta(ge=0, le=0.5), about("How far a crop moves, as a share of the side.")] = 0.06
    encoder_tau: Annotated[float, Meta(gt=0, le=1), about("Tracking rate of the keys' encoder.")] = 0.05
    initial_temperature: Annotated[Positive, about("The entropy's weight at the start.")] = 0.02
    learn_temperature: Annotated[bool, about("Tune that weight towards an entropy of −1 for each action.")] = True

    agent: ClassVar[str] = "mbrl.online.pixels.curl:CURLAgent"
    is_stochastic: ClassVar[bool] = True


class RIGConfig(PixelConfig, tag="rig", frozen=True):
    latent_size: Annotated[Width, about("Dimensions of the VAE's latent space.")] = 4
    noise: Annotated[NonNegative | None, about("Exploration, in half action ranges.")] = 0.3
    noise_kind: Annotated[Literal["gaussian", "ou"], about("gaussian, or ou for Ornstein-Uhlenbeck.")] = "ou"
    encoder_learning_rate: EncoderRate = 1e-2
    kl_weight: Annotated[NonNegative, about("β, the weight of the VAE's KL divergence.")] = 0.1
    imagined_share: Annotated[Fraction, about("Share of the episodes that pursue an imagined goal.")] = 0.8
    hindsight_goals: Annotated[Positive, about("k: replayed steps with a new goal for each with its own.")] = 9.0
    prior_share: Annotated[Fraction, about("Share of those goals that are imagined. The rest were reached.")] = 0.55
    latent_tolerance: Annotated[Positive | None, about("Reward 0 within this latent distance, else −1.")] = None
    temperature: Annotated[Positive, about("AWAC's λ, with --demonstrations.")] = 0.5
    cloning_updates: Annotated[Whole | None, about("AWAC's first updates, which only clone.")] = None

    agent: ClassVar[str] = "mbrl.online.pixels.rig:RIGAgent"
