"""Settings of `sweep`."""

from typing import Annotated, Any

from msgspec import Meta, field

from mbrl.config.algorithms import TRAIN_OFFLINE
from mbrl.config.dynamics import FIT_DYNAMICS
from mbrl.config.settings import EnvArgs, Section, Seed, Settings, about
from mbrl.config.train_online import TRAIN_ONLINE
from mbrl.config.values import Count

MOST_TRIALS = 10_000
Few = Annotated[int, Meta(ge=1, le=MOST_TRIALS)]


class SweepConfig(Settings, frozen=True):
    grid: Annotated[dict[str, Any], about("A list of values to try for each setting.")] = field(default_factory=dict)
    search: Annotated[dict[str, Any], about("A range LOW..HIGH, or a list, for each setting that Optuna tunes.")] = (
        field(default_factory=dict)
    )
    trials: Annotated[Few, about("Points that a search tries, each with every seed.")] = 20
    batch: Annotated[Few, about("Points that a search proposes before it sees their scores.")] = 4
    seeds: Annotated[Few, about("Seeds for each point, counting up from --seed.")] = 3
    env: Annotated[str | None, about("Score policies here. Offline sweeps otherwise use a dynamics model.")] = None
    env_args: EnvArgs = field(default_factory=dict)
    episodes: Annotated[Count, about("Episodes that score each policy.")] = 50
    evaluation_seed: Annotated[int, Meta(ge=0, lt=2**32), about("Seed of the first of those episodes.")] = 1000
    workers: Annotated[Count | None, about("Run trials in this many local processes.")] = None
    scheduler: Annotated[str | None, about("Run trials on the Dask cluster at this address.")] = None
    seed: Seed = 0


SWEEP = Section("sweep", (SweepConfig,))
SWEPT_COMMANDS: dict[str, Section[Any]] = {each.name: each for each in (TRAIN_OFFLINE, TRAIN_ONLINE, FIT_DYNAMICS)}
