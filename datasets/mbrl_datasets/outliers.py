"""Rare values far beyond all the others, as a logger's fault code is."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mbrl_datasets.dataset import row_blocks

_RARE = 0.002  # of the rows, on either side
_FAR = 10  # times the range of the rest
_FEWEST_ROWS, _SAMPLED_ROWS = 50, 20_000


def wild_rows_by_column(values: NDArray[Any]) -> list[NDArray[np.intp]]:
    """None where the rest of a column is constant, since a sparse reward or an impulse looks like that."""
    sample = values[:: len(values) // _SAMPLED_ROWS + 1]
    sample = np.sort(sample[np.isfinite(sample).all(1)], axis=0).astype(float)
    found = [np.zeros((0, 2), np.intp)]
    if len(sample) >= _FEWEST_ROWS:
        rare = max(1, int(_RARE * len(sample)))
        low, high = sample[rare], sample[-1 - rare]
        margin = np.where(low < high, _FAR * (high - low), np.inf)
        low, high = np.array([low - margin, high + margin], values.dtype if values.dtype.kind == "f" else float)
        for block in row_blocks(values):
            if (wild := (values[block] < low) | (values[block] > high)).any():
                found.append(np.argwhere(wild & np.isfinite(values[block])) + np.array([block.start, 0]))
    rows, columns = np.concatenate(found).T
    return [rows[columns == column] for column in range(values.shape[1])]
