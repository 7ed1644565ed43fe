"""What identifies a job, and the record of it that a finished output carries."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from mbrl.runs.figures import Figure
from mbrl.runs.files import hashes_in, to_json
from mbrl.runs.folder import RECORD_FILE, check_version
from mbrl_datasets.errors import MbrlError

FORMAT_VERSION = 1
RECORD_ATTRIBUTE = "mbrl_job"  # of a dataset file
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


class Identity(msgspec.Struct, frozen=True):
    """Everything that decides a job's result, and nothing else: no path, time or number of workers."""

    command: str
    version: str
    settings: dict[str, Any]
    inputs: dict[str, str]  # content hashes

    @property
    def key(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self, order="sorted")).hexdigest()[:16]

    def differences(self, earlier: "Identity | None") -> str:
        if earlier is None:
            return "it was saved directly"
        if earlier.command != self.command:
            return f"it came from {earlier.command}"
        found = [f"the {name} differs" for name in _changed(earlier.inputs, self.inputs)]
        before, now = ({**side.settings, "the mbrl version": side.version} for side in (earlier, self))
        found += [f"{name} was {_show(before.get(name))}, now {_show(now.get(name))}" for name in _changed(before, now)]
        return "; ".join(found[:5]) + ("; and more" if len(found) > 5 else "")


class Record(msgspec.Struct, frozen=True):
    identity: Identity | None
    metrics: dict[str, Any]
    figures: dict[str, Figure]
    files: dict[str, str] = {}  # hashes of the folder's other files
    format_version: int = FORMAT_VERSION


class _Versioned(msgspec.Struct):
    format_version: int


def attach_record(output: Path, record: Record) -> None:
    """Put the record in a folder or an HDF5 file. Other files have no room for one."""
    if output.is_dir():
        (output / RECORD_FILE).write_bytes(to_json(msgspec.structs.replace(record, files=hashes_in(output))))
    elif _is_hdf5(output):
        import h5py

        # Through a Python file, a full disk raises one OSError. HDF5's own driver prints dozens of tracebacks.
        with output.open("r+b") as raw, h5py.File(raw, "r+") as file:
            file.attrs[RECORD_ATTRIBUTE] = to_json(record).decode()


def read_record(output: Path) -> Record | None:
    try:
        if output.is_dir():
            text = (output / RECORD_FILE).read_bytes()
        elif _is_hdf5(output):
            from mbrl_datasets.stores import open_hdf5

            with open_hdf5(output) as file:
                text = file.attrs[RECORD_ATTRIBUTE]
        else:
            return None
        check_version(output, msgspec.json.decode(text, type=_Versioned).format_version, FORMAT_VERSION)
        return msgspec.json.decode(text, type=Record)
    except (OSError, KeyError, msgspec.DecodeError):
        return None


def is_intact(output: Path, record: Record) -> bool:
    if output.is_dir():
        return record.files.items() <= hashes_in(output).items()
    from mbrl_datasets.storage import read_dataset

    try:
        read_dataset(output)
    except (MbrlError, OSError, LookupError, RuntimeError, ValueError):
        return False
    return True


def is_cut_off_dataset(path: Path) -> bool:
    """Whether it begins as our dataset files do, but no longer opens."""
    from mbrl_datasets.storage import VERSION_KEY, is_own_file

    with path.open("rb") as file:
        head = file.read(4096)
    return head.startswith(_HDF5_SIGNATURE) and VERSION_KEY.encode() in head and not is_own_file(path)


def _is_hdf5(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE


def _changed(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    return [name for name in {**before, **now} if _sorted(before.get(name)) != _sorted(now.get(name))]


def _sorted(value: Any) -> bytes:
    return msgspec.json.encode(value, order="sorted")


def _show(value: Any) -> str:
    return "unset" if value is None else to_json(value).decode()[:80]
