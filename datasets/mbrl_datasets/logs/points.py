"""A historian's points, each with its own time stamps: rows of tag, time and value, or one file for each."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from mbrl_datasets.errors import MissingColumn
from mbrl_datasets.logs.cells import as_text, is_value
from mbrl_datasets.logs.quality import bad_rows
from mbrl_datasets.logs.table import Table, same_letters
from mbrl_datasets.options import ReadOptions

_VALUE_NAMES = ("value", "state", "val", "reading")
_MOST_LISTED = 40
_SAMPLED_ROWS = 1000


def widened(table: Table, options: ReadOptions) -> Table:
    """A column for each tag, if the table is a long one. Any other is left as it is."""
    named = [*options.observation, *options.action]
    if any(table.search(part) is not None for name in named for part in (name, f"{name}_0", *name.split(","))):
        return table
    sample = table.cells.iloc[:: len(table.cells) // _SAMPLED_ROWS + 1]
    worded = [at for at in sample if not as_text(sample[at]).map(is_value).mean() > 0.5]
    values = [at for at in sample if same_letters(table.names[at]) in _VALUE_NAMES and at not in worded]
    for position in worded if len(values) == 1 else ():
        tags = as_text(table.cells[position])
        counts = tags[tags != ""].value_counts()
        present = [tag for tag in counts.index if _is_wanted(tag, options)] if named else counts.index[:_MOST_LISTED]
        if len(present) > 1 and (named or table.search(table.names[position], str) == _tag_column(table, worded)):
            rest = [at for at in sample if at not in (*worded, *values) or table.names[at] == options.episode]
            numbers = _numbers(table, values[0])
            cells = [*(table.cells[at] for at in rest), *(numbers.where(tags == tag) for tag in present)]
            names = [*(table.names[at] for at in rest), *present]
            wide = pd.DataFrame(dict(enumerate(cells)))[tags.isin(present)]
            return Table(names, wide, table.decimal, table.notes, is_joined=True)
    return table


def joined_files(tables: Mapping[Path, Table], options: ReadOptions) -> Table:
    """A file with one column beside its time and quality also lends that column its own name."""
    if not options.time:
        raise MissingColumn("Not every file has all the named columns. To join them on their stamps, give --time.")
    parts, notes = list[pd.DataFrame](), list[str]()
    for path, table in tables.items():
        time = table.find(options.time)
        wanted = {name: at for at, name in enumerate(table.names) if at != time and _is_wanted(name, options)}
        if _is_wanted(path.stem, options) and len(table.names) > 1:
            wanted = {path.stem: int(time == 0)}
        columns = {name: _numbers(table, position) for name, position in wanted.items()}
        if shared := columns.keys() & {name for part in parts for name in part}:
            raise MissingColumn(
                f"Several files have '{min(shared)}', but not all the other named columns. If each file is one "
                f"point, name the columns after the files, as in --observation {path.stem}."
            )
        parts += [pd.DataFrame({options.time: table.cells[time], **columns})] if columns else []
        notes += [f"{path.name}: {note}" for note in table.notes]
    if not parts:
        next(iter(tables.values())).find(options.observation[0])
    cells = pd.concat(parts)
    names, lines = list(cells), pd.RangeIndex(1, len(cells) + 1)  # as if the files were one below the other
    return Table(names, cells.set_axis(range(len(names)), axis=1).set_axis(lines), options.decimal, notes, True)


def _numbers(table: Table, position: int) -> pd.Series:
    """Infinity for a reading that is bad, since NaN stands for no reading."""
    numbers = table.numbers(position)
    numbers[(np.isnan(numbers) & ~table.blank(position)) | bad_rows(table, position)] = np.inf
    return pd.Series(numbers, table.cells.index)


def _is_wanted(name: str, options: ReadOptions) -> bool:
    named = [*options.observation, *options.action, *options.context, *options.setpoint, options.reward or ""]
    whole = {same_letters(part) for each in named for part in (each, *each.split(","))}
    return same_letters(name) in whole or f"`{name}`" in (options.reward or "")


def _tag_column(table: Table, worded: list[int]) -> int:
    """Of tags, units and qualities, the tags are the most varied."""
    return max(worded, key=lambda position: table.cells[position].nunique())
