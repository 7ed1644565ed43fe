"""Recognising a file by its content, and reading it."""

import copy
import dataclasses
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np

from mbrl_datasets.assembly import assemble, recording_of
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.exports import is_export
from mbrl_datasets.formats import matlab, minari
from mbrl_datasets.formats.d3rlpy import read_d3rlpy_1, read_d3rlpy_2
from mbrl_datasets.formats.episodic import numbered_groups, read_episodes
from mbrl_datasets.formats.fields import add_roles, find_fields, leaves
from mbrl_datasets.formats.flat import read_flat
from mbrl_datasets.formats.imitation import read_imitation
from mbrl_datasets.formats.lerobot import is_lerobot, read_lerobot
from mbrl_datasets.formats.robomimic import read_robomimic
from mbrl_datasets.formats.tianshou import read_tianshou
from mbrl_datasets.formats.timing import retimed
from mbrl_datasets.labels import is_frame
from mbrl_datasets.options import TABLE_OPTIONS, ReadOptions
from mbrl_datasets.precision import rounded_away
from mbrl_datasets.recording import Recording
from mbrl_datasets.storage import VERSION_KEY, read_own
from mbrl_datasets.stores import Hdf5Store, MemoryStore, NpzStore, Store, open_hdf5
from mbrl_datasets.transforms import relabel

if TYPE_CHECKING:
    import pandas as pd

ACCEPTED = (
    "Accepted formats: D4RL, Minari, d3rlpy, tianshou, stable-baselines, imitation, robomimic, LeRobot, HDF5, .npz "
    "or .mat with observations and actions (name others with --key observations=NAME), and CSV, TSV, Parquet or "
    "xlsx tables."
)
FLAT_FORMATS = ("arrays", "d4rl", "stable-baselines")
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
    """One of hdf5, npz, matlab, minari, lerobot, xlsx, parquet or text. Anything else is refused."""
    if minari.data_folder(path):
        return "minari"
    if is_lerobot(path):
        return "lerobot"
    if not path.is_file():
        raise MbrlError("It is not a regular file." if path.exists() else "No such file. Check the path.")
    with path.open("rb") as file:
        head = file.read(4096)
    if not head.strip():
        raise MbrlError("The file is empty. Copy or write it again.")
    if head.startswith(b"version https://git-lfs"):
        raise MbrlError("It is a Git LFS pointer, not the data. Fetch the data with `git lfs pull`.")
    if head.startswith(matlab.SIGNATURE) and b"MAT-file" in head[:128]:
        return "matlab"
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
        elif is_frame(source):
            from mbrl_datasets.formats.frame import read_frame

            found = read_frame(source, options)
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
        _refuse_unused(options, found)
        dataset = assemble(retimed(found, options), options)
        return dataset if options.reward is None else relabel(dataset, options.reward)


def read_point_files(paths: Sequence[Path], options: ReadOptions) -> Dataset:
    """Tables that each hold some of the named columns, as a historian exports them, joined on their time."""
    from mbrl_datasets.logs.files import read_table
    from mbrl_datasets.logs.points import joined_files
    from mbrl_datasets.logs.reader import read_steps

    tables = {}
    for path in paths:
        with explained(path):
            tables[path] = read_table(path, container(path), options)
    with explained(f"{paths[0]} and {len(paths) - 1:,} more"):
        return assemble(read_steps(joined_files(tables, options), "points", options), options)


def _refuse_unused(options: ReadOptions, recording: Recording) -> None:
    format_name = recording.format
    # A settled recording is one of our own datasets, which has no further arrays to give a role.
    roles = () if format_name in FLAT_FORMATS and not recording.settled else ("context", "setpoint")
    unused = [*TABLE_OPTIONS, *roles, *["subset"] * (format_name != "robomimic")]
    if given := [name for name in unused if getattr(options, name) not in (None, (), [])]:
        raise MbrlError(
            f"--{given[0].replace('_', '-')} does not apply to the format {format_name}. Leave it out; "
            "to choose arrays, use --key FIELD=NAME."
        )


def _read_path(path: Path, options: ReadOptions) -> Recording | Dataset:
    kind = container(path)
    if folder := minari.data_folder(path):
        if (folder / "main_data.hdf5").is_file():
            return _read_path(folder / "main_data.hdf5", options)
        from mbrl_datasets.formats.minari_arrow import arrow_store

        return minari.read_minari("minari-arrow", arrow_store(folder), minari.read_metadata(folder), options)
    if kind == "lerobot":
        return read_lerobot(path, options)
    if kind == "matlab":
        return _read_matlab(path, options)
    if kind == "hdf5":
        with open_hdf5(path) as file:
            found = _read_hdf5(store := Hdf5Store(file), path, options)
        return found if isinstance(found, Dataset) else _precision_checked(found, store, options)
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


def _read_matlab(path: Path, options: ReadOptions) -> Recording:
    arrays = matlab.read_matlab(path)
    store = MemoryStore(arrays)
    if options.action or {"observations", "actions"} <= find_fields(store.tree, options.keys).keys():
        return _read_store(store, options)
    from mbrl_datasets.logs.listing import columns_needed
    from mbrl_datasets.logs.table import table_of_arrays

    if options.observation or not {"u", "y"} <= arrays.keys():
        raise columns_needed(table_of_arrays(store), path)
    time = options.time or next((name for name in ("t", "time") if name in arrays), None)
    recording = _read_store(store, dataclasses.replace(options, observation=["y"], action=["u"], time=time))
    recording.notes.append("Read y as the observation and u as the action. Use --observation and --action for others.")
    return recording


def _precision_checked(recording: Recording, store: Store, options: ReadOptions) -> Recording:
    while store.rounded:
        options.doubt(rounded_away(store.rounded.pop()), recording.notes)
    return recording


def _read_store(store: Store, options: ReadOptions) -> Recording:
    if not options.action:
        return _precision_checked(_read_arrays(store, options), store, options)
    from mbrl_datasets.logs.reader import read_steps
    from mbrl_datasets.logs.table import table_of_arrays

    if not options.observation:
        raise MbrlError(f"Name its --observation too, among: {', '.join(store.names[:40])}.")
    return read_steps(table_of_arrays(store), "arrays", options)


def _read_arrays(store: Store, options: ReadOptions) -> Recording:
    if {"obs", "acts", "indices"} <= store.tree.keys():
        return read_imitation(store)
    required = {"observations", "actions"}
    mapped = {path.strip("/").split("/")[0] for path in options.keys.values()}
    # The arrays may sit at the root or inside one group, and there either flat or in a group for each episode.
    for group in (store.tree, *(node for node in store.tree.values() if isinstance(node, dict))):
        episodes = numbered_groups(group)
        if mapped & group.keys() or not (mapped or episodes):
            if required <= (fields := find_fields(group, options.keys)).keys():
                return add_roles(read_flat(store, fields, options), store, leaves(group), options)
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
