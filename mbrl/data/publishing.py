"""What the commands that turn data into data share: naming their inputs, and publishing a dataset."""

import hashlib
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mbrl.config.settings import S, Section, Settings
from mbrl.data.figures import overview
from mbrl.data.sources import Source, whole_source
from mbrl.runs.files import hashes_in, to_json
from mbrl.runs.job import Destination, Input, start_job
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.storage import read_dataset, write_dataset

logger = logging.getLogger(__name__)


def job_inputs(sources: Sequence[Source]) -> dict[str, Input]:
    """Files are identified by their bytes, so that a finished job is recognised without reading them."""
    names = ["dataset"] if len(sources) == 1 else [f"dataset_{position}" for position in range(len(sources))]
    return {name: _input(source) for name, source in zip(names, sources, strict=True)}


def _input(source: Source) -> Input:
    if isinstance(source.data, Dataset):
        return Input(source.data.content_hash)
    if not isinstance(source.data, Path):
        raise AssertionError("arrays are read before their job starts")
    try:
        hashes = hashes_in(whole_source(source.data))
    except OSError as error:
        raise MbrlError(f"Cannot read {error.filename}: {error.strerror}. Check its permissions.") from error
    return Input(hashes.get("") or hashlib.sha256(to_json(hashes)).hexdigest(), source.data)


def dataset_job(
    command: str, settings: Settings, destination: Destination, sources: Sequence[Source], make: Callable[[], Dataset]
) -> Dataset:
    """Make a dataset and write it to --out, unless it is there already."""
    if (destination.out, destination.metrics, destination.plots) == (None, None, None):
        return _with_notes_shown(make())
    with start_job(command, settings, destination, job_inputs(sources)) as job:
        if job.done:
            return _with_notes_shown(read_dataset(str(destination.out)))
        with job.progress("Reading", None):
            dataset = make()
        job.plot("dataset", overview(_with_notes_shown(dataset)))
        with job.progress("Writing", None):
            job.finish(lambda path: write_dataset(dataset, path), dataset.metrics)
    return dataset


def _with_notes_shown(dataset: Dataset) -> Dataset:
    for note in dataset.metadata.notes:
        logger.warning("Note: %s", note)  # Python shows nothing milder
    return dataset


def separate(section: Section[S], out: str | Path | None, options: Mapping[str, Any]) -> tuple[S, Destination]:
    """A data command's settings, and where its file goes. All take `force`, `config`, `metrics` and `plots`."""
    settings = dict(options)
    where = {name: settings.pop(name) for name in ("force", "metrics", "plots") if name in settings}
    return section.resolve(settings.pop("config", None), **settings), Destination(out, is_file=True, **where)
