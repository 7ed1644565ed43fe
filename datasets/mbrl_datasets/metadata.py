"""What a dataset's columns mean. Models and policies carry the same description."""

import math
import re
from typing import Any, Literal

import msgspec

# state: predicted. context: a disturbance, read by the model. setpoint: read by reward and policy only.
Role = Literal["state", "context", "setpoint"]


class Spaces(msgspec.Struct, frozen=True, kw_only=True):
    """Observation and action columns, in array order."""

    observation_names: tuple[str, ...]
    observation_roles: tuple[Role, ...]
    action_names: tuple[str, ...]
    action_low: tuple[float, ...]  # empty for discrete actions
    action_high: tuple[float, ...]
    discrete_actions: int | None = None  # actions are 0 … n-1
    observation_keys: tuple[tuple[str, int], ...] = ()  # ("a/b", width) for each leaf of a Dict or Tuple, as flattened
    one_hot_keys: tuple[tuple[str, int], ...] = ()  # (key, first value) for each Discrete leaf; "" is the whole
    discrete_start: int = 0  # the environment's number for action 0
    # (key, shape) of each leaf, if all are uint8 images; "" is the whole. Pixels stay uint8, without names or roles.
    image_shapes: tuple[tuple[str, tuple[int, ...]], ...] = ()
    agents: tuple[str, ...] = ()  # each takes an equal share of the observation and action columns, in this order

    @property
    def is_pixels(self) -> bool:
        return bool(self.image_shapes)

    @property
    def observation_dtype(self) -> str:
        return "uint8" if self.image_shapes else "float32"

    @property
    def observation_size(self) -> int:
        return len(self.observation_names) or sum(math.prod(shape) for _, shape in self.image_shapes)

    @property
    def action_size(self) -> int:
        return len(self.action_names)

    @property
    def names(self) -> tuple[str, ...]:
        return self.observation_names + self.action_names

    def by_name(self, observations: Any, actions: Any) -> dict[str, Any]:
        """The columns of arrays or tensors, as a formula takes them."""
        columns = (values[..., column] for values in (observations, actions) for column in range(values.shape[-1]))
        return dict(zip(self.names, columns, strict=True))

    def key_columns(self, key: str) -> slice:
        """Where one leaf of a Dict or Tuple observation lies."""
        keys, widths = zip(*self.observation_keys, strict=True)
        first = sum(widths[: keys.index(key)])
        return slice(first, first + widths[keys.index(key)])

    def columns(self, *roles: Role) -> list[int]:
        """Positions of the observation columns that have one of these roles."""
        return [column for column, role in enumerate(self.observation_roles) if role in roles]


class Metadata(msgspec.Struct, frozen=True, kw_only=True):
    spaces: Spaces
    env_id: str | None = None
    env_args: dict[str, Any] = {}
    reward_expression: str | None = None  # over row t's observation and action columns, and no others
    step_seconds: float | None = None
    origin: dict[str, Any] = {}  # source format, file name and hash, or collection settings
    notes: tuple[str, ...] = ()  # what the reader assumed or left out


def numbered_spaces(
    observation_size: int,
    action_low: tuple[float, ...] = (),
    action_high: tuple[float, ...] = (),
    discrete_actions: int | None = None,
) -> Spaces:
    """Spaces for a source that does not name its columns."""
    state: Role = "state"
    return Spaces(
        observation_names=tuple(f"obs_{column}" for column in range(observation_size)),
        observation_roles=(state,) * observation_size,
        action_names=tuple(f"action_{column}" for column in range(1 if discrete_actions else len(action_low))),
        action_low=action_low,
        action_high=action_high,
        discrete_actions=discrete_actions,
    )


def system_of(described: Any) -> dict[str, Any]:
    """What a dataset's, model's or policy's description passes on to whatever is made from it."""
    return {name: getattr(described, name) for name in ("env_id", "env_args", "step_seconds")}


def registered_id(name: str) -> str:
    """Without the prefix of `module:Id-v0`, which only imports the module."""
    return re.sub(r"^[\w.]+:(?=.*-v\d+$)", "", name)


def is_same_env(first: object, second: object) -> bool:
    return isinstance(first, str) and isinstance(second, str) and registered_id(first) == registered_id(second)
