"""The folder of a model or a policy: config.json, weights.safetensors and metrics.json."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from mbrl.runs.files import file_hash, pretty_json
from mbrl_datasets.errors import MbrlError

FORMAT_VERSION = 1
CONFIG, WEIGHTS, METRICS = "config.json", "weights.safetensors", "metrics.json"
RECORD_FILE = "job.json"
_DEEPEST = 5  # folders between a job's record and a policy inside its output


class _Header(msgspec.Struct):
    format: str
    format_version: int
    config: dict[str, Any] = {}


class _Hashes(msgspec.Struct):
    files: dict[str, str]


def write_folder(path: Path, kind: str, config: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> None:
    """Fill `path`, which `Job.finish` or `save_output` then gives its metrics and its final name."""
    path.mkdir(parents=True, exist_ok=True)
    (path / CONFIG).write_bytes(pretty_json(_Header(f"mbrl-{kind}", FORMAT_VERSION, dict(config))))
    weights = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    (path / WEIGHTS).write_bytes(safetensors.numpy.save(weights))


def read_folder(path: str | Path, kind: str) -> tuple[dict[str, Any], dict[str, NDArray[Any]], dict[str, Any]]:
    """The config, arrays and metrics of a saved `kind`, such as "model" or "policy"."""
    path = Path(path)
    if not (path / CONFIG).is_file():
        cause = f"is not a {kind} folder, since it has no {CONFIG}" if path.exists() else "does not exist"
        raise MbrlError(f"{path} {cause}. Give the --out folder of the command that made the {kind}.")
    try:
        header = msgspec.json.decode((path / CONFIG).read_bytes(), type=_Header)
        if header.format != f"mbrl-{kind}":
            raise MbrlError(f"{path} holds a {header.format.removeprefix('mbrl-')}. Give a {kind} folder.")
        check_version(path, header.format_version, FORMAT_VERSION)
        arrays = safetensors.numpy.load_file(path / WEIGHTS)
        _check_weights(path)
        metrics = (path / METRICS).read_bytes() if (path / METRICS).exists() else b"{}"
        return header.config, dict(sorted(arrays.items())), msgspec.json.decode(metrics, type=dict)
    except (OSError, msgspec.DecodeError, safetensors.SafetensorError) as error:
        raise MbrlError(f"Cannot read the {kind} in {path}: {error}. Restore it or make it again.") from error


def _check_weights(path: Path) -> None:
    """Against the hash in the record of the job that wrote them, which may lie in a folder above."""
    weights = path.resolve() / WEIGHTS
    for folder in weights.parents[:_DEEPEST]:
        with contextlib.suppress(OSError, KeyError, msgspec.DecodeError):
            hashes = msgspec.json.decode((folder / RECORD_FILE).read_bytes(), type=_Hashes).files
            if hashes[weights.relative_to(folder).as_posix()] == file_hash(weights):
                return
            raise MbrlError(
                f"{path} is damaged: its weights are not those that were saved. Restore it, or make it again. "
                f"If you changed them on purpose, delete {folder / RECORD_FILE}."
            )


def check_version(path: Path, version: int, known: int) -> None:
    if version > known:
        raise MbrlError(f"{path} has format version {version}, but this mbrl reads up to {known}. Upgrade mbrl.")


@contextlib.contextmanager
def unpacking(path: str | Path) -> Iterator[None]:
    """Around making an object of what `read_folder` gave."""
    try:
        yield
    except (LookupError, RuntimeError, TypeError, ValueError) as error:
        cause = f"its config does not match its weights ({error})"
        raise MbrlError(f"{path} is damaged: {cause}. Restore it, or make it again.") from error
