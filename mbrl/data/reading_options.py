"""From the user's import settings to what the readers need."""

import math
import re
from typing import Any

import msgspec

from mbrl.config.data import ImportConfig
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.options import ReadOptions
from mbrl_datasets.spaces import flattening_order, spaces_from_gymnasium


def import_settings(given: ImportConfig) -> ImportConfig:
    """The settings in one spelling, so that options, files and Python name the same job."""
    values = msgspec.structs.asdict(given)
    for role in ("observation", "action", "context", "setpoint"):
        columns = values[role]
        values[role] = () if columns is None else tuple(map(str, columns if isinstance(columns, tuple) else [columns]))
    for name in ("time", "episode", "reward"):
        values[name] = None if values[name] is None else str(values[name])
    values["action_bounds"] = () if values["action_bounds"] in (None, []) else bound_pairs(values["action_bounds"])
    return ImportConfig(**values)


def read_options(settings: ImportConfig) -> ReadOptions:
    values = msgspec.structs.asdict(settings)
    values["ends"] = None if settings.ends == "auto" else settings.ends
    del values["seed"]
    if settings.encoding:
        try:
            b" ".decode(settings.encoding, "replace")
        except LookupError as error:
            raise MbrlError(f"Unknown encoding '{settings.encoding}'. Try utf-16 or cp1252.") from error
    if settings.env:
        from mbrl.envs.source import EnvSource

        with EnvSource.of(settings.env, settings.env_args).make() as env:
            spaces = spaces_from_gymnasium(env.observation_space, env.action_space, finite_bounds=False)
            order = flattening_order(env.observation_space)  # that of data which is already flat
            values["env_spaces"] = msgspec.structs.replace(spaces, observation_keys=order)
            values["time_limit"] = settings.time_limit or (env.spec.max_episode_steps if env.spec else None)
    return ReadOptions(**values)


def bound_pairs(given: Any) -> tuple[tuple[float, float], ...]:
    """(low, high) pairs from text such as `-2,2` or `0:100 0:50`, or from lists of numbers or of pairs."""
    try:
        numbers = [float(word) for word in re.findall(r"[^\s,:;\[\]()']+", str(given))]
        pairs = tuple(zip(numbers[::2], numbers[1::2], strict=True))
    except ValueError:
        pairs = ()
    if not pairs or not all(low < high and math.isfinite(high - low) for low, high in pairs):
        raise MbrlError(
            f"Cannot use the action bounds {given}. Give finite LOW,HIGH with LOW below HIGH, once or for each column."
        )
    return pairs
