"""Finding a step's fields under their usual spellings, and reading them as flat columns."""

import math
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mbrl_datasets.errors import MbrlError
from mbrl_datasets.limits import require_memory, require_shape
from mbrl_datasets.metadata import Role, Spaces
from mbrl_datasets.options import ReadOptions
from mbrl_datasets.recording import Recording
from mbrl_datasets.spaces import Leaf, column_names, image_spaces, is_image, is_pixels, keyed_spaces, one_hot_columns
from mbrl_datasets.stores import Store, natural_order

# In order of preference; compared in lower case, without separators or a plural s.
SPELLINGS = {
    "observations": "observation obs ob state s",
    "actions": "action act ac a",
    "rewards": "reward rew r",
    "next_observations": "nextobservation nextobs obsnext observationnext nextstate statenext newobs newstate "
    "obs2 obstp1 snext nexts sprime s2",
    "terminals": "terminal termination terminated isterminal",
    "timeouts": "timeout truncation truncated truncate",
    "dones": "done episodeterminal episodeend islast d",
    "not_dones": "notdone",
    "episode_starts": "episodestart isfirst",
    "episode_ids": "episodeid episode episodeindex trajid trajectoryid",
}


def find_fields(group: Mapping[str, Any], keys: Mapping[str, str]) -> dict[str, Any]:
    """Each field's node in a store's tree. The user's `keys` come first."""
    fields = {}
    for field, path in keys.items():
        if (named := field_spelled(field)) is None:
            raise MbrlError(f"--key cannot map '{field}'. Choose from: {', '.join(SPELLINGS)}.")
        node: Any = group
        for part in path.strip("/").split("/"):
            if not isinstance(node, Mapping) or part not in node:
                raise MbrlError(f"It has no array '{path}'. Choose from: {', '.join(leaves(group).values())[:500]}.")
            node = node[part]
        fields[named] = node
    stems = {_stem(name): node for name, node in group.items() if node not in fields.values()}
    for field in SPELLINGS:
        if spelling := next((stem for stem in _spellings(field) if stem in stems), None):
            fields.setdefault(field, stems[spelling])
    return fields


def field_spelled(word: str) -> str | None:
    return next((field for field in SPELLINGS if _stem(word) in _spellings(field)), None)


def _spellings(field: str) -> list[str]:
    return [_stem(spelling) for spelling in (field, *SPELLINGS[field].split())]


def _stem(name: str) -> str:
    stem = "".join(filter(str.isalnum, name.lower()))
    return stem.removesuffix("s") or stem


def leaves(node: Any, path: str = "") -> dict[str, str]:
    """Store names under a node, by their path within it, in flattening order."""
    if isinstance(node, str):
        return {path: node}
    members = {name.removeprefix("_index_"): member for name, member in node.items()}
    order = sorted(members, key=natural_order) if all(map(str.isdecimal, members)) else sorted(members)
    nested = [leaves(members[name], f"{path}/{name}" if path else name) for name in order]
    return {key: name for found in nested for key, name in found.items()}


def choose_sensors(
    store: Store, node: Any, options: ReadOptions, notes: list[str], images: Container[str] = ()
) -> list[str]:
    """The observation leaves to keep: those that the user names, else all but text, and images if there is more."""
    found = leaves(node)
    for name in options.observation:
        if not any(_within(key, name) for key in found):
            held = f"Choose from: {', '.join(found)}." if "" not in found else "It has one array; leave out the option."
            raise MbrlError(f"--observation '{name}' is not among its observation keys. {held}")
    named = [key for key in found if any(_within(key, name) for name in options.observation)] or list(found)
    kept = [key for key in named if key not in images and _is_vector(*store.declared(found[key]))]
    if not kept and (frames := [key for key in named if _is_pixels(*store.declared(found[key]))]):
        kept = frames
    if left_out := ", ".join(key or found[key] for key in named if key not in kept):
        if not kept or options.observation:
            raise MbrlError(
                f"'{left_out}' holds images, text or pickled objects. Observations are arrays of numbers, or uint8 "
                "images alone, and pickles are never loaded. Save them as one of these."
            )
        notes.append(f"Left out observations that are images or text: {left_out}.")
    return kept


def add_roles(recording: Recording, store: Store, arrays: Mapping[str, str], options: ReadOptions) -> Recording:
    """Join the `arrays` that --context and --setpoint name to the observation."""
    named: tuple[tuple[Role, Sequence[str]], ...] = (("context", options.context), ("setpoint", options.setpoint))
    for role, name in ((role, name) for role, names in named for name in names):
        values = as_columns(store.array(arrays[name])).astype(np.float32) if name in arrays else np.zeros(0)
        if len(values) != len(recording.actions) or recording.spaces.is_pixels:
            raise MbrlError(
                f"--{role} needs an array with a row for each step. Choose from: {', '.join(arrays)[:500]}."
            )
        recording.observations = np.hstack([recording.observations, values])
        if recording.next_observations is not None:
            following = np.where(recording.ends[:, None], values, np.concatenate([values[1:], values[-1:]]))
            recording.next_observations = np.hstack([recording.next_observations, following])
        recording.describe(
            observation_names=(*recording.spaces.observation_names, *column_names({name: values.shape[1]}, role)),
            observation_roles=(*recording.spaces.observation_roles, *[role] * values.shape[1]),
            observation_keys=(),
        )
    return recording


def _within(key: str, name: str) -> bool:
    return key == name or key.startswith(f"{name}/")


def _is_vector(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "fiub" and not is_image(shape[1:], dtype)


def _is_pixels(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bool:
    return is_pixels(shape[1:], dtype)


def as_columns(array: NDArray[Any]) -> NDArray[Any]:
    if not array.ndim:
        raise MbrlError("It holds a single value where there should be one for each step. Check the keys.")
    return array if array.ndim == 2 else array.reshape(len(array), math.prod(array.shape[1:]))


def as_vector(array: NDArray[Any], name: str) -> NDArray[Any]:
    if not array.ndim or array.size != len(array):
        raise MbrlError(f"'{name}' has shape {array.shape}, but should hold one value per step. Reshape it.")
    return array.reshape(-1)


def as_flags(array: NDArray[Any], name: str) -> NDArray[np.bool_]:
    values = as_vector(array, name)
    flags = values.astype(np.bool_, copy=False)
    if values.dtype != np.bool_ and (wrong := flags & (values != 1)).any():
        row = int(wrong.argmax())
        raise MbrlError(f"'{name}' is {values[row]} at row {row}, but a flag is 0 or 1. Repair it, or check --key.")
    return flags


def join_sensors(
    sensors: Mapping[str, NDArray[Any]], described: Mapping[str, Leaf] | None = None
) -> tuple[NDArray[Any], Spaces]:
    """Observation leaves side by side, and their description."""
    one_hot = {key: leaf for key, leaf in (described or {}).items() if key in sensors and leaf.kind == "Discrete"}
    parts = {key: as_columns(array) for key, array in sensors.items()}
    if len(rows := {len(part) for part in parts.values()}) > 1:
        raise MbrlError(f"Its observation keys differ in length ({sorted(rows)}). Choose some with --observation.")
    if all(_is_pixels(array.shape, array.dtype) for array in sensors.values()):
        spaces = image_spaces({key: array.shape[1:] for key, array in sensors.items()})
        return side_by_side(list(parts.values())), spaces
    widths = {key: one_hot[key].width if key in one_hot else part.shape[1] for key, part in parts.items()}
    require_shape("The observation", max(rows), sum(widths.values()))
    if one_hot:
        require_memory(12 * max(rows) * sum(widths.values()))
        parts |= {key: one_hot_columns(parts[key], leaf.width, int(leaf.low[0])) for key, leaf in one_hot.items()}
    spaces = keyed_spaces(widths, {key: int(leaf.low[0]) for key, leaf in one_hot.items()})
    return side_by_side(list(parts.values())).astype(np.float32, copy=False), spaces


def side_by_side(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    return as_columns(parts[0]) if len(parts) == 1 else np.hstack([as_columns(part) for part in parts])


def split_final_states(
    states: NDArray[np.float32], lengths: NDArray[np.intp]
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Observations and next observations, from episodes that each store one state more than they have steps."""
    rows = np.arange(lengths.sum()) + np.repeat(np.arange(len(lengths)), lengths)
    return states.take(rows, axis=0), states.take(rows + 1, axis=0)
