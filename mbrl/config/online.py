"""Settings of the online learners for one agent with vector observations."""

import pkgutil
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from msgspec import Meta, field

from mbrl.config.algorithms import AWACConfig
from mbrl.config.dynamics import FIT_DYNAMICS
from mbrl.config.episodes import STEP_TIMEOUT, EnvId, Scheduler, StepTimeout, Workers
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
    Settings,
    about,
)
from mbrl.config.user_code import import_code
from mbrl.config.values import Count, Discount, Fraction, Layers, NonNegative, Positive, Whole
from mbrl_datasets.errors import MbrlError

if TYPE_CHECKING:
    from mbrl.algorithms.learner import Learner
    from mbrl.algorithms.task import Sizes

BatchSize = Annotated[int, Meta(ge=2, le=65536), about("Transitions in each update. 256 for goals.")]
ModelName = Annotated[str | None, about(f"Learn in a simulator too: {', '.join(FIT_DYNAMICS.choices)}.")]

# The published Pendulum recipe.
_PAPER: Mapping[str, Any] = {
    "hidden": (128, 128),
    "batch_size": 128,
    "learning_rate": 1e-3,
    "rate_decay": False,
    "discount": 0.99,
    "tau": 0.005,
    "replay_size": 20_000,
    "critic_norm": "none",
}
_SAC_PAPER: Mapping[str, Any] = {**_PAPER, "n_step": 3, "updates_per_step": 0.1, "round_steps": 10}
_DDPG_PAPER: Mapping[str, Any] = {**_PAPER, "actor_learning_rate": 1e-4, "noise": 0.05, "saturation_penalty": 0.0}


class OnlineConfig(Settings, tag_field="algo", frozen=True):
    env: EnvId = None
    env_args: EnvArgs = field(default_factory=dict)
    env_variants: Annotated[
        tuple[dict[str, Any], ...], about("Further arguments that episodes take in turn, such as [{g: 9}, {g: 11}].")
    ] = ()
    steps: Annotated[Count | None, about("Real steps to take, the random ones at the start included.")] = None
    preset: Annotated[str | None, about("paper: the published recipe.")] = None
    round_steps: Annotated[Count, about("Real steps between bursts of updates.")] = 25
    hidden: Annotated[Layers | None, about("Hidden layer widths, such as [256,256]. Follows the task.")] = None
    batch_size: BatchSize = 128
    learning_rate: Annotated[Positive | None, about("Follows the network's width.")] = None
    rate_decay: Annotated[bool, about("Lower the learning rate over the second half of the updates.")] = True
    discount: Annotated[Discount | None, about("Follows the time limit.")] = None
    normalise_observations: Annotated[bool, about("Standardise them by all the steps so far.")] = True
    normalise_rewards: Annotated[bool, about("Learn values in units near 1. Reported returns stay raw.")] = True
    eval_episodes: Annotated[Whole | None, about("Noise-free episodes in each test. 10 if a test decides, else 0.")] = (
        None
    )
    eval_every: Annotated[Count | None, about("Real steps between tests. Follows steps.")] = None
    keep_best: Annotated[bool, about("Return the policy that tested best, rather than the last.")] = False
    target_return: Annotated[float | None, about("Stop once a test, and fresh episodes, reach this return.")] = None
    keep_policies: Annotated[int, Meta(ge=0, le=100), about("Earlier policies to keep in OUT, evenly spaced.")] = 0
    step_timeout: StepTimeout = STEP_TIMEOUT
    workers: Workers = None
    scheduler: Scheduler = None
    precision: Precision = "fp32"
    compile: Compile = "auto"
    seed: Seed = 0
    device: Device = "auto"

    is_extensible: ClassVar[bool] = True
    agent: ClassVar[str]  # the class that trains it, named so that settings need no torch

    @property
    def copies(self) -> int:
        """Of the environment, which step together."""
        return 1

    @property
    def simulates(self) -> bool:
        return False

    def check(self) -> None:
        """Refuse settings that cannot work, or that would have no effect."""
        if self.steps is None:
            raise MbrlError("Say how many real steps to take with --steps, such as --steps 1000.")
        if self.target_return is not None and not self.eval_episodes:
            raise MbrlError("target_return is judged by tests. Leave out eval_episodes, or raise it above 0.")

    def refuse_unless(self, is_on: object, option: str, *refinements: str) -> None:
        if not is_on and (idle := sorted(self.changed().keys() & refinements)):
            raise MbrlError(f"{idle[0]} has no effect without {option}. Add that, or leave it out.")


class ReplayConfig(OnlineConfig, frozen=True):
    """What every learner with a replay has."""

    warmup_steps: Annotated[Whole | None, about("Random steps before learning. Follows steps and warm starts.")] = None
    critic_updates: Annotated[Whole | None, about("Updates with the actor held still. Follows the start.")] = None
    offline_updates: Annotated[Whole | None, about("Full updates before the policy acts. Follows the data.")] = None
    updates_per_step: Annotated[Positive | None, about("Updates for each later step. Follows the task and steps.")] = (
        None
    )
    noise: Annotated[NonNegative | None, about("Exploration, in half action ranges. Follows the algorithm.")] = None
    noise_kind: Annotated[Literal["gaussian", "ou"], about("gaussian, or ou for Ornstein-Uhlenbeck, as goals get.")] = (
        "gaussian"
    )
    ou_theta: Annotated[Fraction, about("θ, the pull of that noise towards zero.")] = 0.15
    ou_interval: Annotated[float, Meta(gt=0, le=1), about("Δt, the time that a step takes for it.")] = 1.0
    tau: Annotated[float, Meta(gt=0, le=1), about("Target tracking rate. 0.05 for goals.")] = 0.02
    n_step: Annotated[
        int, Meta(ge=1, le=100), about("Real steps in each value target. 3 for --from, goals and long episodes.")
    ] = 1
    critic_norm: CriticNorm = "last"
    replay_size: Annotated[Count, about("Newest real steps to learn from.")] = 1_000_000
    online_share: Annotated[Fraction, about("Least share of the real rows in a batch that come from this run.")] = 0.5
    prioritised: Annotated[bool, about("Replay steps with large TD errors more often.")] = False
    priority_alpha: Annotated[Fraction, about("α: 0 replays evenly, 1 in proportion to the error.")] = 0.6
    priority_beta: Annotated[Fraction, about("β: 1 wholly corrects the bias of that.")] = 0.4
    continuous_transition: Annotated[bool, about("Learn from blends of consecutive steps.")] = False
    blend_tolerance: Annotated[Positive, about("How far a blend may be from a possible step.")] = 0.1

    learner: ClassVar[str]
    is_stochastic: ClassVar[bool] = False  # whether the policy explores by sampling, and needs no noise

    @property
    def random_steps(self) -> int | None:
        return self.warmup_steps

    def check(self) -> None:
        super().check()
        self.refuse_unless(self.prioritised, "--prioritised", "priority_alpha", "priority_beta")
        self.refuse_unless(self.continuous_transition, "--set continuous_transition=true", "blend_tolerance")
        self.refuse_unless(self.noise_kind == "ou", "--set noise_kind=ou", "ou_theta", "ou_interval")


class OffPolicyConfig(ReplayConfig, frozen=True):
    """The settings of an online learner with a replay. A subclass adds typed fields, and overrides `build`."""

    hindsight: Annotated[bool, about("In a goal environment, also replay steps with goals that were reached.")] = False
    hindsight_goals: Annotated[Positive, about("k: such steps for each one with its own goal.")] = 8.0
    actor_network: ActorNetwork = None
    critic_network: CriticNetwork = None
    actor_loss: ActorLoss = None
    critic_loss: CriticLoss = None

    agent: ClassVar[str] = "mbrl.online.off_policy:OffPolicyAgent"

    def build(self, sizes: "Sizes") -> "Learner":
        """Make the learner that these settings describe."""
        return pkgutil.resolve_name(self.learner)(self, sizes)

    def check(self) -> None:
        super().check()
        self.refuse_unless(self.hindsight, "--hindsight", "hindsight_goals")
        if self.critic_loss and self.prioritised:
            raise MbrlError(
                "--prioritised weighs each row's squared error, so it cannot take critic_loss. Leave one out."
            )


class SimulatorConfig(OffPolicyConfig, frozen=True):
    """Learners that can use SDDPG's simulator."""

    model: ModelName = None
    model_settings: Annotated[dict[str, Any], about("Settings of fit-dynamics, such as {members: 3}.")] = field(
        default_factory=dict
    )
    model_updates: Annotated[Count, about("The simulator's gradient steps at each refit.")] = 300
    refit_steps: Annotated[Count, about("Real steps between refits, or 4% of the data if that is more.")] = 100
    max_model_error: Annotated[Positive | None, about("Held-out error above which nothing is simulated.")] = 0.3
    simulated_share: Annotated[
        Fraction, about("Share of each batch that a trusted simulator supplies. 0.3 with --from.")
    ] = 0.9
    rollouts: Annotated[Annotated[int, Meta(ge=1, le=100_000)], about("Simulated trajectories in each round.")] = 200
    horizon: Annotated[Annotated[int, Meta(ge=1, le=1000)], about("Steps in each of them.")] = 20
    wild_share: Annotated[Fraction, about("Share of them that explore with strong noise.")] = 0.3
    recombined_share: Annotated[Fraction, about("Share of them that start from parts of two visited states.")] = 0.5
    rollout_updates: Annotated[Count, about("Updates between rounds of rollouts.")] = 200
    rollout_starts: Annotated[Literal["visited", "reset"], about("visited states, or real reset states.")] = "visited"
    simulated_replay_size: Annotated[Count, about("Newest simulated steps to learn from.")] = 20_000
    real_updates: Annotated[Whole, about("First updates that use no simulated steps.")] = 0
    frozen: Annotated[bool, about("Take all real steps at random, fit once, then learn.")] = False

    agent: ClassVar[str] = "mbrl.online.dyna_agents:DynaAgent"

    @property
    def simulates(self) -> bool:
        return bool(self.model)

    def own_code(self) -> list[Any]:
        equation = str(self.model_settings.get("equation"))
        return [*super().own_code(), *([import_code(equation, "equation")] if ":" in equation else [])]

    @property
    def random_steps(self) -> int | None:
        return self.steps if self.frozen else self.warmup_steps

    def check(self) -> None:
        super().check()
        own = {*SimulatorConfig.__struct_fields__} - {*OffPolicyConfig.__struct_fields__}
        self.refuse_unless(self.model, "--model ensemble", *own)


class DDPGConfig(SimulatorConfig, tag="ddpg", frozen=True):
    actor_learning_rate: Annotated[Positive | None, about("The same as learning_rate.")] = None
    critics: Annotated[Literal[1, 2] | None, about("1, or 2 to take the lower value. 2 for td3 and --from.")] = None
    saturation_penalty: Annotated[NonNegative, about("Keeps actions able to leave their bounds. 0 is plain DDPG.")] = (
        0.02
    )
    anchor: Annotated[NonNegative | None, about("First weight of staying near the --from policy.")] = None

    agent: ClassVar[str] = "mbrl.online.dyna_agents:AnchoredAgent"
    learner: ClassVar[str] = "mbrl.algorithms.ddpg:DDPG"
    presets: ClassVar[Presets] = {"paper": {**_DDPG_PAPER, "n_step": 3, "updates_per_step": 0.125, "round_steps": 8}}


class SDDPGConfig(DDPGConfig, tag="sddpg", frozen=True):
    model: ModelName = "ensemble"

    presets: ClassVar[Presets] = {
        "paper": {
            **_DDPG_PAPER,
            "steps": 1600,
            "frozen": True,
            "offline_updates": 20_000,
            "real_updates": 400,
            "model_updates": 3000,
            "max_model_error": None,
            "simulated_share": 1.0,
            "rollouts": 8,
            "horizon": 200,
            "wild_share": 0.0,
            "rollout_updates": 400,
            "rollout_starts": "reset",
        }
    }


class TD3Config(DDPGConfig, tag="td3", frozen=True):
    target_noise: Annotated[NonNegative, about("Deviation of the noise on target actions. 0.1 for goals.")] = 0.2
    target_noise_clip: Annotated[NonNegative, about("Limit of that noise.")] = 0.5
    actor_delay: Annotated[int, Meta(ge=1, le=100), about("Critic updates per actor update.")] = 2

    learner: ClassVar[str] = "mbrl.algorithms.td3:TD3"


class SACConfig(SimulatorConfig, tag="sac", frozen=True):
    actor_learning_rate: Annotated[Positive | None, about("The same as learning_rate.")] = None
    critic_hidden: Annotated[Layers | None, about("The critics' hidden widths. Follows hidden.")] = None
    initial_temperature: Annotated[Positive, about("The entropy's weight at the start.")] = 0.02
    learn_temperature: Annotated[bool, about("Tune that weight towards an entropy of −1 for each action.")] = True

    learner: ClassVar[str] = "mbrl.algorithms.sac:SAC"
    is_stochastic: ClassVar[bool] = True
    presets: ClassVar[Presets] = {"paper": {**_SAC_PAPER, "initial_temperature": 1.0, "normalise_rewards": False}}


class MBPOConfig(SACConfig, tag="mbpo", frozen=True):
    model: ModelName = "ensemble"

    presets: ClassVar[Presets] = {}


class OnlineAWACConfig(OffPolicyConfig, tag="awac", frozen=True):
    temperature: Annotated[Positive, about("λ, in deviations of the advantage. The lower, the greedier.")] = 0.5
    cloning_updates: Annotated[Whole | None, about("First updates, which only clone. Follows the data.")] = None

    agent: ClassVar[str] = "mbrl.online.cloning:AWACAgent"
    learner: ClassVar[str] = "mbrl.algorithms.awac:AWAC"

    def build(self, sizes: "Sizes") -> "Learner":
        return pkgutil.resolve_name(self.learner)(
            AWACConfig(temperature=self.temperature, critic_norm=self.critic_norm), sizes
        )


class PPOConfig(OnlineConfig, tag="ppo", frozen=True):
    round_steps: Annotated[Count, about("Real steps in each rollout, over all copies.")] = 1024
    batch_size: BatchSize = 256
    keep_best: Annotated[bool, about("Return the policy that tested best, rather than the last.")] = True
    learning_rate: Annotated[Positive | None, about("Of the actor and the critic.")] = 1e-3
    envs: Annotated[int, Meta(ge=1, le=1024), about("Copies of the environment that step together.")] = 16
    epochs: Annotated[int, Meta(ge=1, le=1000), about("Shuffled passes over each rollout.")] = 10
    gae_lambda: Annotated[Fraction, about("λ of the advantage estimate.")] = 0.95
    clip: Annotated[Positive, about("How far the probability ratio may move from 1.")] = 0.2
    value_weight: Annotated[Positive, about("Weight of the squared value error.")] = 0.5
    entropy_weight: Annotated[NonNegative, about("Weight of the entropy bonus.")] = 0.005

    agent: ClassVar[str] = "mbrl.online.on_policy:OnPolicyAgent"
    presets: ClassVar[Presets] = {
        "paper": {
            "envs": 8,
            "hidden": (256,),
            "epochs": 30,
            "entropy_weight": 0.001,
            "learning_rate": 1e-4,
            "rate_decay": False,
            "discount": 0.99,
            "eval_every": 10_240,
        }
    }

    @property
    def copies(self) -> int:
        return self.envs
