"""Our own dataset file: one flat HDF5 file with D4RL's keys. docs/reference/formats.md describes it."""

import zlib
from pathlib import Path

import msgspec
import numpy as np

from mbrl_datasets.dataset import Dataset, row_blocks
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.metadata import Metadata
from mbrl_datasets.stores import Hdf5Store, Store, create_hdf5, open_hdf5, read_as
from mbrl_datasets.validation import check_structure

VERSION = 1
VERSION_KEY = "mbrl_dataset_version"
CHECKSUMS_KEY = "crc32"
FLAGS = ("terminals", "timeouts", "unfinished", "has_next")


def write_dataset(dataset: Dataset, path: str | Path) -> None:
    """The same dataset always gives the same bytes. The caller supplies a temporary name and renames it."""
    check_structure(dataset)
    with create_hdf5(path) as file:
        file.attrs[VERSION_KEY] = VERSION
        file.attrs["metadata"] = msgspec.json.encode(dataset.metadata, order="sorted").decode()
        checksums = dict.fromkeys(dataset.array_names, 0)
        for name in dataset.array_names:
            first = dataset.rows(name, slice(0, 1))
            stored = file.create_dataset(name, (len(dataset), *first.shape[1:]), first.dtype, track_times=False)
            for block in row_blocks(dataset.observations):
                stored[block] = rows = np.ascontiguousarray(dataset.rows(name, block))
                checksums[name] = zlib.crc32(rows.astype(read_as(rows.dtype), copy=False).data, checksums[name])
        file.attrs[CHECKSUMS_KEY] = msgspec.json.encode(checksums).decode()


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
    for name, checksum in msgspec.json.decode(attributes.get(CHECKSUMS_KEY, "{}"), type=dict[str, int]).items():
        if name not in arrays or zlib.crc32(arrays[name].data) != checksum:
            raise MbrlError(
                f"Its {name} are not those that were saved, so it is damaged. Restore it, or make it again. "
                f"If you edited it on purpose, delete its attribute '{CHECKSUMS_KEY}'."
            )
    arrays |= {name: arrays[name].astype(np.bool_, copy=False) for name in FLAGS}
    metadata = msgspec.json.decode(attributes["metadata"], type=Metadata)
    dataset = Dataset(rewards=arrays.pop("rewards", None), metadata=metadata, **arrays)
    check_structure(dataset)
    return dataset
