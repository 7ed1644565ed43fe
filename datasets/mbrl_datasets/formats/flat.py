"""One array per field, episodes end to end: D4RL, stable-baselines, and home-made files."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mbrl_datasets.errors import MbrlError
from mbrl_datasets.formats.fields import (
    as_flags,
    as_vector,
    choose_sensors,
    join_sensors,
    leaves,
    side_by_side,
    split_final_states,
)
from mbrl_datasets.options import ReadOptions
from mbrl_datasets.recording import Recording, flags_at
from mbrl_datasets.stores import Store

Fields = dict[str, dict[str, NDArray[Any]]]


def read_fields(store: Store, fields: Mapping[str, Any], options: ReadOptions, notes: list[str]) -> Fields:
    """Each field's arrays, by their key within it."""
    names = {field: leaves(node) for field, node in fields.items()}
    sensors = choose_sensors(store, fields["observations"], options, notes)
    for field in {"observations", "next_observations"} & names.keys():
        if missing := [key for key in sensors if key not in names[field]]:
            raise MbrlError(f"Its next observations lack '{missing[0]}'. Write the same keys as for observations.")
        names[field] = {key: names[field][key] for key in sensors}
    arrays = store.read(name for found in names.values() for name in found.values())
    return {field: {key: arrays[name] for key, name in found.items()} for field, found in names.items()}


def read_flat(store: Store, fields: Mapping[str, Any], options: ReadOptions) -> Recording:
    notes: list[str] = []
    arrays = read_fields(store, fields, options, notes)
    d4rl = all(fields.get(name) == name for name in ("observations", "actions", "rewards", "terminals"))
    format_name = "d4rl" if d4rl else "stable-baselines" if "episode_starts" in fields else "arrays"
    if not d4rl:
        used = ", ".join(f"{field}={node}" for field, node in fields.items() if isinstance(node, str) and node != field)
        notes += [f"Read {used}. Use --key FIELD=NAME to choose other arrays."] * (
            format_name == "arrays" and bool(used)
        )
    cuts = _unstack(arrays, notes)
    if "episode_ids" not in arrays and (ids := _indexed_episodes(store, arrays)) is not None:
        arrays["episode_ids"] = {"": ids}
    recording = flat_recording(format_name, arrays, notes)
    recording.unfinished[cuts] = True
    recording.may_start_with_dummy = "discount" in store.names or {"is_first", "is_last"} <= set(store.names)
    if "discount" in store.names and not recording.ends.any():  # one episode, as dm_env tells it
        is_terminal = not store.array("discount")[-1].any()
        recording.terminals[-1], recording.timeouts[-1], recording.delimited = is_terminal, not is_terminal, True
    # stable-baselines may stop mid-episode, and then has one return fewer than it has starts.
    counted = "episode_starts" in fields and "episode_returns" in store.names
    if counted and store.array("episode_returns").size < recording.ends.sum():
        recording.terminals[-1] = False
    return recording


def _indexed_episodes(store: Store, arrays: Fields) -> NDArray[np.intp] | None:
    """NeoRL's `index` lists the row at which each episode starts, or before which it stops."""
    steps = len(np.atleast_1d(next(iter(arrays["actions"].values()))))
    shape, dtype = store.declared("index") if "index" in store.names else ((), np.dtype(float))
    if len(shape) != 1 or dtype.kind not in "iu" or not 1 < shape[0] < steps:
        return None
    index = store.array("index").astype(np.intp)
    is_bounds = (np.diff(index) > 0).all() and (index[0] == 0 or index[-1] == steps) and index[-1] <= steps
    return np.searchsorted(index, np.arange(steps), side="right") if is_bounds else None


def flat_recording(format_name: str, arrays: Fields, notes: list[str]) -> Recording:
    observations, spaces = join_sensors(arrays["observations"])
    actions = side_by_side(list(arrays["actions"].values()))
    terminals, timeouts, delimited = _flags(arrays, len(actions))
    next_observations = join_sensors(arrays["next_observations"])[0] if "next_observations" in arrays else None
    if next_observations is None and len(observations) > len(actions) > 0:
        lengths = np.diff(np.flatnonzero(terminals | timeouts | flags_at(-1, len(actions))), prepend=-1)
        if len(observations) == len(actions) + len(lengths):
            observations, next_observations = split_final_states(observations, lengths)
        elif len(observations) == len(actions) + 1:
            observations, next_observations = observations[:-1], observations[1:].copy()
    return Recording(
        format=format_name,
        spaces=spaces,
        observations=observations,
        actions=actions,
        rewards=as_vector(_only(arrays, "rewards"), "rewards").astype(np.float32, copy=False)
        if "rewards" in arrays
        else None,
        terminals=terminals,
        timeouts=timeouts,
        unfinished=np.zeros(len(actions), np.bool_),
        next_observations=next_observations,
        delimited=delimited,
        notes=notes,
    )


def _only(arrays: Fields, field: str) -> NDArray[Any]:
    if "" not in arrays[field]:
        raise MbrlError(f"'{field}' is a group of arrays. Choose one with --key {field}=GROUP/NAME.")
    return arrays[field][""]


def _flags(arrays: Fields, steps: int) -> tuple[NDArray[np.bool_], NDArray[np.bool_], bool]:
    """Terminals, time-outs, and whether the file numbers or starts each episode explicitly."""
    flags = {}
    for field in ("terminals", "timeouts", "dones", "not_dones", "episode_starts", "episode_ids"):
        if field in arrays:
            values = (as_vector if field == "episode_ids" else as_flags)(_only(arrays, field), field)
            if len(values) != steps:
                raise MbrlError(f"It has {steps:,} actions but {len(values):,} {field}. Write one of each per step.")
            flags[field] = values
    terminals, timeouts = (flags.get(field, np.zeros(steps, np.bool_)) for field in ("terminals", "timeouts"))
    others = [flags[field] if field == "dones" else ~flags[field] for field in ("dones", "not_dones") if field in flags]
    delimiters = [flags["episode_starts"][1:]] if "episode_starts" in flags else []
    delimiters += [np.diff(flags["episode_ids"]) != 0] if "episode_ids" in flags else []
    # Where flags give the reasons, the last episode may be unfinished. Where nothing does, it ended like the rest.
    last = [steps - 1] * (steps > 0 and not others and "terminals" not in flags)
    others += [flags_at([*np.flatnonzero(changes), *last], steps) for changes in delimiters]
    for ends in others:
        if "terminals" in flags:
            timeouts = timeouts | (ends & ~terminals)
        else:
            terminals = terminals | (ends & ~timeouts)
    return terminals, timeouts, bool(delimiters)


def _unstack(arrays: Fields, notes: list[str]) -> list[int]:
    """Lay [runs, steps, ...] or [steps, runs, ...] arrays end to end, and return each run's last row."""
    rewards, states = arrays.get("rewards", {}).get(""), next(iter(arrays["observations"].values()))
    if rewards is None or rewards.ndim < 2 or min(rewards.shape[:2]) < 2 or states.ndim < 3:
        return []
    leading = rewards.shape[:2]
    if any(array.shape[:2] != leading for found in arrays.values() for array in found.values()):
        raise MbrlError(f"Its rewards have shape {rewards.shape}, unlike its other arrays. Write one row per step.")
    along = [np.nanmedian(np.abs(np.diff(states[:64, :64].astype(float), axis=axis)).sum(-1)) for axis in (0, 1)]
    if not min(along) < max(along) / 2:
        raise MbrlError(f"Its arrays start with shape {leading}, and neither axis looks like time. Flatten them.")
    time_first = along[0] < along[1]
    steps, runs = leading if time_first else leading[::-1]
    for found in arrays.values():
        for key, array in found.items():
            found[key] = (array.swapaxes(0, 1) if time_first else array).reshape(steps * runs, *array.shape[2:])
    notes.append(f"The arrays hold {runs:,} runs of {steps:,} steps; they are laid end to end.")
    return list(range(steps - 1, steps * runs, steps))
