"""A team's settings: those that follow the task, and those that cannot apply to it."""

from typing import Any, TypeVar

import msgspec
import numpy as np

from mbrl.config.sizing import blend, hidden_layers, ramp
from mbrl.config.teams import R2GConfig, TeamConfig
from mbrl.online.schedule import Schedule, make_schedule
from mbrl.online.starts import WarmStart
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.limits import require_room
from mbrl_datasets.metadata import Spaces
from mbrl_datasets.teams import agent_spaces

Config = TypeVar("Config", bound=TeamConfig)

_WIDTHS, _COLUMNS = (32, 128), (2, 128)  # for one agent's observation and action, from a game to a large scene
_GAME_UPDATES, _UPDATES = 2000, 6000  # in a run, while updates_per_step stays within these:
_RATIOS = (0.1, 4)
_PAIR_FLOATS = 10  # held by R2G for each pair of agents, batch row, hidden unit and level


def team_schedule(config: Config, spaces: Spaces, time_limit: int | None, start: WarmStart) -> tuple[Config, Schedule]:
    """Teams need new steps more than they need updates, since values depend on every agent's state."""
    assert config.steps is not None
    columns = (spaces.observation_size + spaces.action_size) // len(spaces.agents)
    is_game = time_limit == 1
    defaults: dict[str, Any] = {
        "updates_per_step": float(np.clip((_GAME_UPDATES if is_game else _UPDATES) / config.steps, *_RATIOS)),
        # Cooling from near-random play lets the responses be learned everywhere before a policy settles on a peak.
        "initial_temperature": 0.01 if start.policy else 1.0 if is_game else 0.1,
    }
    if start.policy is None:
        defaults["hidden"] = hidden_layers(blend(*_WIDTHS, ramp(columns, *_COLUMNS)))
        defaults["discount"] = 1 - float(np.clip(4 / (time_limit or 1000), 0.01, 0.1))
    unset = {key: value for key, value in defaults.items() if getattr(config, key) is None}
    config = msgspec.structs.replace(config, **unset)
    return config, make_schedule(config, spaces, time_limit, start)


def check_team(config: TeamConfig, spaces: Spaces, time_limit: int | None, start: WarmStart) -> None:
    agents, columns = len(spaces.agents), agent_spaces(spaces).observation_size
    given = {"adjacency": config.adjacency is not None, "landmarks": config.landmarks, "identify": not config.identify}
    if config.critic == "mlp" and not isinstance(config, R2GConfig) and any(given.values()):
        idle = next(name for name, is_given in given.items() if is_given)
        raise MbrlError(f"{idle} has no effect with critic=mlp. Use critic=graph, or leave it out.")
    if config.adjacency is not None:
        is_square = [len(row) for row in config.adjacency] == [agents] * agents
        if not is_square or not np.max(config.adjacency) < np.finfo(np.float32).max / agents:
            raise MbrlError(f"adjacency needs {agents} rows of {agents} finite weights, one for each agent.")
    if len({len(landmark) for landmark in config.landmarks}) > 1:
        raise MbrlError("Give each of the landmarks the same number of columns.")
    if config.landmarks and (last := max(map(max, config.landmarks))) >= columns:
        raise MbrlError(f"landmarks names column {last}, but an agent's observation has columns 0 to {columns - 1}.")
    for option, dataset in start.datasets.items():
        if dataset.agent_rewards is None:
            raise MbrlError(f"--{option} lacks each agent's own rewards. Record it with `mbrl collect`.")
    if isinstance(config, R2GConfig):
        width = max(team_schedule(config, spaces, time_limit, start)[1].sizes.hidden)
        needed = 4 * _PAIR_FLOATS * agents**2 * config.batch_size * width * max(config.level, 1)
        require_room(needed, f"With r2g, {agents} agents", "Lower batch_size, hidden or level, or use --algo masac.")
