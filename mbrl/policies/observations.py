"""What `act` accepts besides flat rows: Dict observations, images in their own shape, and a team's dict."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mbrl_datasets.errors import MbrlError
from mbrl_datasets.labels import by_labels
from mbrl_datasets.metadata import Spaces
from mbrl_datasets.spaces import flatten_observations, images_text, value_leaves
from mbrl_datasets.teams import agent_spaces


def as_rows(observations: Any, spaces: Spaces) -> NDArray[np.float32]:
    """[size] for one observation, or [batch, size]."""
    size = spaces.observation_size
    if spaces.observation_keys and isinstance(observations, Mapping | tuple):
        rows = flatten_observations(observations, spaces)
        if not spaces.is_pixels:
            return rows[0] if len(rows) == 1 else rows
        leaves = value_leaves(observations)
        batches = [_batch_shape(np.shape(leaves[key]), shape, spaces) for key, shape in spaces.image_shapes]
        return rows.reshape(*batches[0], size)
    if isinstance(observations, Mapping):
        raise MbrlError(f"This policy takes {_wanted(spaces)}, not a dictionary. Pass the array.")
    given = np.asarray(by_labels(observations, spaces.observation_names), np.float32)
    if given.ndim in (1, 2) and given.shape[-1] == size:
        return given
    whole = spaces.image_shapes[0][1] if len(spaces.image_shapes) == 1 else (size,)
    return given.reshape(*_batch_shape(given.shape, whole, spaces), size)


def joint_rows(observations: Mapping[Any, Any], spaces: Spaces) -> NDArray[np.float32]:
    """A team's rows from some of its agents' observations. Those of the others are zeros, which reach only them."""
    if not observations or any(str(agent) not in spaces.agents for agent in observations):
        raise MbrlError(
            f"This policy takes observations by agent ({', '.join(spaces.agents)}), "
            f"but was given the keys {list(observations)}."
        )
    own = agent_spaces(spaces)
    given = {
        str(agent): flatten_observations(seen, own)[0]
        if np.ndim(seen) == 0 and not own.observation_keys
        else as_rows(seen, own)
        for agent, seen in observations.items()
    }
    if len(shapes := {rows.shape for rows in given.values()}) > 1:
        raise MbrlError(f"The agents' observations differ in shape ({sorted(shapes)}). Give each the same batch size.")
    absent = np.zeros(shapes.pop(), np.float32)
    return np.concatenate([given.get(agent, absent) for agent in spaces.agents], axis=-1)


def _batch_shape(given: tuple[int, ...], one: tuple[int, ...], spaces: Spaces) -> tuple[int, ...]:
    if one not in (given, given[1:]):
        raise MbrlError(f"This policy takes {_wanted(spaces)}, or a batch of them, but was given the shape {given}.")
    return given[: -len(one)]


def _wanted(spaces: Spaces) -> str:
    if spaces.is_pixels:
        return images_text(spaces)
    if spaces.agents:
        return f"a dictionary by agent, or all {spaces.observation_size} values in a row"
    return f"{spaces.observation_size} values ({', '.join(spaces.observation_names)})"
