"""What a user gives as data: paths, folders, names, arrays or datasets, one or several."""

import dataclasses
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Union, cast

import numpy as np

from mbrl_datasets.dataset import Dataset
from mbrl_datasets.ends import UNEXPLAINED, common_limit
from mbrl_datasets.errors import MbrlError, MissingColumn
from mbrl_datasets.formats.lerobot import is_lerobot
from mbrl_datasets.formats.minari import data_folder
from mbrl_datasets.labels import is_frame
from mbrl_datasets.options import ReadOptions
from mbrl_datasets.reading import ACCEPTED, container, explained, read_point_files, read_source
from mbrl_datasets.stores import natural_order
from mbrl_datasets.transforms import changed, merge
from mbrl_datasets.validation import check_finite

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)

One: TypeAlias = "Dataset | str | Path | Mapping[str, Any] | pd.DataFrame"
Sources: TypeAlias = Union[One, Sequence[One]]  # noqa: UP007  # One is text, which | cannot join
# In a folder, these stand beside data without being any.
BYSTANDERS = {
    ".json",
    ".md",
    ".yaml",
    ".yml",
    ".py",
    ".ipynb",
    ".png",
    ".jpg",
    ".pdf",
    ".html",
    ".dvc",
    ".lock",
    ".toml",
}


@dataclass(frozen=True)
class Source:
    data: "Dataset | Path | Mapping[str, Any] | pd.DataFrame"
    label: str
    d4rl_name: str | None = None


def whole_source(path: Path) -> Path:
    """All that reading this path reads: a Minari file takes its spaces from the metadata beside it."""
    return path.parent if path.name in ("main_data.hdf5", "metadata.json") else path


def find_sources(given: Sources) -> list[Source]:
    """Download what is named, and open folders into the files that they hold."""
    several = [given] if isinstance(given, Dataset | str | Path | Mapping) or is_frame(given) else given
    if not isinstance(several, Sequence) or not several:
        raise MbrlError("Give a path, a Dataset, a DataFrame, a dictionary of arrays, or a list of these.")
    return [source for position, one in enumerate(several) for source in _expand(one, position)]


def _expand(one: One, position: int) -> Iterator[Source]:
    if isinstance(one, Dataset | Mapping) or is_frame(one):
        yield Source(one, "The dataset" + f" at position {position}" * bool(position))
    elif not isinstance(one, str | Path):
        raise MbrlError(
            f"Cannot read a {type(one).__name__}. Give a path, a Dataset, a DataFrame or a dictionary of arrays."
        )
    elif str(one).startswith(("d4rl:", "minari:")):
        from mbrl.data import downloads
        from mbrl_datasets.d4rl_catalogue import look_up

        kind, _, name = str(one).partition(":")
        if kind == "d4rl":
            yield Source(downloads.d4rl_file(look_up(name)), str(one), name)
        else:
            yield Source(downloads.minari_folder(name), str(one))
    else:
        path = Path(one)
        with explained(path):
            found = _data_in(path) if path.is_dir() else [path]
            if not path.is_dir():
                container(path)
        yield from (Source(file, str(file)) for file in found)


def _data_in(folder: Path) -> list[Path]:
    """The array files in a folder or below it; if there are none, its tables."""
    paths = list(_walk(folder))
    kinds = {}
    for path in paths:
        with explained(path.relative_to(folder)):
            kinds[path] = container(path)
    arrays = [path for path in paths if kinds[path] in ("hdf5", "npz", "minari", "lerobot")]
    if not paths:
        raise MbrlError(f"The folder holds no data files. {ACCEPTED}")
    if arrays and (left := [path.name for path in paths if path not in arrays]):
        logger.warning("%s holds array files, so its other files are left out: %s.", folder, ", ".join(left[:10]))
    return arrays or paths


def _walk(folder: Path) -> Iterator[Path]:
    if data_folder(folder) or is_lerobot(folder):
        yield folder
        return
    if (folder / "dataset_info.json").is_file():
        raise MbrlError("It is a Hugging Face datasets folder. Save its episodes' arrays with numpy.savez.")
    for path in sorted(folder.iterdir(), key=lambda path: natural_order(path.name)):
        if path.name.upper().startswith((".", "~$", "README", "LICENSE")) or path.suffix == ".partial":
            continue
        if path.is_dir():
            yield from () if path.is_symlink() else _walk(path)
        elif path.suffix.lower() not in BYSTANDERS:
            yield path


def read_sources(sources: Sequence[Source], options: ReadOptions) -> Dataset:
    datasets = []
    for source in sources:
        try:
            datasets.append(_read(source, options))
        except MissingColumn:
            if len(sources) == 1 or datasets or not all(isinstance(one.data, Path) for one in sources):
                raise
            return read_point_files(cast(list[Path], [one.data for one in sources]), options)
        if not options.only_looks:
            check_finite(datasets[-1], source.label)
    merged = merge(datasets, [Path(source.label).name for source in sources])
    if len(datasets) > 1 and not options.time_limit:
        return _pool_time_limit(merged, datasets)
    return merged


def _read(source: Source, options: ReadOptions) -> Dataset:
    if source.d4rl_name is None:
        return read_source(source.data, options)
    from mbrl_datasets.d4rl_catalogue import look_up

    entry = look_up(source.d4rl_name)
    dataset = read_source(source.data, dataclasses.replace(options, time_limit=options.time_limit or entry.time_limit))
    scores = (
        {"reference_returns": list(entry.reference_returns)} if entry.reference_returns and not options.reward else {}
    )
    if re.fullmatch(r"antmaze-.*-v0", source.d4rl_name):
        note = "In the v0 mazes some time-outs are out of step with the resets. The -v2 files repair that."
        dataset = changed(dataset, notes=(*dataset.metadata.notes, note))
    return changed(dataset, origin={**dataset.metadata.origin, "source": source.label, **scores})


def _pool_time_limit(merged: Dataset, parts: Sequence[Dataset]) -> Dataset:
    """Files of one episode each show their time limit only together."""
    doubtful = np.concatenate([[UNEXPLAINED in part.metadata.notes] * len(part.episode_stops) for part in parts])
    last_rows, lengths = merged.episode_stops - 1, merged.episode_lengths
    limit = common_limit(lengths[~merged.unfinished[last_rows]])
    if not len(rows := last_rows[doubtful & (lengths == limit) & merged.terminals[last_rows]]):
        return merged
    merged.terminals[rows], merged.timeouts[rows] = False, True
    note = f"Across the files, {len(rows):,} ends at {limit} steps count as time-outs. Use --ends flags to keep them."
    return changed(merged, notes=(*(old for old in merged.metadata.notes if UNEXPLAINED not in old), note))
