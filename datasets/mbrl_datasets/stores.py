"""Named arrays in an HDF5 file, an .npz file or a dictionary, read the same way and never unpickled."""

import importlib
import math
import re
import zipfile
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5l, h5s, h5t, h5z
from numpy.typing import NDArray

from mbrl_datasets.errors import MbrlError
from mbrl_datasets.limits import ALWAYS_FITS, require_memory, require_shape
from mbrl_datasets.precision import LARGE, loses_variation
from mbrl_datasets.spaces import value_leaves

Declared = tuple[tuple[int, ...], np.dtype[Any]]
FLOAT32 = np.dtype(np.float32)
_SAMPLED_ROWS, _NEARLY_CONSTANT = 256, 1e-4


def natural_order(name: str) -> list[tuple[int, str]]:
    """A sort key under which `episode_10` follows `episode_9`."""
    return [(int(part), "") if part.isdecimal() else (-1, part) for part in re.split(r"(\d+)", name)]


class Store(ABC):
    """Arrays by path. Floating-point arrays are read as float32."""

    names: list[str]

    @cached_property
    def rounded(self) -> list[str]:
        """The first of the columns read so far whose variation was lost, if any."""
        return []

    @abstractmethod
    def declared(self, name: str) -> Declared:
        """Shape and type, without reading the values."""

    @abstractmethod
    def _load(self, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]: ...

    def attributes(self, path: str = "/") -> Mapping[str, Any]:
        return {}

    def stored(self, name: str) -> Any:
        """An array's rows unconverted, for those that hold encoded bytes."""
        raise NotImplementedError

    @cached_property
    def tree(self) -> dict[str, Any]:
        """Nested dictionaries whose leaves are the arrays' paths."""
        root: dict[str, Any] = {}
        for name in self.names:
            *groups, last = name.split("/")
            node = root
            for group in groups:
                node = node.setdefault(group, {})
            node[last] = name
        return root

    def read(self, names: Iterable[str]) -> dict[str, NDArray[Any]]:
        names = list(dict.fromkeys(names))
        arrays, size = {}, 0
        for position, name in enumerate(names):
            shape, dtype = self._numeric(name)
            before, size = size, size + math.prod(shape) * dtype.itemsize
            if before <= ALWAYS_FITS < size:
                # A file that proves large is measured whole. Doubling allows for joining and for next observations.
                rest = (self._numeric(other) for other in names[position:])
                require_memory(2 * (before + sum(math.prod(dims) * kind.itemsize for dims, kind in rest)))
            arrays[name] = self._load(name, shape, dtype)
            if self.declared(name)[1].itemsize > FLOAT32.itemsize and not self.rounded:
                self._check_rounding(name, arrays[name])
        return arrays

    def exact(self, name: str) -> NDArray[Any]:
        """An array in float64."""
        shape, _ = self._numeric(name)
        require_memory(16 * math.prod(shape))
        return self._load(name, shape, np.dtype(np.float64))

    def _check_rounding(self, name: str, array: NDArray[Any]) -> None:
        """Only an array with large, nearly constant values is read again."""
        sample = array[:: len(array) // _SAMPLED_ROWS + 1] if array.ndim and array.dtype.kind == "f" else np.zeros(0)
        if sample.size and np.abs(sample).max() >= LARGE:
            size = np.abs(sample).max(0)
            if ((size >= LARGE) & (np.ptp(sample, axis=0) < _NEARLY_CONSTANT * size)).any():
                lost = np.flatnonzero(loses_variation(self.exact(name)))
                self.rounded.extend(f"Column {column} of '{name}'" for column in lost[:1])

    def array(self, name: str) -> NDArray[Any]:
        return self.read([name])[name]

    def _numeric(self, name: str) -> Declared:
        shape, dtype = self.declared(name)
        if dtype.kind not in "fiub":
            held = "pickled objects, which are never loaded" if dtype.kind == "O" else "text or records"
            raise MbrlError(f"'{name}' holds {held}. Save it as a plain array of numbers.")
        require_shape(name, shape[0] if shape else 1, shape[-1] if len(shape) > 1 else 1, dtype == np.uint8)
        return shape, read_as(dtype)


def read_as(stored: np.dtype[Any]) -> np.dtype[Any]:
    return FLOAT32 if stored.kind == "f" else stored if stored.isnative else stored.newbyteorder("=")


def open_hdf5(path: str | Path) -> h5py.File:
    """Arrays are read whole and once, so a chunk cache would only cost time."""
    try:
        return h5py.File(path, "r", locking=False, rdcc_nbytes=0, rdcc_nslots=1)
    except OSError as error:
        if "locking" not in str(error):
            raise
        return h5py.File(path, "r")  # the caller has it open, and HDF5 wants the same flags


@contextmanager
def create_hdf5(path: str | Path) -> Iterator[h5py.File]:
    """Through a Python file, a full disk raises one OSError, where HDF5's own writer fails again at every close."""
    with Path(path).open("w+b") as raw, h5py.File(raw, "w") as file:
        yield file


class Hdf5Store(Store):
    """Uses h5py's low-level calls, which cost a fraction of the usual ones on files of many small arrays."""

    def __init__(self, file: h5py.File) -> None:
        self.file, self._id = file, file.id
        links: list[tuple[str, int]] = []
        self._limit_header_cache(len(file))
        self._id.links.visit(lambda name, info: links.append((name.decode(), info.type)), info=True)
        # Opening such a link would open another file, and a soft link may lead through one.
        external = any(kind not in (h5l.TYPE_HARD, h5l.TYPE_SOFT) for _, kind in links)
        self._outward = {name for name, kind in links if external and kind != h5l.TYPE_HARD}
        groups = Counter(name.rpartition("/")[0] for name, _ in links)
        self._limit_header_cache(max(groups.values(), default=0))
        self.names = [name for name, _ in links if name not in groups]  # an empty group reads as an empty array
        self._opened: tuple[str, Any] = ("", None)
        self._types: dict[bytes, tuple[Any, np.dtype[Any]]] = {}
        self._memory_types: dict[np.dtype[Any], Any] = {}

    def _limit_header_cache(self, members: int) -> None:
        """Room for the largest group's names. Keeping every array's header too is slower than reading it again."""
        config = self._id.get_mdc_config()
        config.set_initial_size = True
        config.initial_size = config.min_size = config.max_size = min((1 << 17) + 64 * members, 1 << 26)
        self._id.set_mdc_config(config)

    def attributes(self, path: str = "/") -> Mapping[str, Any]:
        self._refuse_link(path)
        return self.file[path].attrs

    def _refuse_link(self, name: str) -> None:
        if name in self._outward:
            raise MbrlError(f"'{name}' is an external link to another file. Copy its data into this one.")

    def stored(self, name: str) -> Any:
        return h5py.Dataset(self._open(name))

    def declared(self, name: str) -> Declared:
        if (dataset := self._open(name)) is None:
            return (0,), FLOAT32
        # Asking for a type is slow. Every episode's array of one name nearly always has the same, and HDF5 turns
        # any other numbers into floats by itself.
        known = self._types.get(field := name.encode().translate(None, b"0123456789"))
        if known is None or not (known[1].kind == "f" or dataset.get_type().equal(known[0])):
            stored = dataset.get_type().copy()
            known = self._types[field] = stored, np.dtype("S1") if stored.dtype.kind == "O" else stored.dtype
        return dataset.shape or (), known[1]

    def _open(self, name: str) -> Any:
        if self._opened[0] != name:
            self._refuse_link(name)
            try:
                dataset = h5d.open(self._id, name.encode())
            except KeyError:
                if isinstance(self.file[name], h5py.Dataset):
                    raise
                return None
            if not _stored_here(dataset):
                virtual = dataset.get_create_plist().get_layout() == h5d.VIRTUAL
                kind = "is a virtual dataset" if virtual else "uses external storage"
                raise MbrlError(f"'{name}' {kind}: its values are in other files. Copy them into this one.")
            self._opened = (name, dataset)
        return self._opened[1]

    def _load(self, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        array = np.empty(shape, dtype)
        if (memory_type := self._memory_types.get(dtype)) is None:
            memory_type = self._memory_types[dtype] = h5t.py_create(dtype)
        if array.size:
            try:
                self._open(name).read(h5s.ALL, h5s.ALL, array, memory_type)
            except OSError:
                _load_filters(name, self._open(name))
                self._opened = ("", None)
                self._open(name).read(h5s.ALL, h5s.ALL, array, memory_type)
        return array


def _load_filters(name: str, dataset: Any) -> None:
    """Zstd, Blosc and LZ4 come with a plug-in."""
    properties = dataset.get_create_plist()
    for number, *_, title in map(properties.get_filter, range(properties.get_nfilters())):
        if not h5z.filter_avail(number):
            with suppress(ImportError):
                importlib.import_module("hdf5plugin")
        if not h5z.filter_avail(number):
            known = f"{number} {title.decode(errors='replace').partition(';')[0]}".strip()
            raise MbrlError(f"'{name}' is compressed with the HDF5 filter {known}. Run: pip install hdf5plugin")


def _stored_here(dataset: Any) -> bool:
    """An address or a count of chunks proves it more cheaply than the creation properties do."""
    try:
        return dataset.get_offset() is not None or dataset.get_num_chunks() >= 0
    except (RuntimeError, ValueError):
        properties = dataset.get_create_plist()
        return properties.get_layout() != h5d.VIRTUAL and not properties.get_external_count()


class NpzStore(Store):
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self.names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]

    def declared(self, name: str) -> Declared:
        with self._archive.open(f"{name}.npy") as member:
            old = np.lib.format.read_magic(member) == (1, 0)
            read_header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
            shape, _, dtype = read_header(member)
        return shape, dtype

    def _load(self, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        with self._archive.open(f"{name}.npy") as member:
            return np.asarray(np.lib.format.read_array(member, allow_pickle=False), dtype, order="C")


class MemoryStore(Store):
    """Reading copies, so the caller's arrays are never changed."""

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        self._arrays = {name: np.asarray(value) for name, value in value_leaves(arrays).items() if value is not None}
        self.names = list(self._arrays)

    def declared(self, name: str) -> Declared:
        return self._arrays[name].shape, self._arrays[name].dtype

    def stored(self, name: str) -> Any:
        return self._arrays[name]

    def _load(self, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        return np.array(self._arrays[name], dtype, order="C")
