"""Recognising a file by its content, and reading it."""

import copy
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np

from mbrl_datasets.assembly import assemble, recording_of
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.exports import is_export
from mbrl_datasets.formats import minari
from mbrl_datasets.formats.d3rlpy import read_d3rlpy_1, read_d3rlpy_2, rewards_from_next_row
from mbrl_datasets.formats.episodic import numbered_groups, read_episodes
from mbrl_datasets.formats.fields import find_fields
from mbrl_datasets.formats.flat import read_flat
from mbrl_datasets.formats.imitation import read_imitation
from mbrl_datasets.formats.robomimic import read_robomimic
from mbrl_datasets.formats.tianshou import read_tianshou
from mbrl_datasets.labels import is_frame
from mbrl_datasets.options import TABLE_OPTIONS, ReadOptions
from mbrl_datasets.recording import Recording
from mbrl_datasets.storage import VERSION_KEY, read_own
from mbrl_datasets.stores import Hdf5Store, MemoryStore, NpzStore, Store, open_hdf5
from mbrl_datasets.transforms import relabel

if TYPE_CHECKING:
    import pandas as pd

ACCEPTED = (
    "Accepted formats: D4RL, Minari, d3rlpy, tianshou, stable-baselines, imitation, robomimic, HDF5 or .npz with "
    "observations and actions (name others with --key observations=NAME), and CSV, TSV, Parquet or xlsx tables."
)
NO_PICKLES = "It is a pickle, which can run code and is never loaded. Save its arrays with numpy.savez."


@contextmanager
def explained(source: object) -> Iterator[None]:
    """Name the source in every error, and turn the many ways in which parsers fail into one message."""
    try:
        with np.errstate(all="ignore"):
            yield
    except MbrlError as error:
        error.args = (f"{source}: {error}",)
        raise
    except MemoryError as error:
        raise MbrlError(f"{source}: It does not fit in memory. Import a part of it.") from error
    except PermissionError as error:
        raise MbrlError(f"{source}: Permission denied. Make it readable.") from error
    except (
        OSError,
        EOFError,
        ValueError,
        LookupError,
        TypeError,
        RuntimeError,
        AttributeError,
        SyntaxError,
        OverflowError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        cause = " ".join(str(error).split())[:300]
        raise MbrlError(f"{source}: It is damaged or cut off ({cause}). Copy or write it again.") from error


def container(path: Path) -> str:
    """What kind of file this is: hdf5, npz, minari, xlsx, parquet or text. Anything else is refused."""
    if minari.data_folder(path):
        return "minari"
    if not path.is_file():
        raise MbrlError("It is not a regular file." if path.exists() else "No such file. Check the path.")
    with path.open("rb") as file:
        head = file.read(4096)
    if not head.strip():
        raise MbrlError("The file is empty. Copy or write it again.")
    if head.startswith(b"version https://git-lfs"):
        raise MbrlError("It is a Git LFS pointer, not the data. Fetch the data with `git lfs pull`.")
    if head.startswith(b"\x89HDF") or h5py.is_hdf5(path):
        return "hdf5"
    if head.startswith(b"PAR1"):
        return "parquet"
    if head.startswith(b"PK"):
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
        if any(name.endswith(".pkl") for name in names):
            raise MbrlError(NO_PICKLES)
        return "xlsx" if "xl/workbook.xml" in names else "npz"
    if head.startswith((b"\x80", b"(dp0", b"(lp0")):
        raise MbrlError(NO_PICKLES)
    if head.startswith((b"\x93NUMPY", b"\x1f\x8b", b"\xd0\xcf\x11\xe0", b"\xff\xff\xff\xff", b"ARROW1")):
        raise MbrlError(f"It is a lone .npy or Arrow file, a gzip file or an old .xls workbook. Convert it. {ACCEPTED}")
    return "text"


def read_source(source: "Path | Mapping[str, Any] | pd.DataFrame | Dataset", options: ReadOptions) -> Dataset:
    """One file, Minari folder, DataFrame or dictionary of arrays. Values are not yet checked for being finite."""
    with explained(source if isinstance(source, Path) else "The DataFrame" if is_frame(source) else "The arrays"):
        found: Recording | Dataset
        if isinstance(source, Dataset):
            found = source if options == ReadOptions() else copy.deepcopy(source)
        elif isinstance(source, Path):
            found = _read_path(source, options)
        elif is_frame(source) or options.action:  # a dictionary of named columns is a table too
            import pandas as pd

            from mbrl_datasets.formats.frame import read_frame

            found = read_frame(pd.DataFrame(source), options)
        else:
            found = _read_store(MemoryStore(source), options)
        if isinstance(found, Dataset):
            if options == ReadOptions():
                return found
            found = recording_of(found)
        elif isinstance(source, Path):
            folder = minari.data_folder(source)
            found.origin["source"] = (folder.resolve().parent if folder else source).name
        if found.from_table:
            return assemble(found, options)
        _refuse_unused(options, found.format)
        dataset = assemble(rewards_from_next_row(found) if options.reward_row == "next" else found, options)
        return dataset if options.reward is None else relabel(dataset, options.reward)


def _refuse_unused(options: ReadOptions, format_name: str) -> None:
    unused = [*TABLE_OPTIONS, *["subset"] * (format_name != "robomimic")]
    if given := [name for name in unused if getattr(options, name) not in (None, (), [])]:
        raise MbrlError(
            f"--{given[0].replace('_', '-')} does not apply to a {format_name} file. Leave it out; "
            "to choose arrays, use --key FIELD=NAME."
        )


def _read_path(path: Path, options: ReadOptions) -> Recording | Dataset:
    kind = container(path)
    if folder := minari.data_folder(path):
        if (folder / "main_data.hdf5").is_file():
            return _read_path(folder / "main_data.hdf5", options)
        from mbrl_datasets.formats.minari_arrow import arrow_store

        return minari.read_minari("minari-arrow", arrow_store(folder), minari.read_metadata(folder), options)
    if kind == "hdf5":
        with open_hdf5(path) as file:
            return _read_hdf5(Hdf5Store(file), path, options)
    if kind == "npz":
        with zipfile.ZipFile(path) as archive:
            return _read_store(NpzStore(archive), options)
    if kind == "parquet" and not options.observation and is_export(path):
        from mbrl_datasets.formats.parquet import read_exported_parquet

        return read_exported_parquet(path)
    from mbrl_datasets.logs.reader import read_log

    return read_log(path, kind, options)


def _read_hdf5(store: Hdf5Store, path: Path, options: ReadOptions) -> Recording | Dataset:
    root = store.tree
    if VERSION_KEY in store.attributes():
        return read_own(store)
    if "columns" in root and "num_episodes" in root:
        return read_d3rlpy_2(store, options)
    if ("episode_terminals" in root or "discrete_action" in root) and "observations" in root:
        return read_d3rlpy_1(store, options)
    if minari.is_minari(store):
        beside = minari.read_metadata(path.parent) if path.name == "main_data.hdf5" else {}
        return minari.read_minari("minari-hdf5", store, {**store.attributes(), **beside}, options)
    if "_meta" in root:
        return read_tianshou(store, options)
    if not options.keys and numbered_groups(root.get("data"), r"demo_\d+"):
        return read_robomimic(store, options)
    return _read_store(store, options)


def _read_store(store: Store, options: ReadOptions) -> Recording:
    if {"obs", "acts", "indices"} <= store.tree.keys():
        return read_imitation(store)
    required = {"observations", "actions"}
    mapped = {path.strip("/").split("/")[0] for path in options.keys.values()}
    # The arrays may sit at the root or inside one group, and there either flat or in a group for each episode.
    for group in (store.tree, *(node for node in store.tree.values() if isinstance(node, dict))):
        episodes = numbered_groups(group)
        if mapped & group.keys() or not (mapped or episodes):
            if required <= (fields := find_fields(group, options.keys)).keys():
                return read_flat(store, fields, options)
        elif episodes and required <= find_fields(next(iter(episodes.values())), options.keys).keys():
            found = {label: find_fields(episode, options.keys) for label, episode in episodes.items()}
            return read_episodes("episodes", store, found, options)
    find_fields(store.tree, options.keys)
    if not store.names:
        raise MbrlError(f"It holds no steps: there are no arrays in it. {ACCEPTED}")
    listed = ", ".join(f"{name} {store.declared(name)[0]}" for name in store.names[:20])
    raise MbrlError(
        f"It is not a dataset of steps. Arrays found: {listed}{', ...' * (len(store.names) > 20)}. {ACCEPTED}"
    )
