"""Minari 0.4 to 0.6, read without the minari package and without importing the environment."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mbrl_datasets.errors import MbrlError
from mbrl_datasets.formats.episodic import numbered_groups, read_episodes
from mbrl_datasets.formats.fields import leaves
from mbrl_datasets.formats.minari_images import DecodedStore
from mbrl_datasets.options import ReadOptions
from mbrl_datasets.recording import Recording
from mbrl_datasets.spaces import space_leaves
from mbrl_datasets.stores import Store

FIELDS = {
    "observations": "observations",
    "actions": "actions",
    "rewards": "rewards",
    "terminations": "terminals",
    "truncations": "timeouts",
}
_HARMLESS_WRAPPERS = ("RecordEpisodeStatistics", "RecordVideo", "RenderCollection", "HumanRendering", "DataCollector")


def data_folder(path: Path) -> Path | None:
    """A Minari dataset's `data` folder, given that folder, the dataset's own, or its metadata.json."""
    for folder in (path / "data", path) if path.is_dir() else (path.parent,) * (path.name == "metadata.json"):
        if (folder / "main_data.hdf5").is_file() or ((folder / "metadata.json").is_file() and (folder / "0").is_dir()):
            return folder
    return None


def read_metadata(folder: Path) -> dict[str, Any]:
    file = folder / "metadata.json"
    return json.loads(file.read_bytes()) if file.is_file() else {}


def is_minari(store: Store) -> bool:
    first = next((node for name, node in store.tree.items() if name.startswith("episode_")), None)
    return isinstance(first, dict) and first.keys() >= FIELDS.keys()


def read_minari(format_name: str, store: Store, metadata: Mapping[str, Any], options: ReadOptions) -> Recording:
    def parsed(key: str) -> Any:
        value = metadata.get(key)
        return json.loads(value) if isinstance(value, str | bytes) and value not in ("None", "") else None

    episodes = {
        label: {FIELDS[name]: node for name, node in group.items() if name in FIELDS}
        for label, group in numbered_groups(store.tree, r"episode_\d+").items()
    }
    if int(metadata.get("total_episodes", 0)) > len(episodes):
        raise MbrlError(f"It declares {metadata['total_episodes']} episodes but holds {len(episodes)}. Fetch it again.")
    observed, acted = (
        space_leaves(space) if (space := parsed(f"{kind}_space")) else {} for kind in ("observation", "action")
    )
    if any(leaf.pixels for leaf in observed.values()):
        found = (pair for episode in episodes.values() for pair in leaves(episode.get("observations", {})).items())
        shapes = {name: observed[key].pixels for key, name in found if key in observed and observed[key].pixels}
        store = DecodedStore(store, shapes)
    recording = read_episodes(format_name, store, episodes, options, observed)
    if acted:
        recording.discrete = "" in acted and acted[""].kind == "Discrete"
        if recording.discrete:
            recording.describe(discrete_actions=acted[""].width, discrete_start=int(acted[""].low[0]))
        else:
            low, high = np.hstack([[leaf.low, leaf.high] for leaf in acted.values()]).tolist()
            recording.describe(action_low=tuple(low), action_high=tuple(high))
            if any(leaf.kind != "Box" for leaf in acted.values()):
                recording.notes.append("Discrete parts of the action are kept as numeric columns.")
    if spec := parsed("env_spec"):
        recording.time_limit = spec.get("max_episode_steps")
    if spec := parsed("eval_env_spec") or spec:
        _describe_environment(recording, spec)
    if "ref_min_score" in metadata and "ref_max_score" in metadata:
        recording.origin["reference_returns"] = [float(metadata["ref_min_score"]), float(metadata["ref_max_score"])]
    return recording


def _describe_environment(recording: Recording, spec: Mapping[str, Any]) -> None:
    """The one in which to evaluate. Its wrappers are code of the file's choosing, so they are never made."""
    import gymnasium

    wrappers = [wrapper.get("name") for wrapper in spec.get("additional_wrappers") or ()]
    if changing := [str(name) for name in wrappers if name not in _HARMLESS_WRAPPERS]:
        recording.notes.append(
            f"It was recorded in {spec.get('id')} under {', '.join(changing)}, which mbrl does not apply. To evaluate, "
            "give --env a function that makes the wrapped environment, as in my_module:make_env."
        )
        return
    recording.env_id, recording.env_args = spec.get("id"), spec.get("kwargs") or {}
    usual, limit = gymnasium.registry.get(str(recording.env_id)), spec.get("max_episode_steps")
    if limit and limit != (usual and usual.max_episode_steps):
        recording.env_args["max_episode_steps"] = limit
