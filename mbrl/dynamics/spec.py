"""What a model folder's config.json holds."""

from typing import Any, Literal

import msgspec

from mbrl.nets.mlp import Activation
from mbrl_datasets.metadata import Spaces

Verdict = Literal["usable", "too little data", "no better than its baseline", "gain sign varies"]
# joint: an extra output of the family. head: a network of its own. trees: LightGBM, with the head's gradient.
RewardSource = Literal["none", "expression", "joint", "head", "trees"]


class Sphere(msgspec.Struct, frozen=True):
    """Σ ((x − centre) / radii)² = 1, over these of the state columns."""

    columns: tuple[int, ...]
    centre: tuple[float, ...]
    radii: tuple[float, ...]


class Limit(msgspec.Struct, frozen=True):
    """The episode ends where (this state column − edge) · slope is above 0."""

    column: int
    edge: float
    slope: float


class ModelSpec(msgspec.Struct, frozen=True, kw_only=True):
    """Everything that decides the shapes of the weights."""

    spaces: Spaces
    family: str
    members: int
    hidden: tuple[int, ...]
    activation: Activation = "silu"
    options: dict[str, Any] = {}  # the family's own
    history: int = 0  # past rows that the encoder reads
    hidden_states: int = 0
    delays: tuple[int, ...] = ()  # ages, in steps, of earlier actions that are inputs too
    lags: tuple[int, ...] = ()  # statespace: the longest dead time of each action, then of each context column
    reward: RewardSource = "none"
    reward_expression: str | None = None
    terminates: bool = False
    limits: tuple[Limit, ...] = ()  # where they explain the terminations, in place of the head
    head_reads_next: bool = True  # false when the log lacks the observation after a termination
    noise_varies: bool = False  # whether a network scales the noise by state and action
    noise_resampled: bool = False  # whether it is drawn from the residuals, rather than from a Gaussian
    spheres: tuple[Sphere, ...] = ()  # on which predicted states are kept


class ModelInfo(msgspec.Struct, frozen=True, kw_only=True):
    """The data that a model came from."""

    data_hash: str
    episode_steps: int  # the longest logged episode
    one_long_log: bool  # a running plant: rollouts start anywhere, and are scored as reward per step
    env_id: str | None = None
    env_args: dict[str, Any] = {}
    step_seconds: float | None = None


class Trust(msgspec.Struct, frozen=True, kw_only=True):
    """Evidence from held-out rows. Open-loop errors are squared, over each column's variance, and averaged."""

    verdict: Verdict = "too little data"
    reason: str = "The model has not been checked on held-out data."
    horizon: int = 0  # open-loop steps over which the model clearly beats "nothing changes" and the mean
    feedback_horizon: int | None = None  # the same under the log's own feedback, where the open loop falls short
    one_step_nmse: float | None = None
    linear_nmse: float | None = None  # of least squares, on the same rows
    noise_nmse: float | None = None  # the part of the error on which the members agree, and that is simulated as noise
    one_step_baseline: float | None = None
    training_nmse: float | None = None
    horizons: tuple[int, ...] = ()
    error: tuple[float, ...] = ()
    baseline_error: tuple[float, ...] = ()
    reward_nmse: float | None = None  # one step, over the reward's variance
    # Of reward summed over open-loop segments of `return_steps`, in reward units.
    return_steps: int = 0
    return_rmse: float | None = None
    return_bias: float | None = None
    return_std: float | None = None  # of the logged sums
    termination_recall: float | None = None
    termination_precision: float | None = None

    @property
    def usable(self) -> bool:
        return self.verdict == "usable"
