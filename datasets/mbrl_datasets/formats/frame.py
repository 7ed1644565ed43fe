"""A pandas DataFrame: a plant's log whose columns the user names, or transitions whose labels say what they are."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from mbrl_datasets.errors import MbrlError
from mbrl_datasets.formats.fields import field_spelled
from mbrl_datasets.formats.flat import read_flat
from mbrl_datasets.logs.cells import TEXT
from mbrl_datasets.logs.files import arrow_table
from mbrl_datasets.logs.reader import read_steps
from mbrl_datasets.logs.table import Table
from mbrl_datasets.options import ReadOptions
from mbrl_datasets.recording import Recording
from mbrl_datasets.stores import MemoryStore

_VECTORS = ("observations", "next_observations", "actions")
_COUNTERS = {"t", "step", "time", "timestep", "timestamp", "index"}  # beside transitions, they say nothing more
_REMEDY = (
    "Label the columns as in obs_0, obs_1, action_0, reward, terminal and timeout, or say what they are, as in "
    "mbrl.import_dataset(frame, observation=['level'], action='valve', reward='-abs(level - 2)')."
)


def read_frame(frame: pd.DataFrame, options: ReadOptions) -> Recording:
    table = _table(frame)
    if options.observation or options.action:
        if not (options.observation and options.action):
            raise MbrlError(f"Name both the observation and the action columns, among: {', '.join(table.names)}.")
        return read_steps(table, "frame", options)
    columns = _columns_by_field(table.names)
    if "next_observations" in columns and columns["next_observations"].keys() != columns["observations"].keys():
        raise MbrlError(f"Its next observations do not match its observations, column for column. {_REMEDY}")
    arrays = {}
    for field, found in columns.items():
        parts = columns["observations"] if field == "next_observations" else found
        cells = table.cells[[found[part] for part in parts]]
        arrays[field] = cells.iloc[:, 0].factorize()[0] if field == "episode_ids" else _numbers(cells, field)
    store = MemoryStore(arrays)
    recording = read_flat(store, store.tree, options)
    observed, acted = (
        tuple(table.names[at] for at in columns[field].values()) for field in ("observations", "actions")
    )
    recording.format = "frame"
    recording.describe(observation_names=observed, action_names=acted)
    return recording


def _table(frame: pd.DataFrame) -> Table:
    if frame.empty:
        raise MbrlError("It holds no steps: the DataFrame is empty.")
    frame = frame.set_axis(
        ["_".join(map(str, label)).strip("_") if isinstance(label, tuple) else str(label) for label in frame], axis=1
    )
    if frame.columns.has_duplicates:
        raise MbrlError(f"Two columns are labelled '{frame.columns[frame.columns.duplicated()][0]}'. Rename one.")
    is_data = isinstance(frame.index, pd.DatetimeIndex) or any(name and name not in frame for name in frame.index.names)
    frame = frame.reset_index(drop=not is_data)
    # Arrow takes one type for each column, and a log may hold a word among its numbers.
    worded = [
        name
        for name in frame
        if pd.api.types.infer_dtype(frame[name]).startswith("mixed") and np.ndim(frame[name][0]) == 0
    ]
    return arrow_table(pa.Table.from_pandas(frame.astype(dict.fromkeys(worded, TEXT)), preserve_index=False))


def _numbers(cells: pd.DataFrame, field: str) -> NDArray[Any]:
    if not all(map(pd.api.types.is_numeric_dtype, cells.dtypes)):
        raise MbrlError(f"Its {field} hold something other than numbers. Convert those columns.")
    values = np.column_stack([cells[column].to_numpy() for column in cells])
    return values if field in _VECTORS else values[:, 0]


def _columns_by_field(labels: Sequence[str]) -> dict[str, dict[str, int]]:
    """Each field's parts, such as "0" or "speed", and their positions. Nothing is guessed: a doubt is refused."""
    fields: dict[str, dict[str, int]] = {}
    for position, label in enumerate(labels):
        if (found := _field_and_part(label)) is None:
            if label.lower() not in _COUNTERS:
                raise MbrlError(f"Its label '{label}' does not say what that column is. {_REMEDY}")
        elif fields.setdefault(found[0], {}).setdefault(found[1], position) != position:
            raise MbrlError(f"'{label}' and '{labels[fields[found[0]][found[1]]]}' name the same thing. Drop one.")
    if missing := [field for field in ("observations", "actions") if field not in fields]:
        raise MbrlError(f"None of its labels names {missing[0]}. {_REMEDY}")
    for field, parts in fields.items():
        if all(map(str.isdecimal, parts)):
            fields[field] = dict(sorted(parts.items(), key=lambda item: int(item[0])))
        elif len(parts) > 1 and not all(part[:1].isalpha() for part in parts):  # as in s and s2, a next state
            raise MbrlError(
                f"It is unclear which of {', '.join(labels[at] for at in parts.values())} belong together. {_REMEDY}"
            )
    return fields


def _field_and_part(label: str) -> tuple[str, str] | None:
    """The longest first words that spell a field, and the rest."""
    words = re.findall(r"\d+|[^\W\d_]+", label.lower())
    if len(words) > 2 and words[-1] == "next":
        words.insert(0, words.pop())
    for count in range(len(words), 0, -1):
        stem, part = "".join(words[:count]), "_".join(words[count:])
        field = None if stem[-1].isdecimal() else field_spelled(stem)
        # One letter is too little to tell a_x, an acceleration, from an action.
        if field and (not part or (field in _VECTORS and (len(stem) > 1 or part.isdecimal()))):
            return field, part
    return None
