"""Settings of the online learners for several agents."""

from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from mbrl.config.online import ReplayConfig
from mbrl.config.settings import Presets, about
from mbrl.config.values import Count, Layers, NonNegative, Positive, Whole

# The authors' recipe for the differential games.
_PAPER: dict[str, Any] = {
    "hidden": (16, 16),
    "batch_size": 256,
    "learning_rate": 1e-3,
    "actor_learning_rate": 1e-4,
    "rate_decay": False,
    "discount": 0.99,
    "tau": 0.01,
    "n_step": 1,
    "warmup_steps": 100,
    "round_steps": 100,
    "updates_per_step": 1.0,
    "initial_temperature": 1.0,
    "critic": "mlp",
    "critic_norm": "none",
    "normalise_rewards": False,
}


class TeamConfig(ReplayConfig, frozen=True):
    round_steps: Annotated[Count, about("Real steps between bursts of updates.")] = 50
    n_step: Annotated[int, Meta(ge=1, le=100), about("Real steps in each value target.")] = 3
    actor_learning_rate: Annotated[Positive | None, about("The same as learning_rate.")] = None
    critic_hidden: Annotated[Layers | None, about("The critics' hidden widths. Follows hidden.")] = None
    initial_temperature: Annotated[Positive | None, about("The entropy's first weight. Follows the task.")] = None
    entropy_in_target: Annotated[bool, about("Count future entropy in the values, as SAC does.")] = False
    critic: Annotated[Literal["graph", "mlp"], about("graph, which all agents share, or an mlp for each.")] = "graph"
    adjacency: Annotated[
        tuple[tuple[NonNegative, ...], ...] | None, about("Row i weighs the agents that agent i's node hears. All.")
    ] = None
    landmarks: Annotated[
        tuple[Annotated[tuple[Whole, ...], Meta(min_length=1)], ...],
        about("For each landmark node, its columns in an agent's observation, such as [[4,5],[6,7]]."),
    ] = ()
    identify: Annotated[bool, about("Tell the graph which agent each node is. Off suits interchangeable ones.")] = True

    agent: ClassVar[str] = "mbrl.online.teams.agent:TeamAgent"
    is_stochastic: ClassVar[bool] = True


class MASACConfig(TeamConfig, tag="masac", frozen=True):
    other_actions: Annotated[
        Literal["replay", "policy"], about("replay or policy: the actions that each policy is improved against.")
    ] = "replay"

    learner: ClassVar[str] = "mbrl.algorithms.masac:MASAC"
    presets: ClassVar[Presets] = {"paper": _PAPER}


class R2GConfig(TeamConfig, tag="r2g", frozen=True):
    level: Annotated[int, Meta(ge=0, le=10), about("k: rounds of best responses. 0 uses the others' policies.")] = 1
    central_entropy: Annotated[bool, about("Give the central actors their agents' entropy bonus.")] = True

    learner: ClassVar[str] = "mbrl.algorithms.r2g:R2G"
    presets: ClassVar[Presets] = {"paper": {**_PAPER, "central_entropy": False}}
