"""`mbrl data`."""

from pathlib import Path
from typing import Any

import click

import mbrl
from mbrl.config.data import EXPORT_DATA, FILTER, MERGE, RELABEL, SPLIT
from mbrl.runs.recorder import prestart
from mbrl_cli.options import output_options, settings_options, show

dataset_argument = click.argument("dataset")


@click.group("data")
def data() -> None:
    """Merge, split, filter, relabel or export datasets. The sources are never changed.

    \b
    Example:
      mbrl data filter data.h5 --top 0.1 --out best.h5
    """


def _run(function: str, source: object, out: Path, as_json: bool, *following: object, **arguments: Any) -> None:
    prestart()
    result = getattr(mbrl, function)(source, out, **arguments)
    show(result.metrics, result.summary(), ["mbrl", *(following or ("inspect", out))], as_json)


@data.command("merge")
@click.argument("datasets", nargs=-1, required=True)
@output_options("FILE")
@settings_options(MERGE, "seed")
def merge(datasets: tuple[str, ...], **arguments: Any) -> None:
    """Join datasets of one system.

    \b
    Example:
      mbrl data merge monday.h5 tuesday.h5 --out week.h5
    """
    _run("merge_datasets", datasets, **arguments)


@data.command("split")
@dataset_argument
@output_options("DIR")
@settings_options(SPLIT, *SPLIT.settings)
def split(dataset: str, out: Path, as_json: bool, **arguments: Any) -> None:
    """Divide a dataset into DIR/train.h5 and DIR/validation.h5.

    \b
    Example:
      mbrl data split data.h5 --fraction 0.2 --out parts
    """
    following = ("fit-dynamics", out / "train.h5", "--validate", out / "validation.h5", "--out", "model")
    _run("split_dataset", dataset, out, as_json, *following, **arguments)


@data.command("filter")
@dataset_argument
@output_options("FILE")
@settings_options(FILTER, *FILTER.settings)
def filter_(dataset: str, **arguments: Any) -> None:
    """Keep episodes by return or length.

    \b
    Example:
      mbrl data filter data.h5 --min-length 50 --top 0.1 --out best.h5
    """
    _run("filter_dataset", dataset, **arguments)


@data.command("relabel")
@dataset_argument
@output_options("FILE")
@settings_options(RELABEL, *RELABEL.settings)
def relabel(dataset: str, **arguments: Any) -> None:
    """Give a dataset a new reward. `mbrl inspect` lists its columns.

    \b
    Example:
      mbrl data relabel data.h5 --reward '-abs(obs_0) - 0.01*action_0**2' --out calm.h5
    """
    _run("relabel_dataset", dataset, **arguments)


@data.command("export")
@dataset_argument
@output_options("PATH")
@settings_options(EXPORT_DATA, *EXPORT_DATA.settings)
def export(dataset: str, **arguments: Any) -> None:
    """Write a dataset for Minari, D4RL or d3rlpy, or as a Parquet table.

    \b
    Examples:
      mbrl data export data.h5 --format d3rlpy --out buffer.h5
      mbrl data export data.h5 --format minari --out ~/.minari/datasets/pendulum-v0
    """
    _run("export_dataset", dataset, **arguments)
