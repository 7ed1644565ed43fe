"""Settings of `fit-dynamics`: one config for each model family."""

from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from mbrl.config.settings import Device, Section, Seed, Settings, about
from mbrl.config.values import Count, Layers, Positive

# Free runs start from at most this many logged rows.
MAX_WINDOW = 50
TREES = 300

Members = Annotated[int, Meta(ge=1, le=64), about("Models that are simulated side by side.")]
Solver = Annotated[Literal["euler", "midpoint", "rk4", "dopri5"], about("euler, midpoint, rk4 or dopri5 (adaptive).")]
Trees = Annotated[int, Meta(ge=1, le=10_000), about("Most LightGBM rounds for the reward.")]


class DynamicsConfig(Settings, tag_field="model", frozen=True):
    members: Members = 5
    hidden: Annotated[Layers | None, about("Hidden layer widths, such as [128,128]. Follows the data.")] = None
    updates: Annotated[Count | None, about("Gradient steps for each fit. Follows the data.")] = None
    batch_size: Annotated[Annotated[int, Meta(ge=2, le=65536)] | None, about("Follows the data.")] = None
    learning_rate: Annotated[Positive | None, about("Peak rate, which decays to zero. Follows the width.")] = None
    history: Annotated[
        Annotated[int, Meta(ge=0, lt=MAX_WINDOW)] | None,
        about("Past rows from which hidden state is estimated. Chosen by held-out error."),
    ] = None
    rollout: Annotated[
        Annotated[int, Meta(ge=1, le=1000)] | None, about("Simulated steps in the loss. Chosen by held-out error.")
    ] = None
    holdout: Annotated[
        Annotated[float, Meta(gt=0, le=0.5)] | None, about("Share of the data held out. Follows the data.")
    ] = None
    seed: Seed = 0
    device: Device = "auto"

    takes_history: ClassVar[bool] = True
    is_recurrent: ClassVar[bool] = False  # whether even one step applies a network to its own output

    @property
    def family(self) -> str:
        """Of the networks."""
        return self.choice


class AutoDynamicsConfig(DynamicsConfig, tag="auto", frozen=True):
    """Networks, least squares or an identified state-space model, whichever is best on held-out rows."""

    @property
    def family(self) -> str:
        return "ensemble"


class EnsembleConfig(DynamicsConfig, tag="ensemble", frozen=True):
    pass


class MLPConfig(DynamicsConfig, tag="mlp", frozen=True):
    members: Members = 1


class ODEConfig(DynamicsConfig, frozen=True):
    solver: Solver = "midpoint"

    is_recurrent: ClassVar[bool] = True


class ODENetConfig(ODEConfig, tag="odenet", frozen=True):
    pass


class ODEGBMConfig(ODEConfig, tag="odegbm", frozen=True):
    trees: Trees = TREES


class NODAEConfig(ODEConfig, tag="nodae", frozen=True):
    latent: Annotated[Annotated[int, Meta(ge=1, le=1024)] | None, about("Latent size. Follows the data.")] = None


class PriorGBMConfig(DynamicsConfig, tag="priorgbm", frozen=True):
    equation: Annotated[str, about("pendulum, or module:function with your own equation.")] = "pendulum"
    constants: Annotated[dict[str, float] | None, about("First guesses, such as {gravity: 9.8}.")] = None
    trees: Trees = TREES

    takes_history: ClassVar[bool] = False


FIT_DYNAMICS: Section[DynamicsConfig] = Section(
    "fit-dynamics",
    (AutoDynamicsConfig, EnsembleConfig, MLPConfig, ODENetConfig, ODEGBMConfig, NODAEConfig, PriorGBMConfig),
)
