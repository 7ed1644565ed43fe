"""`import` and `inspect`, which read the same sources with the same settings."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from mbrl.config.data import IMPORT
from mbrl.data.inspection import Inspection
from mbrl.data.publishing import dataset_job, separate
from mbrl.data.reading_options import import_settings, read_options
from mbrl.data.sources import Source, Sources, find_sources, read_sources
from mbrl_datasets.dataset import Dataset
from mbrl_datasets.findings import find_problems


def import_dataset(source: Sources, out: str | Path | None = None, **options: Any) -> Dataset:
    """Read a file, a folder, `d4rl:NAME`, `minari:ID`, a DataFrame, a dictionary of arrays, or a list of these.

    >>> import_dataset({"obs": states, "actions": actions, "rewards": rewards, "dones": dones}, "data.h5")
    >>> import_dataset("log.csv", observation="T", action="valve", setpoint="T_set", reward="-abs(T - T_set)")
    """
    given, destination = separate(IMPORT, out, options)
    resolved = import_settings(given)
    reading, sources = read_options(resolved), find_sources(source)
    if all(isinstance(one.data, Path | Dataset) for one in sources):
        return dataset_job("import", resolved, destination, sources, lambda: read_sources(sources, reading))
    dataset = read_sources(sources, reading)
    files = [one for one in sources if isinstance(one.data, Path)]
    return dataset_job("import", resolved, destination, [Source(dataset, "arrays"), *files], lambda: dataset)


def inspect_dataset(source: Sources, report: str | Path | None = None, **options: Any) -> Inspection:
    """Describe anything that `import_dataset` reads, with the same settings. `report` names an HTML page to write."""
    given, destination = separate(IMPORT, report, options)
    reading, sources = read_options(import_settings(given)), find_sources(source)
    dataset = read_sources(sources, replace(reading, only_looks=True))
    name = sources[0].label + f" and {len(sources) - 1:,} more" * (len(sources) > 1)
    inspection = Inspection(name, dataset, find_problems(dataset))
    if (report, destination.metrics, destination.plots) != (None, None, None):
        from mbrl.data.report import publish_inspection

        publish_inspection(inspection, sources, destination)
    return inspection
