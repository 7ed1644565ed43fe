"""`mbrl data merge`, `split`, `filter`, `relabel` and `export`."""

import logging
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from mbrl.config.data import EXPORT_DATA, FILTER, MERGE, RELABEL, SPLIT
from mbrl.config.settings import Settings
from mbrl.data.figures import overview
from mbrl.data.loading import load_dataset
from mbrl.data.publishing import dataset_job, job_inputs, separate
from mbrl.data.sources import Source, Sources, find_sources, read_sources
from mbrl.runs.job import Destination, start_job
from mbrl_datasets import transforms
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.exports import WRITERS, is_export
from mbrl_datasets.options import ReadOptions
from mbrl_datasets.storage import read_dataset, write_dataset

logger = logging.getLogger(__name__)


class Split(NamedTuple):
    train: Dataset
    validation: Dataset

    @property
    def metrics(self) -> dict[str, Any]:
        return {name: part.metrics for name, part in self._asdict().items()}

    def write(self, folder: Path) -> None:
        for name, part in self._asdict().items():
            write_dataset(part, folder / f"{name}.h5")

    def summary(self) -> str:
        return "\n".join(f"{name}.h5\n{part.summary()}" for name, part in self._asdict().items())


def merge_datasets(datasets: Sources, out: str | Path | None = None, **options: Any) -> Dataset:
    """Join datasets of one system, in the order given."""
    return _edit(MERGE.name, *separate(MERGE, out, options), datasets, lambda merged: merged)


def filter_dataset(dataset: Sources, out: str | Path | None = None, **options: Any) -> Dataset:
    """Keep whole episodes by `min_return`, `max_return`, `min_length`, `max_length` and `top`."""
    chosen, destination = separate(FILTER, out, options)
    limits = {name: value for name, value in chosen.as_dict().items() if name != "seed"}
    if set(limits.values()) == {None}:
        raise MbrlError("Say which episodes to keep: --top, --min-return, --max-return, --min-length or --max-length.")
    return _edit(FILTER.name, chosen, destination, dataset, lambda data: transforms.filter_episodes(data, **limits))


def relabel_dataset(dataset: Sources, out: str | Path | None = None, **options: Any) -> Dataset:
    """Replace the rewards by the formula `reward`."""
    chosen, destination = separate(RELABEL, out, options)
    if (reward := chosen.reward) is None:
        raise MbrlError("Give the new reward, as in --reward '-abs(obs_0) - 0.01*action_0**2'.")
    return _edit(RELABEL.name, chosen, destination, dataset, lambda data: transforms.relabel(data, reward))


def split_dataset(dataset: Sources, out: str | Path | None = None, **options: Any) -> Split:
    """Divide a dataset in two. The folder `out` gets train.h5 and validation.h5."""
    (chosen, destination), sources = separate(SPLIT, out, options), _sources(dataset)
    with start_job(SPLIT.name, chosen, replace(destination, is_file=False), job_inputs(sources)) as job:
        if job.done:
            return Split(*(read_dataset(Path(str(out), f"{name}.h5")) for name in Split._fields))
        parts = Split(*transforms.split(read_sources(sources, ReadOptions()), chosen.fraction, chosen.by, chosen.seed))
        for name, part in parts._asdict().items():
            job.plot(name, overview(part))
        job.finish(parts.write, parts.metrics)
    return parts


def export_dataset(dataset: Sources, out: str | Path, **options: Any) -> Dataset:
    """Write a dataset in another library's `format`: minari (a folder), d4rl, d3rlpy or parquet."""
    (chosen, destination), sources = separate(EXPORT_DATA, out, options), _sources(dataset)
    if (name := chosen.format or {".parquet": "parquet"}.get(Path(out).suffix)) is None:
        raise MbrlError(f"Choose a --format: {', '.join(WRITERS)}.")
    is_file = name != "minari"
    destination = replace(destination, is_file=is_file, recognise=is_export if is_file else None)
    with start_job(EXPORT_DATA.name, chosen, destination, job_inputs(sources)) as job:
        loaded, notes = read_sources(sources, ReadOptions()), list[str]()
        if not job.done:
            job.plot("dataset", overview(loaded))
            with job.progress("Writing", None):
                job.finish(lambda path: notes.extend(WRITERS[name](loaded, path, _minari_id(out))), loaded.metrics)
    for note in notes:
        logger.warning("Note: %s", note)
    return loaded


def _minari_id(out: str | Path) -> str:
    """The folder's path below Minari's own, so that `minari.load_dataset` finds it; else the folder's name."""
    root = Path(os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari" / "datasets").resolve()
    folder = Path(out).resolve()
    return folder.relative_to(root).as_posix() if folder.is_relative_to(root) else folder.name


def _sources(given: Sources) -> list[Source]:
    return [
        one if isinstance(one.data, Path | Dataset) else Source(load_dataset(one.data), one.label)
        for one in find_sources(given)
    ]


def _edit(
    command: str, settings: Settings, destination: Destination, given: Sources, change: Callable[[Dataset], Dataset]
) -> Dataset:
    sources = _sources(given)
    return dataset_job(command, settings, destination, sources, lambda: change(read_sources(sources, ReadOptions())))
