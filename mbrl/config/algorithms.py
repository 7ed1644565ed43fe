"""Settings of the offline algorithms beyond cloning and TD3+BC, and the section that offers them all."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from msgspec import Meta

from mbrl.config.offline import PAPER, AutoConfig, BCConfig, OfflineConfig, TD3BCConfig, WindowSteps
from mbrl.config.settings import Presets, Section, about
from mbrl.config.sizing import Choice
from mbrl.config.values import Count, Fraction, Layers, NonNegative, Positive

if TYPE_CHECKING:
    from mbrl.algorithms.task import Sizes

Weights = Annotated[tuple[NonNegative, ...], Meta(min_length=1), about("The candidates' values of it.")]
ScaleAdvantages = Annotated[bool, about("Measure advantages in deviations of the batch, whatever the reward's unit.")]
MaxWeight = Annotated[Positive, about("Limit of a row's weight in the actor loss.")]
_THREE_LAYERS = (256, 256, 256)
_SLOW_LEARNER = 2.5  # their gradients are noisier than TD3's


class ReBRACConfig(OfflineConfig, tag="rebrac", frozen=True):
    actor_beta: Annotated[NonNegative | None, about("Train only this weight of cloning in the actor loss.")] = None
    actor_betas: Weights = (1.0, 0.1, 0.02, 0.004)
    critic_beta: Annotated[NonNegative, about("Weight of cloning in the value target.")] = 0.01
    target_noise: Annotated[NonNegative, about("Deviation of the noise on target actions.")] = 0.2
    target_noise_clip: Annotated[NonNegative, about("Limit of that noise.")] = 0.5
    actor_delay: Annotated[Count, about("Critic updates per actor update.")] = 2

    learner: ClassVar[str] = "mbrl.algorithms.rebrac:ReBRAC"
    varied: ClassVar[tuple[str, ...]] = ("actor_beta", "actor_betas")
    presets: ClassVar[Presets] = {
        "paper": {
            **PAPER,
            "hidden": _THREE_LAYERS,
            "batch_size": 1024,
            "learning_rate": 1e-3,
            "critic_norm": "layer",
            "scale_observations": False,
            "actor_beta": 0.01,
        }
    }


class IQLConfig(OfflineConfig, tag="iql", frozen=True):
    beta: Annotated[NonNegative | None, about("Train only this sharpness of the advantage weights.")] = None
    betas: Weights = (0.3, 1.0, 2.0, 4.0)
    expectile: Annotated[float, Meta(gt=0, lt=1), about("0.5 values the log as it is; 1, its best actions.")] = 0.7
    n_step: WindowSteps = 3  # one step's advantage is smaller than the error of V
    max_weight: MaxWeight = 20.0
    scale_advantages: ScaleAdvantages = True

    learner: ClassVar[str] = "mbrl.algorithms.iql:IQL"
    varied: ClassVar[tuple[str, ...]] = ("beta", "betas")
    effort: ClassVar[float] = _SLOW_LEARNER
    presets: ClassVar[Presets] = {"paper": {**PAPER, "beta": 3.0, "max_weight": 100.0, "scale_advantages": False}}


class AWACConfig(OfflineConfig, tag="awac", frozen=True):
    temperature: Annotated[Positive | None, about("Train only this λ. The lower, the greedier.")] = None
    temperatures: Annotated[tuple[Positive, ...], Meta(min_length=1), about("The candidates' λ.")] = (3.0, 1.0, 0.3)
    max_weight: MaxWeight = 100.0
    scale_advantages: ScaleAdvantages = True
    actor_hidden: Annotated[Layers | None, about("The actor's hidden widths. Follows hidden.")] = None

    learner: ClassVar[str] = "mbrl.algorithms.awac:AWAC"
    varied: ClassVar[tuple[str, ...]] = ("temperature", "temperatures")
    effort: ClassVar[float] = _SLOW_LEARNER
    presets: ClassVar[Presets] = {
        "paper": {**PAPER, "temperature": 0.3333, "scale_advantages": False, "actor_hidden": _THREE_LAYERS}
    }

    def following(self, sizes: "Sizes") -> dict[str, Choice]:
        return {"actor_hidden": Choice(sizes.hidden, "as hidden")}


class SoftConfig(OfflineConfig, frozen=True):
    """What the algorithms that build on SAC share."""

    critic_hidden: Annotated[Layers | None, about("The critics' hidden widths. Follows hidden.")] = None
    actor_learning_rate: Annotated[Positive | None, about("Also the temperature's. Follows learning_rate.")] = None
    initial_temperature: Annotated[Positive, about("The entropy's weight at the start. It is then learned.")] = 0.1

    def following(self, sizes: "Sizes") -> dict[str, Choice]:
        rate = Choice(sizes.learning_rate, "as learning_rate")
        return {"critic_hidden": Choice(sizes.hidden, "as hidden"), "actor_learning_rate": rate}


class CQLConfig(SoftConfig, tag="cql", frozen=True):
    conservative_weight: Annotated[NonNegative | None, about("Train only this weight of conservatism.")] = None
    conservative_weights: Weights = (0.5, 0.1, 0.02)
    action_samples: Annotated[int, Meta(ge=1, le=100), about("Actions drawn from each of the three proposals.")] = 1
    orthogonal: Annotated[bool, about("Start from orthogonal weights.")] = False

    learner: ClassVar[str] = "mbrl.algorithms.cql:CQL"
    varied: ClassVar[tuple[str, ...]] = ("conservative_weight", "conservative_weights")
    effort: ClassVar[float] = _SLOW_LEARNER
    presets: ClassVar[Presets] = {
        "paper": {
            **PAPER,
            "critic_hidden": _THREE_LAYERS,
            "actor_learning_rate": 3e-5,
            "initial_temperature": 1.0,
            "conservative_weight": 10.0,
            "action_samples": 10,
            "orthogonal": True,
        }
    }


class RolloutConfig(SoftConfig, frozen=True):
    """What the algorithms that learn inside a model share."""

    horizon: Annotated[int, Meta(ge=1, le=1000), about("Steps in each model rollout.")] = 5
    rollout_starts: Annotated[int, Meta(ge=1, le=1_000_000), about("Logged states that start a round.")] = 500
    rollout_every: Annotated[Count, about("Updates between rounds of rollouts.")] = 100
    rollout_rounds: Annotated[int, Meta(ge=1, le=1000), about("Rounds kept.")] = 5
    real_share: Annotated[Fraction, about("Logged share of each batch.")] = 0.5
    penalty: Annotated[NonNegative | None, about("Train only this weight of the model's uncertainty.")] = None
    penalties: Weights = (5.0, 1.5, 0.5)

    varied: ClassVar[tuple[str, ...]] = ("penalty", "penalties")
    needs_model: ClassVar[bool] = True


_PAPER_ROLLOUTS: Mapping[str, Any] = {
    **PAPER,
    "updates": 3_000_000,
    "scale_observations": False,
    "actor_learning_rate": 1e-4,
    "initial_temperature": 1.0,
    "rollout_starts": 50_000,
    "rollout_every": 1000,
    "real_share": 0.05,
}


class MOPOConfig(RolloutConfig, tag="mopo", frozen=True):
    learner: ClassVar[str] = "mbrl.algorithms.mopo:MOPO"
    presets: ClassVar[Presets] = {"paper": {**_PAPER_ROLLOUTS, "penalty": 2.5}}


class MOBILEConfig(RolloutConfig, tag="mobile", frozen=True):
    learner: ClassVar[str] = "mbrl.algorithms.mobile:MOBILE"
    presets: ClassVar[Presets] = {"paper": {**_PAPER_ROLLOUTS, "penalty": 1.5}}


TRAIN_OFFLINE: Section[OfflineConfig] = Section(
    "train-offline",
    (TD3BCConfig, BCConfig, AutoConfig, ReBRACConfig, IQLConfig, CQLConfig, AWACConfig, MOPOConfig, MOBILEConfig),
)
