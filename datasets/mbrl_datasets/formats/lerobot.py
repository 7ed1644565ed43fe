"""LeRobot's v2 and v3 folders: Parquet tables of frames, described by meta/info.json. Videos are left out."""

import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mbrl_datasets.errors import MbrlError
from mbrl_datasets.limits import require_memory
from mbrl_datasets.options import ReadOptions
from mbrl_datasets.stores import natural_order

if TYPE_CHECKING:
    from mbrl_datasets.recording import Recording

_STATES = ("observation.state", "observation.environment_state")
_UNPACKING = 20  # times the files' size, as a table in memory


def is_lerobot(path: Path) -> bool:
    info = path / "meta" / "info.json"
    return info.is_file() and (path / "data").is_dir() and b"codebase_version" in info.read_bytes()


def read_lerobot(folder: Path, options: ReadOptions) -> "Recording":
    import pyarrow as pa
    from pyarrow import parquet

    from mbrl_datasets.logs.files import arrow_table
    from mbrl_datasets.logs.reader import read_steps

    files = sorted((folder / "data").rglob("*.parquet"), key=lambda file: natural_order(file.as_posix()))
    if not files:
        raise MbrlError("This LeRobot folder has no Parquet files in data/. Fetch it again, with Git LFS.")
    require_memory(_UNPACKING * sum(file.stat().st_size for file in files))
    names = [name for name in parquet.read_schema(files[0]).names if "image" not in name]
    table = arrow_table(pa.concat_tables(parquet.ParquetFile(file).read(names) for file in files))
    rate = json.loads((folder / "meta" / "info.json").read_bytes()).get("fps")
    usual: dict[str, Any] = {
        "observation": [name for name in _STATES if name in names],
        "action": ["action"],
        "episode": "episode_index",
        "reward": "next.reward" if "next.reward" in names else None,
        "step_seconds": 1 / rate if rate and not options.time else None,
    }
    options = dataclasses.replace(options, **{name: getattr(options, name) or usual[name] for name in usual})
    if not options.observation:
        raise MbrlError(f"It has no {_STATES[0]}. Name its --observation, among: {', '.join(names)}.")
    return read_steps(table, "lerobot", options)
