"""The files of --metrics and --plots. They carry no record of their job, so only their shape shows them to be ours."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from mbrl.runs.files import pretty_json, replace_bytes
from mbrl_datasets.errors import MbrlError

_LARGEST = 1 << 28  # bytes; a larger file is not even read


class _Point(msgspec.Struct):
    series: str
    x: Any
    y: Any


def check_metrics_file(path: Path, keys: Iterable[str] | None = None) -> None:
    """An earlier metrics file is a JSON object, and shares some of the new `keys`."""
    if path.is_symlink():
        raise MbrlError(f"--metrics {path} is a link. Name a plain file, or print the metrics with --json.")
    if path.exists() and path.stat().st_size:
        earlier = _read(path, dict[str, Any])
        if earlier is None or (earlier and keys is not None and earlier.keys().isdisjoint(keys)):
            raise _foreign(path, "--metrics")


def write_metrics(path: Path, metrics: Mapping[str, Any]) -> None:
    check_metrics_file(path, metrics)
    replace_bytes(path, pretty_json(metrics))


def check_plot_files(folder: Path, names: Iterable[str]) -> None:
    """An earlier picture lies beside its points."""
    for name in names:
        present = [file for file in (folder / f"{name}.json", folder / f"{name}.png") if file.exists()]
        if present and _read(folder / f"{name}.json", list[_Point]) is None:
            raise _foreign(present[0], "--plots")


def _read(path: Path, shape: Any) -> Any:
    try:
        return msgspec.json.decode(path.read_bytes(), type=shape) if path.stat().st_size < _LARGEST else None
    except (OSError, msgspec.DecodeError):
        return None


def _foreign(path: Path, option: str) -> MbrlError:
    return MbrlError(
        f"{path} is not this command's {option[2:]} file, so it is never replaced. Remove it, or change {option}."
    )
