"""Our own dataset file: one flat HDF5 file with D4RL's keys. docs/reference/formats.md describes it."""

from pathlib import Path

import msgspec
import numpy as np

from mbrl_datasets.dataset import Dataset, row_blocks
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.metadata import Metadata
from mbrl_datasets.stores import Hdf5Store, Store, create_hdf5, open_hdf5
from mbrl_datasets.validation import check_structure

VERSION = 1
VERSION_KEY = "mbrl_dataset_version"
FLAGS = ("terminals", "timeouts", "unfinished", "has_next")


def write_dataset(dataset: Dataset, path: str | Path) -> None:
    """The same dataset always gives the same bytes. The caller supplies a temporary name and renames it."""
    check_structure(dataset)
    with create_hdf5(path) as file:
        file.attrs[VERSION_KEY] = VERSION
        file.attrs["metadata"] = msgspec.json.encode(dataset.metadata, order="sorted").decode()
        for name in dataset.array_names:
            first = dataset.rows(name, slice(0, 1))
            stored = file.create_dataset(name, (len(dataset), *first.shape[1:]), first.dtype, track_times=False)
            for block in row_blocks(dataset.observations):
                stored[block] = dataset.rows(name, block)


def read_dataset(path: str | Path) -> Dataset:
    """Read a file that `write_dataset` wrote. `mbrl.load_dataset` also takes other formats, and explains faults."""
    with open_hdf5(path) as file:
        return read_own(Hdf5Store(file))


def is_own_file(path: object) -> bool:
    if not isinstance(path, str | Path):
        return False
    try:
        with open_hdf5(path) as file:
            return VERSION_KEY in file.attrs
    except OSError:
        return False


def read_own(store: Store) -> Dataset:
    attributes = store.attributes()
    if (version := int(attributes[VERSION_KEY])) > VERSION:
        raise MbrlError(f"It has dataset format version {version}, and this mbrl reads up to {VERSION}. Upgrade mbrl.")
    optional = [name for name in ("rewards", "agent_rewards") if name in store.names]
    arrays = store.read(["observations", "actions", "next_observations", *FLAGS, *optional])
    arrays |= {name: arrays[name].astype(np.bool_, copy=False) for name in FLAGS}
    metadata = msgspec.json.decode(attributes["metadata"], type=Metadata)
    dataset = Dataset(rewards=arrays.pop("rewards", None), metadata=metadata, **arrays)
    check_structure(dataset)
    return dataset
