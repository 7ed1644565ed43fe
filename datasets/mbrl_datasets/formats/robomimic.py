"""robomimic's demonstrations: one group per episode, one array per sensor."""

import json

from mbrl_datasets.errors import MbrlError
from mbrl_datasets.formats.episodic import numbered_groups, read_episodes
from mbrl_datasets.limits import require_memory
from mbrl_datasets.options import ReadOptions
from mbrl_datasets.recording import Recording
from mbrl_datasets.stores import Hdf5Store

FIELDS = {
    "obs": "observations",
    "next_obs": "next_observations",
    "actions": "actions",
    "rewards": "rewards",
    "dones": "dones",
}


def read_robomimic(store: Hdf5Store, options: ReadOptions) -> Recording:
    demos = numbered_groups(store.tree["data"], r"demo_\d+")
    if options.subset:
        if options.subset not in (masks := store.tree.get("mask", {})):
            raise MbrlError(f"It has no mask '{options.subset}'. Choose from: {', '.join(masks) or 'none'}.")
        require_memory(64 * store.declared(masks[options.subset])[0][0])
        chosen = set(store.stored(masks[options.subset]).asstr()[()])
        demos = {name: demo for name, demo in demos.items() if name in chosen}
    if any("obs" not in demo for demo in demos.values()):
        raise MbrlError(
            "This raw robomimic recording has no 'obs', and 'states' is the simulator's state, not an observation. "
            "Extract observations with robomimic's dataset_states_to_obs.py, or pass --key observations=states."
        )
    episodes = {
        label: {FIELDS[name]: node for name, node in demo.items() if name in FIELDS} for label, demo in demos.items()
    }
    recording = read_episodes("robomimic", store, episodes, options)
    size = recording.actions.shape[1]
    if abs(recording.actions).max() <= 1:
        recording.describe(action_low=(-1.0,) * size, action_high=(1.0,) * size)
    recording.origin["task"] = json.loads(store.attributes("data").get("env_args", "{}")).get("env_name")
    return recording
