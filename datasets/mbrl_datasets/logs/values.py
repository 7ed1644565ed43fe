"""Which of a table's values can be used, and which columns cannot be right."""

import itertools

import numpy as np
from numpy.typing import NDArray

from mbrl_datasets.errors import MbrlError
from mbrl_datasets.logs.cells import as_text
from mbrl_datasets.logs.choice import Choice
from mbrl_datasets.logs.quality import bad_rows
from mbrl_datasets.logs.segments import Log
from mbrl_datasets.logs.table import Table
from mbrl_datasets.options import ReadOptions
from mbrl_datasets.outliers import wild_rows_by_column
from mbrl_datasets.precision import loses_variation, rounded_away
from mbrl_datasets.validation import list_rows

MISSING_CODES = (-999, -999.9, -9999, -99999, -32767, -32768)
OVERFLOW_CODES = (999.9, 3276.7, 6553.5, 9999, 9999.9, 32767, 65535, 99999)


def usable_numbers(table: Table, position: int) -> NDArray[np.float64]:
    """NaN for a blank, and infinity for a value that cannot be used."""
    values, name = table.numbers(position), table.names[position]
    unread = as_text(table.cells[position][np.isnan(values)])
    unusable = np.isnan(values)
    unusable[unusable] = (unread != "").to_numpy(bool)
    unread = unread[~unread.str.lower().isin(["", "inf", "nan", "na", "n/a", "null"])]
    known = np.isfinite(values).sum()
    if len(unread):
        found = f"Column '{name}' holds text such as '{unread.iloc[0][:40]}' on {list_rows(unread.index, 'line')}"
        if len(unread) > known:
            raise MbrlError(f"{found}. Name a column of numbers, or replace the text.")
        table.notes.append(f"{found}, which counts as missing.")
    if (bad := bad_rows(table, position)).any():
        table.notes.append(f"The quality of '{name}' is not good on {list_rows(table.cells.index[bad], 'line')}.")
    low, high = np.isin(values, MISSING_CODES), np.isin(values, OVERFLOW_CODES)
    if len(real := values[~low & ~high & np.isfinite(values)]) and (low | high).any():
        low &= values < real.min() - np.ptp(real) / 2
        high &= (values > real.max() + 10 * np.ptp(real)) & (np.ptp(real) > 0) & (high.mean() < 0.05)
        if (coded := low | high).any():
            table.notes.append(
                f"In column '{name}', {values[coded][0]:g} counts as a logger's code for a missing value."
            )
        unusable |= coded
    values[unusable | bad] = np.inf
    if known < 2 - table.is_joined:
        raise MbrlError(f"Column '{name}' is empty, or filled only once. Name another.")
    return values


def refuse_copies(log: Log, choice: Choice) -> None:
    """A copy may be rounded, or in units a power of ten apart. Other linear ties may be a real controller."""
    values = log.values[:: max(1, len(log.values) // 100_000)]
    observed = np.flatnonzero(choice.having("state", "context", "setpoint"))
    for observation, action in itertools.product(observed, np.flatnonzero(choice.having("action"))):
        seen, applied = values[:, observation], values[:, action]
        if np.ptp(seen) and np.ptp(applied):
            scale = 10 ** np.round(np.log10(seen.std() / applied.std()))
            if (np.abs(seen - scale * applied) <= 0.02 * seen.std()).mean() > 0.99:
                raise MbrlError(
                    f"The observation '{choice.names[observation]}' merely copies the action '{choice.names[action]}', "
                    "so a policy would learn to repeat it. Leave that observation out."
                )


def check_values(log: Log, choice: Choice, options: ReadOptions) -> None:
    kept = choice.having("state", "context", "setpoint", "action")
    for name, column, rows in zip(choice.names, log.values.T, wild_rows_by_column(log.values), strict=True):
        sample = column[:: len(column) // 100_000 + 1]
        if kept[choice.names.index(name)] and loses_variation(sample):
            options.doubt(rounded_away(f"'{name}'"), log.notes)
        elif np.ptp(sample) and sample.std() < 1e-5 * np.abs(sample).max():
            log.notes.append(
                f"'{name}' varies too little for its size to keep 3 digits in float32. Subtract an offset."
            )
        if len(rows):
            log.notes.append(f"'{name}' lies far beyond its other values on {list_rows(log.lines[rows], 'line')}.")
