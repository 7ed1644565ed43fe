"""Gymnasium spaces as flat columns. Dict keys are joined in sorted order, and Discrete observations are one-hot."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from mbrl_datasets.errors import MbrlError
from mbrl_datasets.metadata import Spaces, numbered_spaces

_UNBOUNDED = 1e30


@dataclass(frozen=True)
class Leaf:
    """One array inside a space. `low` and `high` are flat."""

    kind: str
    low: NDArray[np.float64]
    high: NDArray[np.float64]
    is_image: bool = False
    pixels: tuple[int, ...] = ()  # the shape of a uint8 image

    @property
    def width(self) -> int:
        """Columns taken as an observation."""
        return int(self.high[0] - self.low[0]) + 1 if self.kind == "Discrete" else len(self.low)


def space_leaves(space: Any, path: str = "", sort: bool = True) -> dict[str, Leaf]:
    """The leaves of a Gymnasium space, or of its JSON form in Minari, by path. Without `sort`, in its own order."""
    field: Callable[[str], Any]
    if isinstance(space, dict):
        kind, members, field = space["type"], space.get("subspaces"), space.get
    else:
        kind = next(base.__name__ for base in type(space).__mro__ if base.__module__.startswith(("gym", "builtins")))
        members, field = getattr(space, "spaces", None), lambda name: getattr(space, name, None)
    if kind in ("Dict", "Tuple") and members is not None:
        keys = range(len(members)) if kind == "Tuple" else sorted(members, key=str) if sort else members
        nested = [space_leaves(members[key], _join(path, key), sort) for key in keys]
        return {key: leaf for found in nested for key, leaf in found.items()}
    low: Any = ()
    high: Any = ()
    if kind == "Box" and field("low") is not None:
        low, high = field("low"), field("high")
    elif kind in ("Discrete", "MultiDiscrete"):
        counts = np.asarray(field("n" if kind == "Discrete" else "nvec"))
        low = np.broadcast_to(0 if field("start") is None else np.asarray(field("start")), counts.shape)
        high = low + counts - 1
    elif kind == "MultiBinary":
        low, high = np.zeros(np.asarray(field("n"))), np.ones(np.asarray(field("n")))
    image = kind == "Box" and is_image(np.shape(low), np.dtype(field("dtype")))
    pixels = np.shape(low) if image and is_pixels(np.shape(low), np.dtype(field("dtype"))) else ()
    return {path: Leaf(kind, np.ravel(low).astype(float), np.ravel(high).astype(float), image, pixels)}


def flattening_order(space: Any) -> tuple[tuple[str, int], ...]:
    """Each leaf's path and width, as Gymnasium's own `flatten` joins them. It does not always sort."""
    return tuple((key, leaf.width) for key, leaf in space_leaves(space, sort=False).items() if key)


def reordering(given: Sequence[tuple[str, int]], wanted: Sequence[tuple[str, int]]) -> NDArray[np.intp] | None:
    """The columns that put flat rows into another order of the same leaves, if it is another."""
    if list(given) == list(wanted) or sorted(given) != sorted(wanted):
        return None
    stops = dict(zip(dict(given), np.cumsum([width for _, width in given]), strict=True))
    return np.concatenate([np.arange(stops[key] - width, stops[key]) for key, width in wanted])


def is_image(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bool:
    return len(shape) > 1 and math.prod(shape) >= (256 if dtype == np.uint8 else 3072)


def is_pixels(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bool:
    return dtype == np.uint8 and is_image(shape, dtype)


def column_names(widths: Mapping[str, int], prefix: str) -> tuple[str, ...]:
    """`angle_0`, `angle_1`, `speed`; leaves with no name of their own take the prefix."""
    names: list[str] = []
    for key, width in widths.items():
        stem = (key if key and not key[0].isdigit() else _join(prefix, key)).replace("/", "_")
        names += [stem] if key and width == 1 else [f"{stem}_{column}" for column in range(width)]
    return tuple(names if len(set(names)) == len(names) else (f"{prefix}_{column}" for column in range(len(names))))


def keyed_spaces(widths: Mapping[str, int], one_hot: Mapping[str, int] | None = None) -> Spaces:
    """Spaces with these observation leaves, and no actions yet."""
    return msgspec.structs.replace(
        numbered_spaces(sum(widths.values())),
        observation_names=column_names(widths, "obs"),
        observation_keys=() if list(widths) == [""] else tuple(widths.items()),
        one_hot_keys=tuple((one_hot or {}).items()),
    )


def image_spaces(shapes: Mapping[str, tuple[int, ...]]) -> Spaces:
    """Spaces whose observation leaves are uint8 images of these shapes, with no actions yet."""
    keys = () if list(shapes) == [""] else tuple((key, math.prod(shape)) for key, shape in shapes.items())
    return msgspec.structs.replace(numbered_spaces(0), observation_keys=keys, image_shapes=tuple(shapes.items()))


def as_images(rows: NDArray[Any], spaces: Spaces) -> dict[str, NDArray[Any]]:
    """[rows, pixels] as each leaf's [rows, *shape]."""
    return {
        key: (rows[:, spaces.key_columns(key)] if key else rows).reshape(len(rows), *shape)
        for key, shape in spaces.image_shapes
    }


def images_text(spaces: Spaces) -> str:
    """'48×48×3 images', with their keys if they have any."""
    shapes = (f"{key} {'×'.join(map(str, shape))}".strip() for key, shape in spaces.image_shapes)
    return f"{', '.join(shapes)} images"


def spaces_from_gymnasium(observation_space: Any, action_space: Any, finite_bounds: bool = True) -> Spaces:
    """Describe one environment's spaces (not a vector environment's batched ones)."""
    observed, acted = space_leaves(observation_space), space_leaves(action_space)
    if not all(leaf.width for leaf in observed.values()):
        raise MbrlError(f"Cannot use the observation space {observation_space}. Wrap the environment to give numbers.")
    if all(leaf.pixels for leaf in observed.values()):
        spaces = image_spaces({key: leaf.pixels for key, leaf in observed.items()})
    else:
        spaces = keyed_spaces(
            {key: leaf.width for key, leaf in observed.items()},
            {key: int(leaf.low[0]) for key, leaf in observed.items() if leaf.kind == "Discrete"},
        )
    action = acted.get("")
    if action is None or action.kind not in ("Box", "Discrete"):
        raise MbrlError(f"Cannot use the action space {action_space}. Wrap the environment to take a Box or Discrete.")
    if action.kind == "Discrete":
        return msgspec.structs.replace(
            spaces, action_names=("action_0",), discrete_actions=action.width, discrete_start=int(action.low[0])
        )
    if finite_bounds and not is_bound([action.low, action.high]).all():
        raise MbrlError(f"The action space {action_space} is unbounded. Give the environment finite action bounds.")
    return msgspec.structs.replace(
        spaces,
        action_names=column_names({"": action.width}, "action"),
        action_low=tuple(action.low.tolist()),
        action_high=tuple(action.high.tolist()),
    )


def is_bound(values: ArrayLike) -> NDArray[np.bool_]:
    """The largest float32 stands for infinity too."""
    return np.abs(values) < _UNBOUNDED


def flatten_observations(observations: Any, spaces: Spaces, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """One observation or a batch, as the environment gives it, as [rows, observation_size].

    A single observation gives one row. Arrays that are already flat pass through, without a copy if of this type.
    """
    size = spaces.observation_size
    widths, one_hot = dict(spaces.observation_keys), dict(spaces.one_hot_keys)
    if widths and isinstance(observations, Mapping | tuple):
        found = value_leaves(observations)
        if missing := [key for key in widths if key not in found]:
            raise MbrlError(f"The observation has no '{missing[0]}'. It needs the keys {', '.join(widths)}.")
        parts = [_columns(found[key], width, one_hot.get(key), dtype) for key, width in widths.items()]
        return np.concatenate(parts, axis=1)
    if isinstance(observations, Mapping):
        raise MbrlError(f"Expected an array of {size} observation values, not a dictionary. Pass the flat array.")
    counted = "" in one_hot and np.asarray(observations).dtype.kind in "iu"
    return _columns(observations, size, one_hot[""] if counted else None, dtype)


def value_leaves(value: Any, path: str = "") -> dict[str, Any]:
    """The arrays inside nested dictionaries and tuples, by path."""
    if not isinstance(value, Mapping | tuple):
        return {path: value}
    members = value.items() if isinstance(value, Mapping) else enumerate(value)
    return {key: leaf for name, member in members for key, leaf in value_leaves(member, _join(path, name)).items()}


def one_hot_columns(values: ArrayLike, width: int, start: int) -> NDArray[np.float32]:
    return (np.reshape(values, (-1, 1)) == np.arange(start, start + width)).astype(np.float32)


def _columns(values: Any, width: int, one_hot_start: int | None, dtype: DTypeLike) -> NDArray[Any]:
    if one_hot_start is not None:
        return one_hot_columns(values, width, one_hot_start)
    array = np.asarray(values, dtype)
    if array.size != width and math.prod(array.shape[1:]) != width:
        raise MbrlError(f"Expected {width} values per observation, but got an array of shape {array.shape}.")
    return array.reshape(-1, width)


def _join(path: str, key: object) -> str:
    return f"{path}/{key}" if path and key != "" else f"{path}{key}"
