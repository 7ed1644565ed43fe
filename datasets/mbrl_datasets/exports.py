"""Writing a dataset in another library's format. Each writer returns notes on what that format cannot hold."""

import errno
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import msgspec
import numpy as np
from numpy.typing import NDArray

from mbrl_datasets.dataset import Dataset
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.metadata import registered_id
from mbrl_datasets.spaces import as_images
from mbrl_datasets.stores import create_hdf5, open_hdf5

EXPORT_MARK = "written_by_mbrl"
_EPISODE_BYTES = 20_000  # that Minari spends on each, beside its values


def write_d4rl(dataset: Dataset, path: Path, name: str) -> list[str]:
    timeouts = dataset.timeouts | dataset.unfinished
    timeouts[-1] = dataset.timeouts[-1]
    arrays = {
        **_grouped("observations", _observed(dataset, dataset.observations)),
        "actions": dataset.actions,
        "rewards": _rewards(dataset),
        "terminals": dataset.terminals,
        "timeouts": timeouts,
    }
    # D4RL has no mask, so next observations are written only if all are real.
    if complete := bool(dataset.has_next.all()):
        arrays |= _grouped("next_observations", _observed(dataset, dataset.next_observations))
    _write_hdf5(path, arrays)
    return _team_note(dataset) + _cut_note(dataset.unfinished[:-1]) + ([] if complete else _final_states_note(dataset))


def write_d3rlpy(dataset: Dataset, path: Path, name: str) -> list[str]:
    """The layout of d3rlpy 2's `ReplayBuffer.dump`."""
    leaves = list(_observed(dataset, dataset.observations).values())
    steps = {
        "actions": dataset.actions.reshape(len(dataset), -1),
        "rewards": _rewards(dataset)[:, None],
    }
    arrays: dict[str, Any] = {
        "columns": ["observations", *steps, "terminated"],
        "num_episodes": len(dataset.episode_stops),
    }
    for number, (start, stop) in enumerate(zip(dataset.episode_starts, dataset.episode_stops, strict=True)):
        for position, leaf in enumerate(leaves):
            arrays[f"observations_{number}" + f"_{position}" * (len(leaves) > 1)] = leaf[start:stop]
        arrays |= {f"{column}_{number}": array[start:stop] for column, array in steps.items()}
        arrays[f"terminated_{number}"] = dataset.terminals[stop - 1]
    _write_hdf5(path, arrays | {"version": "2.1"})
    return _team_note(dataset) + _cut_note(dataset.unfinished) + _final_states_note(dataset)


def write_minari(dataset: Dataset, path: Path, name: str) -> list[str]:
    """`path` becomes the dataset's folder, and `name` its id."""
    import gymnasium
    import minari
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    spaces, rewards, episodes = dataset.spaces, _rewards(dataset), list[EpisodeBuffer]()
    for start, stop in zip(dataset.episode_starts, dataset.episode_stops, strict=True):
        terminal = dataset.terminals[stop - 1]
        # Minari needs a final observation, so a last step without one gives up its own.
        if (stop := stop - (not (terminal or dataset.has_next[stop - 1]))) > start:
            last = np.arange(start, stop) == stop - 1
            states = _observed(
                dataset, np.vstack([dataset.observations[start:stop], dataset.next_observations[stop - 1]])
            )
            episodes.append(
                EpisodeBuffer(
                    id=len(episodes),
                    observations=states.get("", states),
                    actions=dataset.actions[start:stop] + spaces.discrete_start,
                    rewards=rewards[start:stop],
                    terminations=last & terminal,
                    truncations=last & ~terminal,
                    infos={},
                )
            )
    if not episodes:
        raise MbrlError("No step has a known next observation, which Minari needs. Export to another format.")
    least, most = (0, 255) if spaces.is_pixels else (-np.inf, np.inf)
    observed: dict[str, gymnasium.Space[Any]] = {
        key: gymnasium.spaces.Box(least, most, leaf.shape[1:], leaf.dtype.type) for key, leaf in states.items()
    }
    observation_space = observed[""] if "" in observed else gymnasium.spaces.Dict(observed)
    low, high = np.array([spaces.action_low, spaces.action_high], np.float32)
    action_space: gymnasium.Space[Any] = (
        gymnasium.spaces.Discrete(spaces.discrete_actions, start=spaces.discrete_start)
        if spaces.discrete_actions
        else gymnasium.spaces.Box(low, high)
    )
    spec = gymnasium.registry.get(registered_id(dataset.metadata.env_id or ""))
    if spec and isinstance(spec.entry_point, str):
        arguments = spec.kwargs | dataset.metadata.env_args
        limit = arguments.pop("max_episode_steps", spec.max_episode_steps)
        spec = type(spec)(spec.id, spec.entry_point, max_episode_steps=limit, kwargs=arguments)
    else:
        spec = None
    _require_space(path, 2 * (dataset.observations.nbytes + dataset.actions.nbytes) + _EPISODE_BYTES * len(episodes))
    lossless: dict[str, Any] = {"jpeg_encoding": False} if spaces.is_pixels else {}
    storage = MinariStorage.new(path / "data", observation_space, action_space, spec, data_format="hdf5", **lossless)
    dataset_id = name if re.search(r"-v\d+$", name) else f"{name}-v0"
    storage.update_metadata({"dataset_id": dataset_id, "minari_version": minari.__version__, EXPORT_MARK: True})
    storage.update_episodes(episodes)
    notes = _team_note(dataset) + _cut_note(dataset.unfinished)
    if dropped := int((~dataset.usable).sum()):
        notes.append(f"{dropped:,} last steps have no next observation and are left out, with their rewards.")
    if repeated := int((dataset.terminals & ~dataset.has_next).sum()):
        notes.append(f"{repeated:,} terminal steps have no next observation; their own is repeated as the final one.")
    return notes


def write_parquet(dataset: Dataset, path: Path, name: str) -> list[str]:
    """One row per step. Nothing is lost: `mbrl import` reads it back as it was."""
    import pyarrow as pa
    from pyarrow import parquet

    spaces, lengths = dataset.spaces, dataset.episode_lengths
    if spaces.is_pixels:
        raise MbrlError("Images do not fit a table. Export them with --format minari, d4rl or d3rlpy.")
    names = {
        "observations": spaces.observation_names,
        "actions": spaces.action_names,
        "rewards": ("reward",),
        "agent_rewards": tuple(f"{agent}_reward" for agent in spaces.agents),
        "next_observations": tuple(f"next_{column}" for column in spaces.observation_names),
    }
    columns: dict[str, Any] = {}
    layout: dict[str, list[str]] = {}
    for field, array in {**dataset.arrays, "episode": np.repeat(np.arange(len(lengths)), lengths)}.items():
        for column, values in zip(names.get(field, (field,)), array.reshape(len(array), -1).T, strict=True):
            while column in columns:
                column += "_"
            columns[column] = pa.array(values, mask=~dataset.has_next if field == "next_observations" else None)
            layout.setdefault(field, []).append(column)
    description = msgspec.json.encode({"version": 1, "columns": layout, "metadata": dataset.metadata}, order="sorted")
    parquet.write_table(pa.table(columns, metadata={EXPORT_MARK: description}), path)
    return []


WRITERS: dict[str, Callable[[Dataset, Path, str], list[str]]] = {
    "minari": write_minari,
    "d4rl": write_d4rl,
    "d3rlpy": write_d3rlpy,
    "parquet": write_parquet,
}


def is_export(path: Path) -> bool:
    """Whether one of these writers made this file."""
    try:
        if h5py.is_hdf5(path):
            with open_hdf5(path) as file:
                return EXPORT_MARK in file.attrs
        from pyarrow import parquet

        return EXPORT_MARK.encode() in (parquet.read_schema(path).metadata or {})
    except (OSError, ValueError):
        return False


def _require_space(folder: Path, size: int) -> None:
    """Minari writes through HDF5's own driver, which crashes the process on a full disk."""
    folder.mkdir(parents=True, exist_ok=True)
    if shutil.disk_usage(folder).free < size:
        raise OSError(errno.ENOSPC, "")
    with tempfile.TemporaryFile(dir=folder) as probe:
        probe.truncate(size)


def _write_hdf5(path: Path, arrays: dict[str, Any]) -> None:
    with create_hdf5(path) as file:
        file.attrs[EXPORT_MARK] = True
        for name, array in arrays.items():
            file.create_dataset(name, data=array, track_times=False)


def _observed(dataset: Dataset, rows: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """Images in their own shapes, by key. Other observations stay flat, under the key ""."""
    return {key.replace("/", "_"): leaf for key, leaf in as_images(rows, dataset.spaces).items()} or {"": rows}


def _grouped(name: str, leaves: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    return {f"{name}/{key}" if key else name: leaf for key, leaf in leaves.items()}


def _team_note(dataset: Dataset) -> list[str]:
    return ["The agents are written as one, whose reward is their mean."] if dataset.spaces.agents else []


def _rewards(dataset: Dataset) -> NDArray[np.float32]:
    if dataset.rewards is None:
        raise MbrlError("This format needs a reward. Add one with `mbrl data relabel`, or export to Parquet.")
    return dataset.rewards


def _cut_note(unfinished: NDArray[np.bool_]) -> list[str]:
    return [f"{unfinished.sum():,} unfinished episodes are marked as time-outs."] if unfinished.any() else []


def _final_states_note(dataset: Dataset) -> list[str]:
    lost = dataset.has_next[dataset.episode_stops - 1].sum()
    return [f"The final observations of {lost:,} episodes are left out."] if lost else []
