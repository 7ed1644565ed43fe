"""Settings of the commands that run whole episodes of a real environment."""

from typing import Annotated

from msgspec import Meta, field

from mbrl.config.plant import PlantSettings
from mbrl.config.settings import EnvArgs, Section, Seed, Settings, about
from mbrl.config.values import Count, Fraction, NonNegative, Positive

# Shared by the commands that step a real environment.
EnvId = Annotated[str | None, about("Id or import path, as in Pendulum-v1, my_module:MyEnv-v0, mpe2.simple_spread_v4.")]
Copies = Annotated[int, Meta(ge=1, le=4096), about("Copies of the environment in a process. Use 1 for hardware.")]
StepTimeout = Annotated[Positive, about("Seconds after which a reset or step counts as hung.")]
Workers = Annotated[Count | None, about("Run episodes in this many local processes.")]
Scheduler = Annotated[str | None, about("Run episodes on the Dask cluster at this address.")]
STEP_TIMEOUT = 60.0


class EpisodeSettings(Settings, frozen=True):
    env: EnvId = None
    env_args: EnvArgs = field(default_factory=dict)
    sample: Annotated[bool, about("Draw a stochastic policy's actions, in place of taking its usual one.")] = False
    step_timeout: StepTimeout = STEP_TIMEOUT
    seed: Seed = 0


class CollectConfig(EpisodeSettings, frozen=True):
    steps: Annotated[Count | None, about("Steps to record.")] = None
    policy: Annotated[str, about("A policy folder, module:callable, or random.")] = "random"
    noise: Annotated[NonNegative, about("Deviation of Gaussian action noise, in half action ranges.")] = 0.0
    ou_theta: Annotated[Fraction | None, about("Makes that noise Ornstein-Uhlenbeck, with this pull to zero.")] = None
    random_share: Annotated[Fraction, about("Share of the steps that take a uniformly random action.")] = 0.0
    envs: Copies = 32
    workers: Workers = None
    scheduler: Scheduler = None


class EvaluateConfig(EpisodeSettings, frozen=True):
    episodes: Annotated[int, Meta(ge=1, le=1_000_000), about("Episodes to average.")] = 100
    envs: Copies = 100
    workers: Workers = None
    scheduler: Scheduler = None


class PlayConfig(EpisodeSettings, frozen=True):
    env: Annotated[str | None, about("Id or import path. By default, the one that the policy was trained in.")] = None
    episodes: Annotated[Count, about("Episodes to show.")] = 1
    fps: Annotated[
        Annotated[float, Meta(ge=0.1, le=10_000)] | None, about("Steps a second. The environment's own rate, else 30.")
    ] = None
    max_steps: Annotated[Count, about("An episode is cut after this many steps.")] = 10_000


class CompareConfig(PlantSettings, frozen=True):
    baseline: Annotated[str | None, about("The policy to beat. By default the first clone, else the first.")] = None
    env: EnvId = None
    env_args: EnvArgs = field(default_factory=dict)
    episodes: Annotated[int, Meta(ge=2, le=1_000_000), about("Real episodes to spend, over all policies.")] = 24
    shortlist: Annotated[int, Meta(ge=2), about("Policies that a model lets through to real episodes.")] = 4
    envs: Copies = 32
    step_timeout: StepTimeout = STEP_TIMEOUT
    fqe: Annotated[bool, about("With a dataset, add fitted Q evaluation as a second opinion.")] = True
    fqe_updates: Annotated[Count, about("Updates of its critics.")] = 2000
    seed: Seed = 0


COLLECT = Section("collect", (CollectConfig,))
EVALUATE = Section("evaluate", (EvaluateConfig,))
PLAY = Section("play", (PlayConfig,))
COMPARE = Section("compare", (CompareConfig,))
