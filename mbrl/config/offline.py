"""Settings that every offline algorithm shares, and those of cloning and TD3+BC."""

import pkgutil
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from msgspec import Meta, field

from mbrl.config.plant import PlantSettings
from mbrl.config.settings import (
    ActorLoss,
    ActorNetwork,
    Compile,
    CriticLoss,
    CriticNetwork,
    CriticNorm,
    Device,
    EnvArgs,
    Precision,
    Presets,
    Seed,
    about,
)
from mbrl.config.sizing import Choice, blend, ramp
from mbrl.config.user_code import import_code
from mbrl.config.values import Count, Discount, Layers, NonNegative, Positive

if TYPE_CHECKING:
    from mbrl.algorithms.learner import Learner
    from mbrl.algorithms.task import Sizes, Task

Share = Annotated[float, Meta(gt=0, le=1)]
WindowSteps = Annotated[int, Meta(ge=1, le=100), about("Logged steps in each value target.")]

# For one action and for many. The cloning error is averaged, so it holds each of many actions less firmly.
_ALPHAS, _MANY_ACTIONS = ((2.5, 10.0, 40.0, 160.0), (0.6, 2.5, 10.0, 40.0)), 3

# What the published D4RL recipes have in common: one candidate, no model, nothing that follows the data.
PAPER: Mapping[str, Any] = {
    "updates": 1_000_000,
    "hidden": (256, 256),
    "batch_size": 256,
    "learning_rate": 3e-4,
    "rate_decay": False,
    "discount": 0.99,
    "tau": 0.005,
    "n_step": 1,
    "critic_norm": "none",
    "scale_rewards": False,
    "observation_epsilon": 1e-3,
    "select": False,
    "plant": False,
}


class OfflineConfig(PlantSettings, tag_field="algo", frozen=True):
    """The settings of an offline algorithm. A subclass adds its own as typed fields, and overrides `build`."""

    preset: Annotated[str | None, about("paper: the published recipe, with one candidate and no selection.")] = None
    updates: Annotated[Count | None, about("Critic updates per candidate. Follows the data.")] = None
    hidden: Annotated[Layers | None, about("Hidden layer widths, such as [256,256]. Follows the data.")] = None
    batch_size: Annotated[int, Meta(ge=2, le=65536), about("Rows in each update.")] = 256
    learning_rate: Annotated[Positive | None, about("Follows the network's width.")] = None
    rate_decay: Annotated[bool, about("Take the learning rate to zero along a cosine.")] = True
    discount: Annotated[Discount | None, about("Follows the episode length.")] = None
    tau: Annotated[Share | None, about("Target tracking rate. Follows the number of updates.")] = None
    n_step: WindowSteps = 1
    critic_norm: CriticNorm = "last"
    scale_rewards: Annotated[bool, about("Learn from rewards in standard units.")] = True
    scale_observations: Annotated[bool, about("Standardise each observation column.")] = True
    observation_epsilon: Annotated[NonNegative, about("Added to each column's deviation before dividing.")] = 0.0
    select: Annotated[bool, about("Rank candidates against cloning inside a dynamics model.")] = True
    gradient_updates: Annotated[
        Count | None, about("Plants: updates of the actors that learn through the model. 300, or updates up to 1,000.")
    ] = None
    minutes: Annotated[Positive | None, about("Fit the training into this much wall time.")] = None
    actor_network: ActorNetwork = None
    critic_network: CriticNetwork = None
    actor_loss: ActorLoss = None
    critic_loss: CriticLoss = None
    env: Annotated[str | None, about("Also draw true learning curves in this environment. They decide nothing.")] = None
    env_args: EnvArgs = field(default_factory=dict)
    eval_episodes: Annotated[Count, about("Episodes in it, for each candidate and each of ten points.")] = 10
    precision: Precision = "auto"
    compile: Compile = "auto"
    seed: Seed = 0
    device: Device = "auto"

    is_extensible: ClassVar[bool] = True
    learner: ClassVar[str]  # named so that settings need no torch
    needs_model: ClassVar[bool] = False
    needs_rewards: ClassVar[bool] = True  # and transitions, which `update` samples
    effort: ClassVar[float] = 1  # times the usual updates of a small run
    # The settings that name the only candidate, and that list several.
    varied: ClassVar[tuple[str, ...]] = ()

    def build(self, task: "Task") -> "Learner":
        """Make the learner. One that only samples logged transitions needs no more than its sizes."""
        return pkgutil.resolve_name(self.learner)(
            self, task.sizes if self.needs_rewards and not self.needs_model else task
        )

    @property
    def has_candidates(self) -> bool:
        """Whether it competes with cloning, as it does unless a setting such as `alpha` names one candidate."""
        return not self.varied or getattr(self, self.varied[0]) is None

    @property
    def varied_values(self) -> tuple[float, ...]:
        only, several = (getattr(self, name) for name in self.varied)
        return tuple(dict.fromkeys(several)) if only is None else (only,)

    @property
    def unused(self) -> set[str]:
        """The settings that its learner does not read: those of the run as a whole, and any that do not apply."""
        names = {*PlantSettings.__struct_fields__, "algo", "preset", "select", "minutes", "gradient_updates"}
        names |= {"env", "env_args", "eval_episodes"}
        if not self.needs_rewards:
            names |= {"discount", "tau", "n_step", "critic_norm", "scale_rewards"}
        return names | ({self.varied[1]} if self.varied and getattr(self, self.varied[0]) is not None else set())

    def following(self, sizes: "Sizes") -> dict[str, Choice]:
        """Values for this algorithm's own settings, where they are None."""
        return {}


class TD3BCConfig(OfflineConfig, tag="td3bc", frozen=True):
    alpha: Annotated[NonNegative | None, about("Train only this weight of value against cloning.")] = None
    alphas: Annotated[
        Annotated[tuple[Positive, ...], Meta(min_length=1)] | None, about("The candidates' weights. Follows the data.")
    ] = None
    seeds: Annotated[int, Meta(ge=1, le=256), about("Stacked tries at each candidate, on their own batches.")] = 1
    target_noise: Annotated[NonNegative, about("Deviation of the noise on target actions.")] = 0.2
    target_noise_clip: Annotated[NonNegative, about("Limit of that noise.")] = 0.5
    saturation_penalty: Annotated[NonNegative, about("Keeps the actor's tanh from saturating.")] = 0.001
    critic_rate_factor: Annotated[Positive, about("The critics' learning rate over the actor's.")] = 2.0
    n_step: WindowSteps = 2
    actor_delay: Annotated[Count, about("Critic updates per actor update.")] = 2

    learner: ClassVar[str] = "mbrl.algorithms.td3bc:TD3BC"
    varied: ClassVar[tuple[str, ...]] = ("alpha", "alphas")
    presets: ClassVar[Presets] = {
        "paper": {**PAPER, "alpha": 2.5, "saturation_penalty": 0.0, "critic_rate_factor": 1.0}
    }

    @property
    def has_candidates(self) -> bool:
        return self.alpha is None or self.seeds > 1

    def following(self, sizes: "Sizes") -> dict[str, Choice]:
        share = ramp(sizes.actions, 1, _MANY_ACTIONS)
        alphas = tuple(float(f"{blend(*ends, share):.3g}") for ends in zip(*_ALPHAS, strict=True))
        return {"alphas": Choice(alphas, "from near cloning to nearly pure TD3; lower with more actions")}


class AutoConfig(OfflineConfig, tag="auto", frozen=True):
    algos: Annotated[tuple[str, ...], Meta(min_length=1), about("Those that race.")] = ("td3bc", "rebrac", "iql")
    n_step: Annotated[WindowSteps | None, about("Logged steps in each value target. Each algorithm's own.")] = None  # type: ignore[assignment]

    def own_code(self) -> list[Any]:
        return [*super().own_code(), *(import_code(name, "algorithm") for name in self.algos if ":" in name)]


class BCConfig(OfflineConfig, tag="bc", frozen=True):
    best_fraction: Annotated[Share | None, about("Clone only the best episodes, up to this share of the steps.")] = None
    best_fractions: Annotated[tuple[Share, ...], Meta(min_length=1), about("The candidates' shares.")] = (1.0,)

    learner: ClassVar[str] = "mbrl.algorithms.bc:BC"
    needs_rewards: ClassVar[bool] = False
    varied: ClassVar[tuple[str, ...]] = ("best_fraction", "best_fractions")
    presets: ClassVar[Presets] = {"paper": {**PAPER, "best_fraction": 1.0}}

    @property
    def has_candidates(self) -> bool:
        return self.best_fraction is None and self.best_fractions != (1.0,)
