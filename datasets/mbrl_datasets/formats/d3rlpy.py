"""d3rlpy's two layouts: flat arrays up to 1.x, and one set of arrays per episode from 2.0."""

import re
from typing import Any

from mbrl_datasets.errors import MbrlError
from mbrl_datasets.formats.episodic import read_episodes
from mbrl_datasets.formats.fields import find_fields
from mbrl_datasets.formats.flat import flat_recording, read_fields
from mbrl_datasets.formats.timing import from_next_row
from mbrl_datasets.options import ReadOptions
from mbrl_datasets.recording import Recording
from mbrl_datasets.stores import Store


def read_d3rlpy_1(store: Store, options: ReadOptions) -> Recording:
    fields, notes = find_fields(store.tree, options.keys), list[str]()
    arrays = read_fields(store, fields, options, notes)
    # `terminals` may be set on more rows than the last, so only `episode_terminals` separates episodes.
    if "dones" in arrays and "terminals" in arrays and arrays["dones"][""].size == arrays["terminals"][""].size:
        arrays["terminals"][""] = arrays["terminals"][""].ravel() * (arrays["dones"][""].ravel() != 0)
    versioned = "version" in store.names
    recording = flat_recording("d3rlpy-1.1" if versioned else "d3rlpy-0.x", arrays, notes)
    recording.delimited = "dones" in arrays
    if "discrete_action" in store.names:
        recording.discrete = bool(store.array("discrete_action"))
    old = not versioned and "discrete_action" in store.names
    return from_next_row(recording) if old and options.reward_row is None else recording


def read_d3rlpy_2(store: Store, options: ReadOptions) -> Recording:
    found: dict[int, dict[str, Any]] = {}
    for name in store.names:
        if match := re.fullmatch(r"(observations|actions|rewards|terminated)_(\d+)(?:_(\d+))?", name):
            episode, field = found.setdefault(int(match[2]), {}), match[1].replace("terminated", "terminals")
            episode[field] = name if match[3] is None else episode.get(field, {}) | {match[3]: name}
    if (count := int(store.array("num_episodes"))) != len(found):
        raise MbrlError(f"It declares {count:,} episodes but holds {len(found):,}. Write it again.")
    return read_episodes("d3rlpy-2", store, {f"episode {number}": found[number] for number in sorted(found)}, options)
