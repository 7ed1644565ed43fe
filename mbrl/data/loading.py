"""Loading a dataset for use."""

import logging
from pathlib import Path

from mbrl.data.sources import Sources, find_sources, read_sources
from mbrl.runs.job import Input
from mbrl_datasets.dataset import Dataset as Dataset
from mbrl_datasets.errors import ColumnsNeeded
from mbrl_datasets.options import ReadOptions
from mbrl_datasets.storage import is_own_file

logger = logging.getLogger(__name__)


def load_dataset(source: Sources) -> Dataset:
    """Read our own file, or anything that `import_dataset` reads without options. NaN and infinity are refused."""
    sources = find_sources(source)
    try:
        dataset = read_sources(sources, ReadOptions())
    except ColumnsNeeded as error:
        error.args = (f"Import this plant log first. {error}",)
        raise
    if not all(isinstance(one.data, Dataset) or is_own_file(one.data) for one in sources):
        for note in dataset.metadata.notes:
            logger.warning("%s", note.replace("se --", "se `mbrl import` with --"))
    return dataset


def load_input(source: Sources) -> tuple[Dataset, Input]:
    """A job's dataset, and what identifies it."""
    dataset = load_dataset(source)
    return dataset, Input(dataset.content_hash, source if isinstance(source, str | Path) else None)
